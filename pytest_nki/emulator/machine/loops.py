"""What it means to be inside a dynamic loop, and the registers that kernels loop on."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from numbers import Number
from traceback import walk_stack
from types import CodeType
from typing import Any, NoReturn

from pytest_nki.core import releases
from pytest_nki.emulator.memory.registers import Register
from pytest_nki.emulator.sanitizers.definedness import value_deciding
from pytest_nki.emulator.sanitizers.loop_passes import LoopPasses
from pytest_nki.emulator.state.run import Call, Core, current_core
from pytest_nki.emulator.state.versions import refused_in
from pytest_nki.source.loop_tests import is_test_of_while, lines_if_left_early


class VirtualRegister(Register):
    """A register as a kernel holds it."""

    loop: LoopPasses | None = None  # the `while` on it that is under way

    def __bool__(self) -> bool:
        """The test of ``while register:``. A body that runs no times cannot be rehearsed."""
        core = current_core()
        site, looping = core.here(), self.loop is not None
        if not is_test_of_while(site.code, site.line):  # Source: ``nisa.VirtualRegister``.
            raise TypeError(
                "a register has no value at compile time, so `if` cannot test it; "
                "for a branch at run time, use nl.fori_loop with a bound of 0 or 1"
            )
        if not looping:
            refused_in(
                releases.NO_PYTHON_LOOP_ON_REGISTER, "`while register:`", "use nl.while_loop"
            )
        goes_on = value_deciding(core, self, "a loop condition") != 0
        if must_stop(core):
            goes_on = not looping
        elif not (goes_on or looping):
            core.run.slots_before_skipped_code = len(core.run.labels)
        core.dynamic_loops += goes_on - looping
        passes = self.loop or LoopPasses(core)
        self.loop = passes if goes_on else None
        if goes_on:
            passes.begin_pass()
            if not looping and (lines := lines_if_left_early(site.code, site.line)):
                core.observers += (_EarlyExit(self, passes, site.code, lines),)
        else:
            passes.leave()
            passes.finish()
        return goes_on

    def __eq__(self, other: object) -> bool:
        # Source: the guide NKI Dynamic Loops, which rules out `if i == 0:`.
        if isinstance(other, Number):
            self.__index__()
        return self is other

    __hash__ = object.__hash__

    def __index__(self) -> NoReturn:
        raise TypeError(
            "a register has no value at compile time; loop on it with nl.fori_loop or "
            "nl.dynamic_range, and index with it through .ap(scalar_offset=...)"
        )


def dynamic_body(core: Core, runs: bool, is_function: bool) -> AbstractContextManager[LoopPasses]:
    """The compiler sees a body even if it never runs, so such a body is rehearsed once."""
    # Made here, since inside a context manager the nearest foreign frame is contextlib's.
    return _running(core, LoopPasses(core, is_function), runs)


@contextmanager
def _running(core: Core, passes: LoopPasses, runs: bool) -> Iterator[LoopPasses]:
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
    """Whether a dynamic loop should end after one pass, since its values no longer matter."""
    return core.rehearsing or core.run.faulted or core.run.launch.mode == "compile"


@dataclass(eq=False)
class _EarlyExit:
    """Ends a ``while register:`` that was left some other way, at the first instruction outside."""

    register: VirtualRegister
    passes: LoopPasses
    code: CodeType
    lines: range

    def before(self, core: Core, call: Call) -> None:
        if self.register.loop is self.passes:
            stack = walk_stack(sys._getframe())
            if any(frame.f_code is self.code and line in self.lines for frame, line in stack):
                return
            self.register.loop = None
            core.dynamic_loops -= 1
            self.passes.leave()
        core.observers = tuple(each for each in core.observers if each is not self)

    def after(self, core: Core, plan: Any, values: list[Any]) -> None:
        pass
