"""How an instruction is declared, and how a call becomes the key of its plan."""

import functools
import inspect
import sys
from collections.abc import Callable
from enum import Enum
from types import FunctionType
from typing import Any

import numpy as np

from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.operators import Operator, operator_of
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.machine.executor import Instruction, issue, issue_uncounted
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.sites import OWN_FOLDER

# No value of one of these types equals a value of another.
_OWN_KEYS = frozenset({int, FunctionType, Operator, np.ufunc, *enums.Option.__subclasses__()})
_KEYED_BY_VALUE = (bool, str, Enum, range)

# A function with the definition's own parameters, as dataclasses writes __init__: Python then
# binds the arguments, and the key is built with no loop.
_CALLABLE = """
def {name}({parameters}):
    try:
        _key = (_instruction, {key})
    except (AttributeError, TypeError):
        _key = None
    return _issue(_instruction, _key, ({arguments}), _getframe(1))
"""


def instruction(engine: str, since: int = 2) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Declare an instruction of ``engine`` that NeuronCore generation ``since`` introduced.

    The definition makes a plan. It gets an ``Operand`` for each tensor, and is not called again
    for the same forms and options, unless it reported something. With no engine, it is the rest
    of an instruction that began earlier, and is not counted.
    """

    def declare(definition: Callable[..., None]) -> Callable[..., Any]:
        signature = inspect.signature(definition)
        parameters = tuple(signature.parameters.values())
        namespace: dict[str, Any] = {
            "__name__": definition.__module__,
            "__tracebackhide__": True,
            "_getframe": sys._getframe,
            "_instruction": Instruction(definition.__name__, engine, since, parameters, definition),
            "_issue": issue if engine else issue_uncounted,
            "_key_of": key_of,
            "_OWN_KEYS": _OWN_KEYS,
            **{f"_default_{each.name}": each.default for each in parameters},
        }
        source = _CALLABLE.format(
            name=definition.__name__.rpartition(".")[2],
            parameters=", ".join(_declared(parameters)),
            key=_key_for([each for each in parameters if each.name != "name"]),
            arguments="".join(f"{each.name}, " for each in parameters),
        )
        exec(compile(source, f"{OWN_FOLDER}<instruction>", "exec"), namespace)
        function: Any = namespace[definition.__name__.rpartition(".")[2]]
        functools.update_wrapper(function, definition)
        del function.__wrapped__  # Callers pass tensors, not operands.
        function.__annotations__ = {}
        function.engine, function.since, function.definition = engine, since, definition
        declared: Callable[..., Any] = function
        return declared

    return declare


def _declared(parameters: tuple[inspect.Parameter, ...]) -> list[str]:
    words = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        has_default = each.default is not each.empty
        words.append(f"{each.name}=_default_{each.name}" if has_default else each.name)
    return words


def _key_for(parameters: list[inspect.Parameter]) -> str:
    """The source of the key. Most calls leave every option alone, and their keys are short."""
    parts, options, are_defaults = [], [], []
    for parameter in parameters:
        name = parameter.name
        key = f"{name} if type({name}) in _OWN_KEYS else _key_of({name})"
        if parameter.default is parameter.empty:
            parts.append(f"{name}.form" if parameter.annotation is Operand else key)
        else:
            are_defaults.append(f"{name} is _default_{name}")
            options.append(f"None if {are_defaults[-1]} else {key}")
    if options:
        parts.append(f"None if {' and '.join(are_defaults)} else ({', '.join(options)},)")
    return ", ".join(parts)


def key_of(value: Any) -> Any:
    """Equal only where a definition could see no difference: 1, 1.0 and True all differ.

    Raises TypeError for a value whose equality says too little. Its plan is then not kept.
    """
    kind = type(value)
    if kind is float:
        return (float, value) if value else repr(value)  # 0.0 == -0.0
    if kind in _OWN_KEYS:
        return value
    if isinstance(value, View):
        return value.form
    if value is None or isinstance(value, _KEYED_BY_VALUE):
        return kind, value
    if kind is NkiType:
        return kind, value.name
    if kind is tuple or kind is list:
        return kind, *map(key_of, value)
    if isinstance(value, RunTimeValue):
        return kind
    if hasattr(kind, "plan_key"):
        return kind, value.plan_key()
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if operator := operator_of(value):
        return operator
    raise TypeError
