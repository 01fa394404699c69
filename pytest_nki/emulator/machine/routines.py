"""Turns a plan's steps into one Python function, which runs them with no loop and no list.

On a small tile a Python call costs as much as the arithmetic, so the function calls a check only
where that has something to do. ``reciprocal`` into a whole tile becomes this, in which ``v`` is a
value, ``m`` its marks of garbage and ``s`` its storage:

    ...  # the instruction begins
    v0 = call[2]
    v1 = call[3]
    s1 = v1.storage
    triples += (logged, BEGINS, site, v1.form, s1.slot, v1.offset)
    v3 = v1.array
    m3 = checked_read(core, v1, None) if s1.undefined or s1.before_read else None
    s0 = v0.storage
    if m3 is None and not core.is_attended:
        ...  # the watchers of s0, if it has any
        v4 = f1(v3, out=v0.array)
        ...  # the write is logged and noted
    else:
        v4, m4 = (f1(v3), None) if m3 is None else forward(flow1, f1, (v3,), (m3,))
        f2(core, v0, v4, m4, None)  # `store`

Plans whose steps have the same outline share that code.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from textwrap import indent
from typing import Any, Literal, NamedTuple

import numpy as np

from pytest_nki.emulator.arithmetic.casts import FLOAT32
from pytest_nki.emulator.dtypes import float32, tfloat32
from pytest_nki.emulator.machine.access import checked_read, load, store
from pytest_nki.emulator.machine.flows import READ, SOURCE, WRITE, Flow, Function, Marked
from pytest_nki.emulator.machine.handles import handle_at
from pytest_nki.emulator.machine.plans import ABSENT, Plan
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.shadow import marked
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.log import BEGINS, CONTINUES
from pytest_nki.emulator.state.run import Call, Core
from pytest_nki.emulator.state.sites import OWN_FOLDER

Routine = Callable[[Core, Call], Any]

_BEGIN = """\
core.site = site = call[0]
triples = core.triples
logged = attend(core, call, plan) if core.is_attended or len(triples) > core.fold_at else plan
core.calls.append(call)
core.engine = {engine!r}"""
# The rest of an instruction is an entry of its own if others have begun since.
_CONTINUE = """\
site = call[0]
triples = core.triples
is_late = next(core.log.sites_backwards(), None) is not site"""
_CONCLUDE = "return conclude(core, plan, [*call[2:], {values}], {returned})"
_END = """\
core.engine = ""
return HANDLE"""

# What `store` does with defined values that fit.
_NOTE_WHOLE = """\
{storage}.stale = False
{storage}.undefined = {storage}.started = 0"""
_NOTE_PART = """\
if {storage}.undefined:
    {storage}.undefined = marked({storage}.undefined, {view}, None, 0)"""
_WRITE = """\
if {storage}.before_write:
    for watch in {storage}.before_write:
        watch(core, {view}, None)
{assign}
triples += ({view}.form, -{storage}.slot, {view}.offset)
{marks}
{storage}.last_write = site
if {storage}.after_write:
    for watch in {storage}.after_write:
        watch(core, {view}, None)"""


class _Line(NamedTuple):
    """As much of a step as decides its code."""

    kind: Literal["step", "source", "read", "plain read", "write", "part", "whole"]
    result: int
    inputs: tuple[int, ...]
    # Why the values of a write to a part or the whole need no cast and no reshape.
    fit: Literal["", "known", "if float32", "computed there"] = ""


def routine_of(plan: Plan, is_counted: bool) -> Routine:
    """The function takes the core and the call, and gives what the instruction returns."""
    outline = tuple(_outline_of(plan))
    engine = plan.engine if is_counted else None
    bind = _compiled(outline, engine, plan.parameters, len(plan.constants), plan.returns)
    flows, functions = ([step[part] for step in plan.steps] for part in (0, 1))
    routine: Routine = bind(plan, *plan.constants, *functions, *flows)
    return routine


def _outline_of(plan: Plan) -> Iterator[_Line]:
    reads, writes = iter(plan.reads), iter(plan.writes)
    known: dict[int, Any] = dict(enumerate(plan.constants, plan.parameters))
    ufunc_result = None
    for flow, function, result, first, second, others in plan.steps:
        inputs = (first,) if second == ABSENT else (first, second, *others)
        if flow is READ:
            known[result] = form = next(reads)
            is_plain = form.dynamic is None and second == ABSENT and first < plan.parameters
            yield _Line("plain read" if is_plain else "read", result, (first, second))
        elif flow is WRITE:
            form, fit = next(writes), None
            if form.dynamic is None and function is store and others == (ABSENT,):
                fit = _fit_of(known.get(second), form, second == ufunc_result)
            if fit:
                yield _Line("whole" if form.whole else "part", result, inputs, fit)
            else:
                yield _Line("write", result, inputs)
        else:
            yield _Line("source" if flow is SOURCE else "step", result, inputs)
        ufunc_result = result if isinstance(function, np.ufunc) else None


def _fit_of(
    source: Any, target: Form, from_ufunc: bool
) -> Literal["known", "if float32", "computed there"] | None:
    """``source`` is the form that was read, a constant, or None for a result."""
    if target.dtype is tfloat32:
        return None
    if isinstance(source, Form):
        is_rounded = source.dtype is float32 and target.dtype.is_float
        fits = source.shape == target.shape and (source.dtype is target.dtype or is_rounded)
        return "known" if fits else None
    if isinstance(source, np.ndarray):
        return "known" if not source.ndim and source.dtype == target.numpy_dtype else None
    if from_ufunc and target.whole and len(target.shape) == 2 and target.dtype is float32:
        return "computed there"
    return "if float32" if target.dtype.is_float else None


class _Writer:
    """Writes the body of a routine."""

    def __init__(self, outline: Sequence[_Line], names: list[str]) -> None:
        self._outline = outline
        self._names = names
        self._marked: set[int] = set()  # the values that may hold garbage

    def lines(self, entry: str) -> Iterator[str]:
        """``entry`` is the first triple for the log."""
        outline = self._outline
        read = [each.inputs[0] for each in outline if each.kind == "plain read"]
        yield from (f"s{at} = v{at}.storage" for at in read)
        triples = (f", v{at}.form, s{at}.slot, v{at}.offset" for at in read)
        yield f"triples += ({entry}{''.join(triples)})"
        for number, line in enumerate(outline):
            is_left_to_write = any(x.fit == "computed there" for x in outline[number + 1 :][:1])
            if line.kind in ("write", "part", "whole"):
                yield self._write(number)
            elif not is_left_to_write:
                yield self._step(number)

    def _step(self, number: int) -> str:
        kind, result, inputs, _ = self._outline[number]
        values, both = self._values(inputs), f"v{result}, m{result}"
        call, is_defined = f"f{number}({values})", self._are_defined(inputs)
        if kind == "step" and not is_defined:
            return f"v{result} = {call}"
        self._marked.add(result)
        if kind == "read":
            return f"{both} = load(core, {values})"
        if kind == "plain read":
            view, storage = f"v{inputs[0]}", f"s{inputs[0]}"
            return (
                f"v{result} = {view}.array\nm{result} = checked_read(core, {view}, None) "
                f"if {storage}.undefined or {storage}.before_read else None"
            )
        marks = "" if kind == "source" else f"{', '.join(map(self._marks, inputs))},"
        forward = f"{both} = forward(flow{number}, f{number}, ({values},), ({marks}))"
        return forward if kind == "source" else _if(is_defined, f"{both} = {call}, None", forward)

    def _write(self, number: int) -> str:
        kind, _, (target, source, where), fit = self._outline[number]
        view, values, storage = self._names[target], self._names[source], f"s{target}"
        assign, before_store = f"{view}.array[...] = {values}", ""
        conditions = self._are_defined([source])
        if fit == "computed there":
            inputs = self._outline[number - 1].inputs
            assign = f"{values} = f{number - 1}({self._values(inputs)}, out={view}.array)"
            conditions = self._are_defined(inputs)
            before_store = self._step(number - 1) + "\n"
            if source in self._marked:
                assign += f"\nm{source} = None"
        elif fit == "if float32":
            conditions += [f"{values}.dtype is FLOAT32", f"{values}.shape == {view}.form.shape"]
        arguments = f"core, {view}, {values}, {self._marks(source)}, {self._names[where]}"
        general = f"{before_store}f{number}({arguments})"
        if kind == "write":
            return general
        # An observer may want an input that `out=` would overwrite.
        hindrances = "core.is_attended"
        if kind == "part":
            hindrances += f" or {storage}.stale or {storage}.started"
        marks = (_NOTE_PART if kind == "part" else _NOTE_WHOLE).format(view=view, storage=storage)
        write = _WRITE.format(view=view, storage=storage, assign=assign, marks=marks)
        conditions.append(f"not ({hindrances})")
        return f"{storage} = {view}.storage\n{_if(conditions, write, general)}"

    def _values(self, places: Iterable[int]) -> str:
        return ", ".join(self._names[place] for place in places)

    def _marks(self, place: int) -> str:
        return f"m{place}" if place in self._marked else "None"

    def _are_defined(self, places: Iterable[int]) -> list[str]:
        return [f"m{place} is None" for place in places if place in self._marked]


def _if(conditions: list[str], then: str, otherwise: str) -> str:
    if not conditions:
        return then
    return f"if {' and '.join(conditions)}:\n{indent(then, ' ')}\nelse:\n{indent(otherwise, ' ')}"


@lru_cache(maxsize=4096)
def _compiled(
    outline: tuple[_Line, ...], engine: str | None, parameters: int, constants: int, returns: int
) -> Function:
    """With no engine, the plan is the rest of an instruction that began earlier."""
    # The plan's constants end with the None that ABSENT stands for.
    names = [f"v{place}" for place in range(parameters + constants - 1)] + ["None"]
    writes = {each.result for each in outline if each.kind in ("write", "part", "whole")}
    seen = ["None" if place in writes else name for place, name in enumerate(names)]
    used = {returns, *(place for each in outline for place in each.inputs)}
    head, entry = _BEGIN.format(engine=engine), f"logged, {BEGINS}, site"
    if engine is None:
        head, entry = _CONTINUE, f"plan, {BEGINS} if is_late else {CONTINUES}, site"
    conclude = _CONCLUDE.format(values=", ".join(seen[parameters:]), returned=names[returns])
    body = [
        head,
        *(f"v{place} = call[{place + 2}]" for place in range(parameters) if place in used),
        *_Writer(outline, names).lines(entry),
        _if(["core.is_attended"] if returns == ABSENT else [], conclude, _END),
    ]
    bound = [
        *names[parameters:-1],
        "_",
        *(f"{each}{n}" for each in ("f", "flow") for n in range(len(outline))),
    ]
    source = "\n".join(
        [
            f"def bind(plan, {', '.join(bound)}):",
            " def perform(core, call):",
            *(indent(each, "  ") for each in body),
            " return perform",
        ]
    )
    namespace: dict[str, Any] = {
        "__tracebackhide__": True,
        "FLOAT32": FLOAT32,
        "HANDLE": handle_at(0),
        "attend": _attend,
        "checked_read": checked_read,
        "conclude": _conclude,
        "forward": _forward,
        "load": load,
        "marked": marked,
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


def _attend(core: Core, call: Call, plan: Plan) -> Plan:
    """What few instructions need before they begin. Gives the plan that is to be logged."""
    for observer in core.observers:
        observer.before(core, call)
    core.site = call[0]
    if len(core.triples) > core.fold_at:
        core.log.fold()
    if core.rehearsing:  # In a loop that runs no times, an instruction costs nothing.
        return replace(plan, engine="", dma_bytes=None, matmul_operations=0, cost=None)
    return plan


def _conclude(core: Core, plan: Plan, values: list[Any], returned: Any) -> Any:
    for observer in core.observers:
        observer.after(core, plan, values)
    core.engine = ""
    return handle_at(core.dynamic_loops) if returned is None else returned
