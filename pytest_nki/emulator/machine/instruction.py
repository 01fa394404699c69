"""How an instruction is declared, and how a call becomes the key of its plan."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.operators import Operator, operator_of
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.machine.executor import Instruction, planned
from pytest_nki.emulator.machine.routines import Routine
from pytest_nki.emulator.memory.forms import Formed
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.run import Call, Core, core_if_running, current_core
from pytest_nki.emulator.state.sites import OWN_FOLDER

# No value of one of these types equals a value of another.
_OWN_KEYS = frozenset({int, FunctionType, Operator, np.ufunc, *enums.Option.__subclasses__()})
_KEYED_BY_VALUE = (bool, str, Enum, range)

# A function with the definition's own parameters, as dataclasses writes __init__: Python then
# binds the arguments, and the key is built with no loop.
_CALLABLE = """
def call({parameters}):
    _core = _core_if_running() or _current_core()
{find_site}
    try:
        _key = {key}
    except (AttributeError, TypeError):
        _key = None
    _call = (_site, _owner, {arguments})
    return (_core.plans.get(_key) or _planned(_core, _key, _call))(_core, _call)
"""
_AT_CALLER = """\
    _caller = _getframe(1)
    _site = _core.recent_sites.get(_caller.f_lasti)
    if _site is None or _site.code is not _caller.f_code:
        _site = _core.run.site_of(_caller)"""
_KEY = (
    "{0} if type({0}) in _OWN_KEYS else "
    "{0}.form if type({0}) is _core.tensor_type else _key_of({0})"
)
_AT_LAST_SITE = "    _site = _core.site"


def instruction(engine: str, since: int = 2) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Declare an instruction of ``engine`` that NeuronCore generation ``since`` introduced.

    The definition makes a plan. It gets an ``Operand`` for each tensor, and is not called again
    for the same forms and options, unless it reported something. With no engine, it is the rest
    of an instruction that began earlier, and is not counted.
    """

    def declare(definition: Callable[..., None]) -> Callable[..., Any]:
        parameters = tuple(inspect.signature(definition).parameters.values())
        owner = Instruction(definition.__name__, engine, since, parameters, definition)
        find_site = _AT_CALLER if engine else _AT_LAST_SITE
        function = keyed(definition, owner, planned, find_site)
        function.__annotations__ = {}  # Callers pass tensors, not operands.
        function.engine, function.since, function.definition = engine, since, definition
        declared: Callable[..., Any] = function
        return declared

    return declare


def keyed(
    definition: Callable[..., Any],
    owner: object,
    planned: Callable[[Core, Hashable, Call], Routine],
    find_site: str = _AT_CALLER,
    heeds_name: bool = False,
) -> Any:
    """A function that runs the table's routine for its call, or else the one from ``planned``.

    Names seldom repeat, so ``name`` is no part of a key. If it matters, a named call has no key.
    """
    parameters = tuple(inspect.signature(definition).parameters.values())
    namespace: dict[str, Any] = {
        "__name__": definition.__module__,
        "__tracebackhide__": True,
        "_core_if_running": core_if_running,
        "_current_core": current_core,
        "_getframe": sys._getframe,
        "_key_of": key_of,
        "_OWN_KEYS": _OWN_KEYS,
        "_owner": owner,
        "_planned": planned,
        **{f"_default_{each.name}": each.default for each in parameters},
    }
    keyed_by = [each for each in parameters if each.name != "name"]
    key = f"(_owner, {_key_for(keyed_by)})"
    source = _CALLABLE.format(
        parameters=", ".join(_declared(parameters)),
        find_site=find_site,
        key=f"None if name else {key}" if heeds_name and len(keyed_by) < len(parameters) else key,
        arguments=", ".join(each.name for each in parameters),
    )
    exec(_compiled(source), namespace)
    function: Any = functools.update_wrapper(namespace["call"], definition)
    function.__code__ = function.__code__.replace(co_name=definition.__name__)
    del function.__wrapped__
    return function


@functools.cache
def _compiled(source: str) -> CodeType:
    return compile(source, f"{OWN_FOLDER}<instruction>", "exec")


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
        key = _KEY.format(name)
        if parameter.default is parameter.empty:
            kind = parameter.annotation
            is_tensor = isinstance(kind, type) and issubclass(kind, Formed)
            parts.append(f"{name}.form" if is_tensor else key)
        else:
            default = "None" if parameter.default is None else f"_default_{name}"
            are_defaults.append(f"{name} is {default}")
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
    if kind is NkiType:
        return kind, value.name
    if kind is tuple or kind is list:
        return kind, *(value if _OWN_KEYS.issuperset(map(type, value)) else map(key_of, value))
    if isinstance(value, View):
        return value.form
    if value is None or isinstance(value, _KEYED_BY_VALUE):
        return kind, value
    if isinstance(value, RunTimeValue):
        return kind
    if hasattr(kind, "plan_key"):
        return kind, value.plan_key()
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if operator := operator_of(value):
        return operator
    raise TypeError
