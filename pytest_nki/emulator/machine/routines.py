"""Turns a plan's steps into one Python function, which runs them with no loop and no list.

``reciprocal`` becomes this, in which ``v`` is a value and ``m`` its marks of garbage:

    v0, v1, v2, = arguments
    v3, m3 = v1.array, checked_read(core, v1, v1, None)
    if m3 is None:
        v4, m4 = f1(v3), None
    else:
        v4, m4 = forward(flow1, f1, (v3,), (m3,))
    store(core, v0, v4, m4, None)

Plans whose steps have the same outline share that code.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pytest_nki.emulator.dtypes import float32, tfloat32
from pytest_nki.emulator.machine.access import checked_read, checked_write, load, result_room, store
from pytest_nki.emulator.machine.flows import READ, SOURCE, WRITE, Flow, Function, Marked
from pytest_nki.emulator.machine.plans import ABSENT, Plan
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.sites import OWN_FOLDER

# What kind of step it is, its result and its inputs.
_Outline = tuple[tuple[str, int, tuple[int, ...]], ...]


def routine_of(plan: Plan) -> Callable[[Any, tuple[Any, ...]], Any]:
    """The function takes the core and the call's arguments, and gives what the plan returns."""
    outline = _outline_of(plan)
    bind = _compiled(outline, plan.parameters, len(plan.constants), plan.returns)
    flows, functions = ([step[part] for step in plan.steps] for part in (0, 1))
    routine: Callable[[Any, tuple[Any, ...]], Any] = bind(plan, *plan.constants, *functions, *flows)
    return routine


def _outline_of(plan: Plan) -> _Outline:
    reads, writes = iter(plan.reads), iter(plan.writes)
    plainly_read: dict[int, Form] = {}
    outline: list[tuple[str, int, tuple[int, ...]]] = []
    for number, (flow, function, result, first, second, others) in enumerate(plan.steps):
        kind = "source" if flow is SOURCE else "step"
        inputs = (first,) if second == ABSENT else (first, second, *others)
        if flow is READ:
            kind, form, inputs = "read", next(reads), (first, second)
            if form.dynamic is None and second == ABSENT:
                kind, plainly_read[result] = "plain read", form
        elif flow is WRITE:
            kind, form = "write", next(writes)
            if form.dynamic is None and function is store and others == (ABSENT,):
                _, previous, previous_result, *_ = plan.steps[number - 1]
                is_ufunc = previous_result == second and isinstance(previous, np.ufunc)
                if is_ufunc and form.whole and len(form.shape) == 2 and form.dtype is float32:
                    kind, outline[-1] = "ufunc write", ("ufunc", *outline[-1][1:])
                elif _is_copied_as_it_is(plainly_read.get(second), form):
                    kind = "plain write"
        outline.append((kind, result, inputs))
    return tuple(outline)


def _is_copied_as_it_is(source: Form | None, target: Form) -> bool:
    if source is None or source.shape != target.shape or target.dtype is tfloat32:
        return False
    return source.dtype is target.dtype or (source.dtype is float32 and target.dtype.is_float)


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
        view = names[inputs[0]]
        if kind == "read":
            lines.append(f"{both} = load(core, {values})")
        elif kind == "plain read":
            lines.append(f"{both} = {view}.array, checked_read(core, {view}, {view}, None)")
        elif kind.endswith("write"):
            _, stored, where = values.split(", ")
            write = f"{function}(core, {view}, {stored}, {marks[1]}, {where})"
            fits = f"{stored} is {view}.array" if kind == "ufunc write" else f"{marks[1]} is None"
            if kind != "write":
                as_it_is = f"checked_write(core, {view}, {view}, None, {stored}, None, False)"
                write = f"{as_it_is} if {fits} else {write}"
            lines.append(f"v{result} = {write}")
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
        "checked_read": checked_read,
        "checked_write": checked_write,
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
