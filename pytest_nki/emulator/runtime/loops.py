"""What it means to be inside a dynamic loop."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_nki.emulator.memory.registers import VirtualRegister
from pytest_nki.emulator.state import Core, current_core


@contextmanager
def dynamic_body(core: Core, runs: bool) -> Iterator[None]:
    """The compiler sees a body even if it never runs, so such a body is rehearsed once."""
    was_rehearsing = core.rehearsing
    core.rehearsing = was_rehearsing or not runs
    core.dynamic_loops += 1
    try:
        yield
    finally:
        core.dynamic_loops -= 1
        core.rehearsing = was_rehearsing


def must_stop(core: Core) -> bool:
    """Whether one pass was enough, since only the rules of the body matter now."""
    return core.rehearsing or core.run.faulted or core.run.launch.mode == "compile"


def keeps_looping(register: VirtualRegister) -> bool:
    """The test of ``while register:``. Nothing shows where its body ends, so none is rehearsed."""
    core = current_core()
    goes_on = register.decide("a loop condition") != 0
    if must_stop(core):
        goes_on = not register.looping
    elif not (goes_on or register.looping):
        core.run.skipped_code = True
    core.dynamic_loops += goes_on - register.looping
    register.looping = goes_on
    return goes_on
