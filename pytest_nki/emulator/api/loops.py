"""The loops of ``nki.language``. Source of the rules: the guide NKI Dynamic Loops."""

from builtins import range  # noqa: UP029 (published as nl.range)
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_nki.emulator.machine.loops import VirtualRegister, dynamic_body, must_stop
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import value_deciding
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import Core, current_core

__all__ = [
    "affine_range",
    "dynamic_range",
    "fori_loop",
    "no_reorder",
    "range",
    "sequential_range",
    "static_range",
    "while_loop",
]


def static_range(start: int, stop: int | None = None, step: int = 1) -> range:
    __tracebackhide__ = True
    return range(0, start, step) if stop is None else range(start, stop, step)


affine_range = sequential_range = static_range


class _NoReorder:
    depth = 0


@contextmanager
def no_reorder() -> Iterator[None]:
    """The emulator never reorders."""
    block = current_core().part(_NoReorder)
    block.depth += 1
    try:
        yield
    finally:
        block.depth -= 1


def dynamic_range(start: Any, stop: Any = None, step: int = 1) -> Iterator[VirtualRegister]:
    __tracebackhide__ = True
    return _counters(_steps(start, stop, step), frozen=True)


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[VirtualRegister], object], step: int = 1
) -> None:
    __tracebackhide__ = True
    for counter in _counters(_steps(lower, upper, step), frozen=False):
        body_fun(counter)


def while_loop(init: Any, body_fun: Callable[[VirtualRegister], VirtualRegister]) -> None:
    __tracebackhide__ = True
    core = _core_for_loop()
    condition = _value(init, "a loop condition")
    with dynamic_body(core, runs=condition != 0) as passes:
        while True:
            passes.begin_pass()
            following = body_fun(_holding(core, condition, frozen=False))
            if not isinstance(following, VirtualRegister):
                refuse(
                    "kernel-exception",
                    f"the body of while_loop must return a register, but returned {following!r}",
                )
            condition = value_deciding(core, following, "a loop condition")
            if not condition or must_stop(core):
                return


def _core_for_loop() -> Core:
    core = current_core()
    if core.part(_NoReorder).depth:
        rule(
            "unsupported-on-device",
            "a dynamic loop cannot be inside nl.no_reorder()",
            "put the no_reorder block inside the body of the loop",
        )
    return core


def _steps(start: Any, stop: Any, step: Any) -> range:
    _core_for_loop()
    if isinstance(step, VirtualRegister) or whole_number(step, "the step of a loop") < 1:
        refuse(
            "kernel-exception",
            f"the step of a dynamic loop must be a positive compile-time integer, not {step!r}",
        )
    bounds = (0, start) if stop is None else (start, stop)
    first, end = (_value(bound, "a loop bound") for bound in bounds)
    return range(first, end, step)


def _value(source: Any, what: str) -> int:
    if isinstance(source, VirtualRegister):
        return value_deciding(current_core(), source, what)
    return whole_number(source, f"{what} that is not a register")


def _counters(steps: range, frozen: bool) -> Iterator[VirtualRegister]:
    core = current_core()
    with dynamic_body(core, runs=bool(steps)) as passes:
        for value in steps or (steps.start,):
            passes.begin_pass()
            yield _holding(core, value, frozen)
            if must_stop(core):
                return


def _holding(core: Core, value: int, frozen: bool) -> VirtualRegister:
    register = VirtualRegister(value, frozen)
    register.last_write = core.here()
    return register
