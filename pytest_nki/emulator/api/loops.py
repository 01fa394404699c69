"""The control flow of ``nki.language``. Source of the rules: the guide NKI Control Flow."""

from builtins import range  # noqa: UP029 (published as nl.range)
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pytest_nki.core import releases
from pytest_nki.emulator.dtypes import int32
from pytest_nki.emulator.isa.scalars import NkiScalar, check_on_all_engines
from pytest_nki.emulator.machine.loops import VirtualRegister, dynamic_body, must_stop
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.sanitizers.definedness import value_deciding
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import Core, current_core
from pytest_nki.emulator.state.versions import (
    may_use,
    refused_in,
)

__all__ = [
    "affine_range",
    "dynamic_range",
    "fori_loop",
    "if_else",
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
    help = "make the body a function, and call nl.fori_loop(start, stop, body)"
    refused_in(releases.NO_PYTHON_LOOP_ON_REGISTER, "nl.dynamic_range", help)
    return _counters(
        _steps(start, stop, step), partial(VirtualRegister, frozen=True), is_function=False
    )


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any], object],
    step: int = 1,
    unroll: bool | None = None,
) -> None:
    __tracebackhide__ = True
    kinds = {type(bound) for bound in (lower, upper) if isinstance(bound, VirtualRegister)}
    if unroll and kinds:
        rule("unsupported-on-device", "unroll=True needs bounds that are known at compile time")
    is_scalar = VirtualRegister not in kinds and may_use(releases.LOOP_INDEX_IS_A_SCALAR)
    for counter in _counters(
        _steps(lower, upper, step), NkiScalar if is_scalar else VirtualRegister
    ):
        body_fun(counter)


def while_loop(init: Any, body_fun: Callable[[Any], Any]) -> None:
    __tracebackhide__ = True
    core = _core_for_loop()
    takes_integers = may_use(releases.WHILE_CONDITION_IS_A_SCALAR)
    is_scalar = isinstance(init, NkiScalar) or (
        takes_integers and type(init) is not VirtualRegister
    )
    if isinstance(init, bool):
        refused_in(releases.NO_BOOL_AS_CONDITION, "a bool as the condition of while_loop", "use 1")
    condition = _value(init, "a loop condition")
    with dynamic_body(core, runs=condition != 0, is_function=True) as passes:
        while True:
            passes.begin_pass()
            following = body_fun(
                _holding(core, NkiScalar if is_scalar else VirtualRegister, condition)
            )
            if not (
                isinstance(following, VirtualRegister)
                or (takes_integers and type(following) is int)
            ):
                refuse(
                    "kernel-exception",
                    "the body of while_loop must return a register or a scalar, "
                    f"but returned {following!r}",
                )
            condition = _value(following, "a loop condition")
            if not condition or must_stop(core):
                return


def if_else(
    cond: Any, then_fn: Callable[[], object], else_fn: Callable[[], object] | None = None
) -> None:
    """On a scalar, the compiler sees both branches, so the one that is not taken is rehearsed."""
    __tracebackhide__ = True
    if isinstance(cond, int):
        if chosen := then_fn if cond else else_fn:
            chosen()
        return
    if not isinstance(cond, NkiScalar) or cond.is_wide:
        refuse("wrong-dtype", f"if_else takes a bool, an int or a 32-bit scalar, not {cond!r}")
    check_on_all_engines(cond, "the condition of if_else")
    core = current_core()
    is_true, was_rehearsing = value_deciding(core, cond, "a condition") != 0, core.rehearsing
    core.dynamic_loops += 1  # like a loop's body, a branch may or may not run
    try:
        for branch, is_taken in ((then_fn, is_true), (else_fn, not is_true)):
            core.rehearsing = was_rehearsing or not is_taken
            if branch is not None:
                branch()
    finally:
        core.dynamic_loops -= 1
        core.rehearsing = was_rehearsing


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
    if isinstance(source, NkiScalar):
        if source.dtype is not int32:
            rule("wrong-dtype", f"{what} must be an int32 scalar, but it is {source!r}")
        check_on_all_engines(source, what)
    if isinstance(source, VirtualRegister):
        return value_deciding(current_core(), source, what)
    return whole_number(source, f"{what} that is not a register")


def _counters(
    steps: range, kind: Callable[[int], VirtualRegister], is_function: bool = True
) -> Iterator[VirtualRegister]:
    core = current_core()
    with dynamic_body(core, runs=bool(steps), is_function=is_function) as passes:
        for value in steps or (steps.start,):
            passes.begin_pass()
            yield _holding(core, kind, value)
            if must_stop(core):
                return


def _holding(core: Core, kind: Callable[[int], VirtualRegister], value: int) -> VirtualRegister:
    register = kind(value)
    register.last_write = core.here()
    return register
