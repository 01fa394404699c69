"""Turns a plan's steps into one Python function, which runs them with no loop and no list.

``reciprocal`` becomes this, in which ``v`` is a value and ``m`` its marks of garbage:

    v0, v1, v2, = arguments
    v3, m3 = load(core, v1, None)
    if m3 is None:
        v4, m4 = f1(v3), None
    else:
        v4, m4 = forward(flow1, f1, (v3,), (m3,))
    f2(core, v0, v4, m4, None)

Plans whose steps have the same outline share that code.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pytest_nki.emulator.machine.access import load, result_room, store
from pytest_nki.emulator.machine.flows import READ, SOURCE, WRITE, Flow, Function, Marked
from pytest_nki.emulator.machine.plans import ABSENT, Plan, Step
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.sites import OWN_FOLDER

# What kind of step it is, its result and its inputs.
_Outline = tuple[tuple[str, int, tuple[int, ...]], ...]


def routine_of(plan: Plan) -> Callable[[Any, tuple[Any, ...]], Any]:
    """The function takes the core and the call's arguments, and gives what the plan returns."""
    written = iter(plan.writes)
    outline: list[tuple[str, int, tuple[int, ...]]] = []
    for number, (flow, _, result, first, second, others) in enumerate(plan.steps):
        kind = "read" if flow is READ else "source" if flow is SOURCE else "step"
        if flow is WRITE:
            kind, form = "write", next(written)
            is_plain = form.whole and len(form.shape) == 2 and form.dtype.name == "float32"
            if is_plain and _stores_ufunc(plan.steps[number - 1], plan.steps[number]):
                outline[-1] = "ufunc", *outline[-1][1:]
        inputs = (first,) if second == ABSENT and kind != "read" else (first, second, *others)
        outline.append((kind, result, inputs))
    bind = _compiled(tuple(outline), plan.parameters, len(plan.constants), plan.returns)
    flows, functions = ([step[part] for step in plan.steps] for part in (0, 1))
    routine: Callable[[Any, tuple[Any, ...]], Any] = bind(plan, *plan.constants, *functions, *flows)
    return routine


def _stores_ufunc(previous: Step, write: Step) -> bool:
    """Whether NumPy can put the previous step's result straight into the destination."""
    _, by, _, _, values, (where,) = write
    is_ufunc = isinstance(previous[1], np.ufunc) and previous[2] == values
    return is_ufunc and by is store and where == ABSENT


@lru_cache(maxsize=4096)
def _compiled(outline: _Outline, parameters: int, constants: int, returns: int) -> Function:
    marked: set[int] = set()
    # The plan's constants end with the None that ABSENT stands for.
    names = [f"v{place}" for place in range(parameters + constants - 1)] + ["absent"]
    lines = [f"{', '.join(names[:parameters])}, = arguments"] if parameters else []
    for number, (kind, result, inputs) in enumerate(outline):
        values = ", ".join(names[place] if place >= 0 else "None" for place in inputs)
        marks = [f"m{place}" if place in marked else "None" for place in inputs]
        both, function = f"v{result}, m{result}", f"f{number}"
        if kind == "read":
            lines.append(f"{both} = load(core, {values})")
        elif kind == "write":
            view, stored, where = values.split(", ")
            lines.append(f"v{result} = {function}(core, {view}, {stored}, {marks[1]}, {where})")
            continue
        elif kind == "source":
            lines.append(f"{both} = forward(flow{number}, {function}, ({values},), ())")
        else:
            into = (
                f", out=result_room(core, v{outline[number + 1][2][0]})" if kind == "ufunc" else ""
            )
            call = f"{function}({values}{into})"
            if marked.isdisjoint(inputs):
                lines.append(f"v{result} = {call}")
                continue
            all_marks = f"({', '.join(marks)},)"
            lines += [
                "if " + " and ".join(f"{each} is None" for each in marks if each != "None") + ":",
                f"    {both} = {call}, None",
                "else:",
                f"    {both} = forward(flow{number}, {function}, ({values},), {all_marks})",
            ]
        marked.add(result)
    lines += [
        "if core.observers:",
        f"    tell_observers(core, plan, [{', '.join(names)}])",
        f"return {'None' if returns == ABSENT else names[returns]}",
    ]
    bound = [
        *names[parameters:],
        *(f"{each}{n}" for each in ("f", "flow") for n in range(len(outline))),
    ]
    source = "\n".join(
        [
            f"def bind(plan, {', '.join(bound)}):",
            "    def perform(core, arguments):",
            *(f"        {line}" for line in lines),
            "    return perform",
        ]
    )
    namespace: dict[str, Any] = {
        "__tracebackhide__": True,
        "forward": _forward,
        "load": load,
        "result_room": result_room,
        "tell_observers": _tell_observers,
    }
    exec(compile(source, f"{OWN_FOLDER}<steps>", "exec"), namespace)
    bind: Function = namespace["bind"]
    return bind


def _forward(
    flow: Flow, function: Function, inputs: Sequence[Any], marks: Sequence[Undefined]
) -> Marked:
    result, undefined = flow.forward(function, inputs, marks)
    if undefined is not None and undefined.shape != np.shape(result):
        undefined = np.broadcast_to(undefined, np.shape(result))
    return result, undefined


def _tell_observers(core: Any, plan: Plan, values: list[Any]) -> None:
    for observer in core.observers:
        observer.after(core, plan, values)
