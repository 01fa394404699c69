"""``--nki-cost``: gives a launch on any back end the emulator's estimate and its timeline."""

from collections.abc import Callable
from dataclasses import replace

from pytest_nki.backends import second_opinion
from pytest_nki.backends.protocol import Backend
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.estimate import CostReport
from pytest_nki.core.files import write_text
from pytest_nki.core.launch import Launch, LaunchResult

TIMELINE_FILE = "timeline.json"


def run_with_cost(
    run: Callable[[Launch], LaunchResult], emulator: Backend, launch: Launch
) -> LaunchResult:
    __tracebackhide__ = True
    backend = launch.device.backend
    executes = launch.mode != "compile" and not launch.settings.compile_only
    emulated = executes and backend == emulator.name
    before = None if emulated or launch.kernel is None else second_opinion.with_own_inputs(launch)
    timed = executes and backend == "neuron"
    result = run(replace(launch, mode="benchmark") if timed else launch)
    if result.errors:
        return result
    source = result if before is None else second_opinion.emulate(emulator, before)[1]
    result.cost = source.cost or CostReport(why_none=_why_none(source))
    result.cost.compiler_us = result.compiler_estimate_us
    if source.chrome_trace:
        try:
            write_text(path := launch.folder() / TIMELINE_FILE, source.chrome_trace)
            result.cost.timeline_file = display_path(path)
        except (OSError, NkiError) as error:
            result.notices.append(f"the timeline of {launch.name} was not kept: {error}")
    return result


def _why_none(result: LaunchResult) -> str:
    if result.errors:
        return f"the emulator stopped with {result.errors[0].headline}"
    return "the emulator has no source for a NEFF"
