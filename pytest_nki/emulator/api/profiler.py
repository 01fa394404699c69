"""Named regions for the profiler. They cost nothing, but each must be closed."""

from pytest_nki.emulator.state.findings import report, rule
from pytest_nki.emulator.state.run import Core, current_core
from pytest_nki.emulator.state.sites import Site

__all__ = ["profiler_region_close", "profiler_region_open"]


class _OpenRegions(list[tuple[str, Site]]):
    pass


def profiler_region_open(label: str, color: str = "") -> None:
    core = current_core()
    core.part(_OpenRegions).append((label, core.here()))


def profiler_region_close() -> None:
    if regions := current_core().part(_OpenRegions):
        regions.pop()
    else:
        rule("kernel-exception", "there is no open profiler region to close")


def check_regions_closed(core: Core) -> None:
    for label, site in core.part(_OpenRegions):
        help = "call nl.profiler_region_close() before the kernel returns"
        report("kernel-exception", f"the profiler region {label!r} is left open", help, site=site)
