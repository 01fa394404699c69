"""What the two cores of LNC 2 must agree on: their dynamic loops, and their constants."""

from collections import Counter, defaultdict
from hashlib import blake2b

from pytest_nki.core.dtypes import Array
from pytest_nki.core.text import plural
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core, Run
from pytest_nki.emulator.state.sites import Site


class _Visits:
    """What each core found at each of its visits to a line."""

    def __init__(self) -> None:
        self.found: defaultdict[tuple[int, Site], list[object]] = defaultdict(list)


class _Loops(list[Site]):
    """The dynamic loops that the compiler would find in one core's program."""


def note_loop(core: Core, site: Site) -> None:
    if core.run.lnc > 1:
        core.part(_Loops).append(site)


def check_same_loops(run: Run) -> None:
    """Source: three projects' reports of NCC_IXGM002, which compares the cores' basic blocks."""
    if run.lnc == 1 or run.slots_before_skipped_code or run.faulted:
        return
    counts = [len(core.part(_Loops)) for core in run.cores]
    fewer, more = sorted((Counter(core.part(_Loops)) for core in run.cores), key=Counter.total)
    if counts[0] != counts[1]:
        report(
            "deadlock",
            "only one core has this dynamic loop, but the compiler needs the same loops on both",
            "make both cores run the loop equally often, and mask the work of one",
            evidence=[f"core 0 has {plural(counts[0], 'dynamic loop')}, and core 1 {counts[1]}"],
            site=next(iter(more - fewer)),
        )


def check_trips(core: Core, site: Site, trips: int) -> None:
    """Source: the LNC guide, "Final Notes"; a public report finds that the device hangs."""
    if core.run.lnc == 1 or core.rehearsing or core.run.faulted:
        return
    mine = plural(trips, "time")
    if theirs := _disagreement(core, site, mine):
        report(
            "deadlock",
            "the cores run this dynamic loop different numbers of times, which can hang a device",
            "loop to the larger bound on both cores, and mask the extra work; "
            "nisa.sendrecv can exchange the bounds",
            evidence=[f"core {core.index} runs it {mine}, and core {1 - core.index} {theirs}"],
            site=site,
        )


def check_constant(core: Core, site: Site, values: Array) -> None:
    """Source: ``nl.shared_constant``, whose "data must not diverge across cores"."""
    if core.run.lnc > 1 and _disagreement(
        core, site, (values.shape, blake2b(values.tobytes()).digest())
    ):
        report(
            "core-race",
            "the cores share this constant, but give it different values",
            "put the values of both in one constant, and slice it by nl.program_id",
            site=site,
        )


def _disagreement(core: Core, site: Site, value: object) -> object:
    """What the other core found at the same visit, if it has been there and found otherwise."""
    found = core.run.part(_Visits).found
    mine, theirs = found[core.index, site], found[1 - core.index, site]
    visit = len(mine)
    mine.append(value)
    return theirs[visit] if visit < len(theirs) and theirs[visit] != value else None
