"""A function of ``nki.language`` expands into new tiles and instructions, which are kept too.

Its first call with given forms and options is observed. Later ones allocate the same tiles and
run the same routines, without the function's own rules.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

from pytest_nki.emulator.machine.allocator import TileRequest, new_tile
from pytest_nki.emulator.machine.executor import remember
from pytest_nki.emulator.machine.instruction import keyed
from pytest_nki.emulator.machine.plans import Plan, holds_operand
from pytest_nki.emulator.machine.routines import Routine
from pytest_nki.emulator.memory.forms import whole_form
from pytest_nki.emulator.memory.storage import ON_CHIP, Label
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.run import Call, Core
from pytest_nki.emulator.state.sites import OWN_FOLDER, Site

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Observers care for the order of allocations and instructions, which only the function keeps.
_ROUTINE = """
def bind(labels, {constants}):
    def repeat(core, call):
        if core.is_attended:
            return as_written(core, call)
        site = call[0]
        if site.requested is not labels:
            request_tiles(core, site, labels)
        {lines}
    return repeat
"""

__tracebackhide__ = True


def expands(function: _Function) -> _Function:
    """Declare that a function depends only on its tensors' forms, its options and the target."""
    return cast(_Function, keyed(function, function, _unexpanded, heeds_name=True))


def _unexpanded(core: Core, key: Hashable, call: Call) -> Routine:
    return _as_written if key is None or core.is_attended else partial(_observed, key)


def _as_written(core: Core, call: Call) -> Any:
    return call[1](*call[2:])


def _observed(key: Hashable, core: Core, call: Call) -> Any:
    # The copies tell `x` from `y` where the kernel passes one tensor for both.
    call = tuple(copy(each) if isinstance(each, View) else each for each in call)
    run, issued = core.run, _Issued()
    first_slot, reports = len(run.labels), run.reports
    core.observers += (issued,)
    try:
        result = _as_written(core, call)
    finally:
        core.observers = tuple(each for each in core.observers if each is not issued)
    if run.reports == reports:  # A finding must be reported at every use.
        with suppress(_NotRepeatable):
            expansion = _Expansion(call, first_slot, run.labels[first_slot:])
            remember(core, key, expansion.routine(issued, result))
    return result


class _Issued(list[tuple[Call, Plan]]):
    def before(self, core: Core, call: Call) -> None:
        pass

    def after(self, core: Core, plan: Plan, values: list[Any]) -> None:
        self.append((core.calls[-1], plan))


class _NotRepeatable(Exception):
    """The function did something that forms and options do not decide."""


class _Expansion:
    """Writes the routine that repeats an observed call."""

    def __init__(self, call: Call, first_slot: int, labels: list[Label]) -> None:
        if any(each.buffer not in ON_CHIP or each.is_accumulator for each in labels):
            raise _NotRepeatable
        self._tensors = {f"call[{at}]": x for at, x in enumerate(call) if isinstance(x, View)}
        self._first_slot = first_slot
        self._labels = [label._replace(site=None) for label in labels]  # Sites end with a launch.
        self._constants: list[Any] = []

    def routine(self, issued: _Issued, result: Any) -> Routine:
        lines = [f"t{at} = new_tile(core, site.requests[{at}])" for at in range(len(self._labels))]
        for call, plan in issued:
            if not plan.is_reusable:
                raise _NotRepeatable
            arguments = ", ".join(map(self._spelled, call[1:]))
            lines.append(f"{self._spelled(plan.perform)}(core, (site, {arguments}))")
        lines.append(f"return {self._spelled(result)}")
        routine: Routine = _compiled(tuple(lines), len(self._constants))(
            self._labels, *self._constants
        )
        return routine

    def _spelled(self, value: Any) -> str:
        if not isinstance(value, View):
            if holds_operand(value):
                raise _NotRepeatable
            return self._constant(value)
        if (at := value.storage.slot - self._first_slot) >= 0:
            sources = [(f"t{at}", whole_form(self._labels[at]), 0)]
        else:
            tensors = self._tensors.items()
            itself = [(name, each) for name, each in tensors if each is value]
            kin = [(name, each) for name, each in tensors if each.storage is value.storage]
            if itself:
                return itself[0][0]
            sources = [(name, each.form, each.offset) for name, each in kin]
        if len(sources) != 1 or value.dynamic is not None or value.offset != sources[0][2]:
            raise _NotRepeatable
        name, form, _ = sources[0]
        if value.form is form:
            return name
        return f"{name}.in_form({self._constant(value.form)}, {name}.offset)"

    def _constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"


@lru_cache(maxsize=1024)
def _compiled(lines: tuple[str, ...], constants: int) -> Callable[..., Any]:
    source = _ROUTINE.format(
        constants=", ".join(f"c{at}" for at in range(constants)), lines="\n        ".join(lines)
    )
    namespace: dict[str, Any] = {
        "__tracebackhide__": True,
        "as_written": _as_written,
        "new_tile": new_tile,
        "request_tiles": _request_tiles,
    }
    exec(compile(source, f"{OWN_FOLDER}<expansion>", "exec"), namespace)
    bind: Callable[..., Any] = namespace["bind"]
    return bind


def _request_tiles(core: Core, site: Site, labels: list[Label]) -> None:
    site.requests = [TileRequest(core, label._replace(site=site)) for label in labels]
    site.requested = labels
