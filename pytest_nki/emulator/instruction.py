"""How an instruction is declared."""

import functools
from collections.abc import Callable
from enum import Enum
from sys import _getframe
from typing import Any, ParamSpec

from pytest_nki.core.device import DEVICES
from pytest_nki.emulator.findings import rule
from pytest_nki.emulator.state import core_if_running, current_core

P = ParamSpec("P")


class NkiInstruction:
    """What instructions return. The emulator keeps program order, which meets every dependency."""

    def __init__(self, dynamic_loops: int = 0) -> None:
        self._dynamic_loops = dynamic_loops

    def depends_on(self, *producers: "NkiInstruction") -> "NkiInstruction":
        # Source: this method's reference.
        if any(getattr(each, "_dynamic_loops", 0) > self._dynamic_loops for each in producers):
            rule(
                "unsupported-on-device",
                "an instruction outside a dynamic loop cannot depend on one inside it",
                "the loop may never run that instruction: depend on one that follows the loop",
            )
        return self


_handle_at = functools.cache(NkiInstruction)
_HANDLE = _handle_at(0)


def instruction(engine: str, since: int = 2) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Declare an instruction of ``engine`` that NeuronCore generation ``since`` introduced.

    Each call is counted and enters the history, so instructions do not call one another.
    """

    def declare(definition: Callable[P, Any]) -> Callable[P, Any]:
        @functools.wraps(definition)
        def issue(*args: P.args, **kwargs: P.kwargs) -> Any:
            __tracebackhide__ = True
            core = core_if_running() or current_core()
            frame = _getframe(1)
            site = core.recent_sites.get(frame.f_lasti)
            if site is None or site.code is not frame.f_code:
                site = core.run.site_of(frame)
            core.site = site
            core.tick += 1
            core.history.append((site, definition, args, kwargs))
            core.trail.append(site)
            core.engine = engine
            if core.generation < since:
                needs_generation(since, definition.__name__)
            result = definition(*args, **kwargs)
            if core.counts_costs and not core.rehearsing:
                site.instructions += 1
                core.by_engine[core.engine or engine] += 1
            core.engine = ""
            if result is None:
                return _handle_at(core.dynamic_loops) if core.dynamic_loops else _HANDLE
            return result

        issue.__dict__.update(engine=engine, since=since)
        return issue

    return declare


def current_instruction() -> str:
    return current_core().history[-1][1].__name__


def runs_on(engine: Enum | str) -> None:
    """Count the current instruction under this engine. ``engine.unknown`` changes nothing."""
    name = engine if isinstance(engine, str) else engine._name_
    if name != "unknown":
        current_core().engine = name


def needs_generation(generation: int, feature: str) -> None:
    core = current_core()
    if core.generation < generation:
        devices = [name for name, each in DEVICES.items() if each.generation >= generation]
        rule(
            "unsupported-on-device",
            f"{feature} needs NeuronCore-v{generation}, "
            f"and {core.device.name} has NeuronCore-v{core.generation}",
            f"mark the test @nki_devices({', '.join(map(repr, devices))}), "
            "or branch on nisa.get_nc_version()",
        )


def count_dma(byte_count: int) -> None:
    core = core_if_running() or current_core()
    if core.counts_costs and not core.rehearsing:
        core.site.dma_transfers += 1
        core.site.dma_bytes += byte_count


def count_matmul(multiply_accumulates: int) -> None:
    core = current_core()
    if core.counts_costs and not core.rehearsing:
        core.site.matmul_operations += multiply_accumulates
