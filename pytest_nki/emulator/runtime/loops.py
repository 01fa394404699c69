"""What it means to be inside a dynamic loop."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_nki.emulator.checks.loop_passes import LoopPasses
from pytest_nki.emulator.memory.registers import VirtualRegister
from pytest_nki.emulator.state import Core, current_core

# Source: ``nisa.VirtualRegister``. Only the text tells this test from that of a `while`.
_IF_STATEMENT = re.compile(r"\s*(el)?if\b")


@contextmanager
def dynamic_body(core: Core, runs: bool) -> Iterator[LoopPasses]:
    """The compiler sees a body even if it never runs, so such a body is rehearsed once."""
    passes = LoopPasses(core)
    was_rehearsing = core.rehearsing
    core.rehearsing = was_rehearsing or not runs
    core.dynamic_loops += 1
    try:
        yield passes
    finally:
        core.dynamic_loops -= 1
        core.rehearsing = was_rehearsing
        passes.leave()
    passes.finish()


def must_stop(core: Core) -> bool:
    """Whether one pass was enough, since only the rules of the body matter now."""
    return core.rehearsing or core.run.faulted or core.run.launch.mode == "compile"


def keeps_looping(register: VirtualRegister) -> bool:
    """The test of ``while register:``. Nothing shows where its body ends, so none is rehearsed."""
    core = current_core()
    looping = register.loop is not None
    if not looping and _IF_STATEMENT.match(core.here().source.text):
        raise TypeError(
            "a register has no value at compile time, so `if` cannot test it; "
            "for a branch at run time, use nl.fori_loop with a bound of 0 or 1"
        )
    goes_on = register.decide("a loop condition") != 0
    if must_stop(core):
        goes_on = not looping
    elif not (goes_on or looping):
        core.run.skipped_code = True
    core.dynamic_loops += goes_on - looping
    passes = register.loop or LoopPasses(core)
    register.loop = passes if goes_on else None
    if goes_on:
        passes.begin_pass()
    else:
        passes.leave()
        passes.finish()
    return goes_on
