"""What a tape needs of a plan: the steps that lead to its writes, and what they leave behind."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pytest_nki.core.dtypes import DType
from pytest_nki.emulator.machine.access import store
from pytest_nki.emulator.machine.flows import (
    READ,
    SELECT,
    SOURCE,
    WRITE,
    Flow,
    Inspect,
    Move,
)
from pytest_nki.emulator.machine.plans import ABSENT, Plan, Value
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View


class Operation(NamedTuple):
    flow: Flow
    function: Callable[..., Any]
    result: Value
    inputs: tuple[Value, ...]  # of a read: none; of a write: the values, and a mask if it has one


@dataclass(eq=False)
class Recipe:
    name: str
    operations: list[Operation] = field(default_factory=list)
    reads: list[Value] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    constants: dict[Value, Any] = field(default_factory=dict)  # also what only they decide
    unrounded: dict[Value, Any] = field(default_factory=dict)  # constants, before their cast
    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    dtypes: dict[Value, DType] = field(default_factory=dict)
    # Results that come from outside the tensors, so that a tape must hold each.
    foreign: list[Value] = field(default_factory=list)
    # Results that decide where others come from.
    conditions: list[Value] = field(default_factory=list)
    positions: list[Value] = field(default_factory=list)
    accumulates: Value | None = None  # the write of a matmul
    receipts: list[Value] = field(default_factory=list)  # reads of what the other core sent
    # The steps that a playback takes.
    played: list[Operation] = field(default_factory=list)
    views: dict[Value, Value] = field(default_factory=dict)  # the operand of each read and write

    @classmethod
    def of(cls, plan: Plan, values: list[Any], messages: Container[int]) -> "Recipe":
        """``values`` are those of one execution. ``messages`` identifies what cores sent."""
        recipe = cls(plan.name, unrounded=plan.unrounded)
        computed = {step[2] for step in plan.steps}
        fixed = {Value(at) for at in range(plan.parameters, len(values) - 1)} - computed
        for flow, function, result, first, second, others in plan.steps:
            inputs = tuple(each for each in (first, second, *others) if each != ABSENT)
            if flow is READ or flow is WRITE:
                (recipe.reads if flow is READ else recipe.writes).append(result)
                recipe.views[result] = first
                if flow is WRITE and function is not store:
                    recipe.accumulates = result
                recipe.operations.append(
                    Operation(flow, function, result, () if flow is READ else inputs[1:])
                )
            elif flow is SOURCE and id(values[result]) in messages:
                recipe.reads.append(result)
                recipe.receipts.append(result)
                recipe.operations.append(Operation(READ, function, result, ()))
            elif _is_foreign(flow, [values[each] for each in inputs]):
                recipe.foreign.append(result)
                recipe.operations.append(Operation(flow, function, result, inputs))
            elif fixed.issuperset(inputs):
                fixed.add(result)
            else:
                recipe.operations.append(Operation(flow, function, result, inputs))
        recipe._keep_what_is_used(fixed, values)
        return recipe

    def _keep_what_is_used(self, fixed: set[Value], values: list[Any]) -> None:
        needed: set[Value] = set()
        for operation in reversed(self.operations):
            flow, _, result, inputs = operation
            self.constants |= {each: values[each] for each in fixed.intersection(inputs)}
            for each in (result, *inputs):
                if isinstance(values[each], np.ndarray | np.generic):
                    self.shapes[each], self.dtypes[each] = values[each].shape, values[each].dtype
            if flow is WRITE or (result in needed and result not in self.foreign):
                self.played.insert(0, operation)
                needed.update(inputs[:1] if flow is WRITE else inputs)
            if flow is SELECT and inputs[0] not in fixed:
                self.conditions.append(inputs[0])
            elif isinstance(flow, Move):
                self.positions += [each for each in inputs[1:] if each not in fixed]
        self.foreign = [each for each in self.foreign if each in needed]


def _is_foreign(flow: Flow, inputs: list[Any]) -> bool:
    return flow is SOURCE or isinstance(flow, Inspect) or any(map(_is_live, inputs))


def _is_live(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_live, value))
    return isinstance(value, View | RunTimeValue)


def copying(name: str, shape: tuple[int, ...]) -> Recipe:
    """Reads place 0 and writes it to place 1."""
    source, target = Value(0), Value(1)
    steps = [Operation(READ, id, source, ()), Operation(WRITE, id, target, (source,))]
    return Recipe(name, steps, [source], [target], shapes={source: shape}, played=steps)
