"""Which engine, operator and dtype go together on each generation of NeuronCore.

Every operator that an instruction is given is looked up in one table. docs/reference/rules.md
has the evidence for each row.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from pytest_nki.emulator.arithmetic.operators import (
    OPERATORS,
    Operator,
    operator_of,
    operators_named,
)
from pytest_nki.emulator.dtypes import int32, uint32
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.memory.forms import Formed
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.rules.engines import (
    ARITHMETIC,
    BINARY_ARITHMETIC,
    BITVEC,
    MISSING_IN_HARDWARE,
)
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_core, current_instruction

# All the arithmetic that tensor_tensor has on the GpSimd Engine of NeuronCore-v2.
ON_FIRST_GPSIMD = operators_named("add subtract multiply power")

_ONLY_ON_GPSIMD = operators_named("power rsqrt")
_WITH_SCALARS = (
    "tensor_scalar",
    "scalar_tensor_tensor",
    "tensor_scalar_reduce",
    "tensor_scalar_cumulative",
)
_ON_THE_ALUS = (*_WITH_SCALARS, "tensor_tensor", "tensor_tensor_scan")
_ACTIVATIONS = ("activation", "activation_reduce")

Tiles = Mapping[str, Formed]
# Returns the name of the operand that breaks the rule, if one does.
Offender = Callable[[Tiles], str | None]


def _any_tile(offends: Callable[[Formed], bool], *names: str) -> Offender:
    return lambda tiles: next(
        (name for name in names or tiles if name in tiles and offends(tiles[name])), None
    )


def _dst_unlike_data(tiles: Tiles) -> str | None:
    return "dst" if tiles["dst"].dtype is not tiles["data"].dtype else None


def _integer_operand(tiles: Tiles) -> str | None:
    """The name of a tile operand, if all the tiles are 32-bit integers. Mixes fail elsewhere."""
    if all(tile.dtype in (int32, uint32) for tile in tiles.values()):
        return next((name for name in ("operand0", "operand1") if name in tiles), None)
    return None


@dataclass(frozen=True)
class _Refusal:
    """A combination that the compiler refuses. A field that is None matches everything."""

    instructions: Collection[str]
    operators: Collection[Operator]
    problem: str  # with {instruction}, {operator}, {device}, and the offending {name} and {tile}
    help: str
    code: str = "unsupported-on-device"
    generations: Collection[int] | None = None
    engines: Collection[Engine] | None = None  # as the kernel names them
    offender: Offender | None = None
    is_certain: bool = True  # False: the evidence is enough only for a warning


_USE_VECTOR = "leave `engine` out, or pass nisa.engine.vector"
_REFUSALS = [
    *(
        _Refusal(
            _ON_THE_ALUS,
            [operator],
            "no NeuronCore has {operator}, so {instruction} cannot use it",
            help,
        )
        for operator, help in MISSING_IN_HARDWARE.items()
    ),
    _Refusal(
        [*_WITH_SCALARS, "tensor_tensor_scan"],
        _ONLY_ON_GPSIMD,
        "`{name}` of {instruction} is {tile!r}, but {operator} runs on the GpSimd Engine, "
        "which cannot reach PSUM",
        "use a tile in SBUF; nisa.tensor_copy moves data between the two",
        "wrong-buffer",
        engines=[Engine.unknown, Engine.vector],
        offender=_any_tile(lambda tile: tile.buffer is PSUM),
    ),
    _Refusal(
        ["tensor_scalar"],
        _ONLY_ON_GPSIMD,
        "AWS lists {operator} for the GpSimd Engine, not for the Vector Engine",
        "leave `engine` out",
        engines=[Engine.vector],
        is_certain=False,
    ),
    _Refusal(
        ["tensor_tensor"],
        BINARY_ARITHMETIC - ON_FIRST_GPSIMD,
        "the GpSimd Engine of {device} has no {operator}: only add, subtract, multiply and power",
        _USE_VECTOR,
        generations=[2],
        engines=[Engine.gpsimd],
    ),
    _Refusal(
        ["tensor_tensor"],
        ON_FIRST_GPSIMD - _ONLY_ON_GPSIMD,
        "the GpSimd Engine of {device} has {operator} only for int32 and uint32, "
        "but `{name}` is {tile!r}",
        _USE_VECTOR,
        generations=[2],
        engines=[Engine.gpsimd],
        offender=_any_tile(lambda tile: tile.dtype not in (int32, uint32)),
    ),
    _Refusal(
        ["tensor_tensor"],
        operators_named("equal"),
        "the GpSimd Engine is reported to have no {operator} for floats, and `{name}` is {tile!r}",
        _USE_VECTOR,
        generations=[3, 4],
        engines=[Engine.gpsimd],
        offender=_any_tile(lambda tile: tile.dtype.is_float, "data1", "data2"),
        is_certain=False,
    ),
    _Refusal(
        ["tensor_scalar"],
        BITVEC,
        "{instruction} cannot change the dtype with {operator}, but `dst` is {tile!r}",
        "give `dst` the dtype of `data`, and cast with nisa.tensor_copy",
        "wrong-dtype",
        offender=_dst_unlike_data,
    ),
    # The reference asks for float32, but also speaks of an int32 "address-arithmetic pattern".
    _Refusal(
        ["tensor_scalar"],
        operators_named("add multiply"),
        "`{name}` of {instruction} is {tile!r}, and the verifier is reported to take only "
        "float32 there",
        "use nisa.tensor_tensor, which is exact for 32-bit integers, or cast the operand",
        "wrong-dtype",
        offender=_integer_operand,
        is_certain=False,
    ),
    _Refusal(
        ["tensor_scalar_reduce"],
        ARITHMETIC,
        "`{name}` of {instruction} is {tile!r}, and the compiler is reported to take only "
        "floats there",
        "cast it, or use nisa.tensor_scalar and then nisa.tensor_reduce",
        "wrong-dtype",
        offender=_any_tile(lambda tile: tile.dtype.is_integer, "data", "reduce_res"),
        is_certain=False,
    ),
    _Refusal(
        _ACTIVATIONS,
        operators_named("copy"),
        "on {device}, {operator} in {instruction} takes only a constant `bias`, not {tile!r}",
        "pass a number, or use nisa.tensor_scalar, which takes a tile",
        generations=[2],
        offender=_any_tile(lambda tile: True, "bias"),
    ),
]

# Source: the NKI 0.4 release notes. As activation functions, square and relu are everywhere.
_FIRST_GENERATION = {
    **{
        (instruction, operator): 4
        for instruction in _ON_THE_ALUS
        for operator in operators_named("abs_max abs_min square relu")
    },
    **{(instruction, OPERATORS["prelu"]): 4 for instruction in _ACTIVATIONS},
}


def _by_use(refusals: list[_Refusal]) -> dict[tuple[str, Operator], list[_Refusal]]:
    found: dict[tuple[str, Operator], list[_Refusal]] = {}
    for refusal in refusals:
        for instruction in refusal.instructions:
            for operator in refusal.operators:
                found.setdefault((instruction, operator), []).append(refusal)
    return found


_REFUSALS_BY_USE = _by_use(_REFUSALS)


def operator_among(name: str, token: Any, allowed: Collection[Operator]) -> Operator:
    """The operator that the current instruction is given as ``name``, checked against the table."""
    operator = operator_of(token)
    if operator is None or operator not in allowed:
        _refuse_operator(name, token, allowed)
    use = current_instruction(), operator
    if use in _FIRST_GENERATION:
        needs_generation(_FIRST_GENERATION[use], f"{operator} in {use[0]}")
    # A reduction's operator is not one of the engine's element-wise operators.
    if name != "reduce_op":
        for refusal in _REFUSALS_BY_USE.get(use, ()):
            _check(refusal, operator)
    return operator


def _check(refusal: _Refusal, operator: Operator) -> None:
    core = current_core()
    _, instruction, *values = core.calls[-1]
    arguments = {
        each.name: value for each, value in zip(instruction.parameters, values, strict=True)
    }
    engine = arguments.get("engine", Engine.unknown)
    # The legacy compiler chooses engines and inserts casts itself.
    if (
        core.legacy
        or (refusal.generations is not None and core.generation not in refusal.generations)
        or (refusal.engines is not None and engine not in refusal.engines)
    ):
        return
    tiles = {name: value for name, value in arguments.items() if isinstance(value, Formed)}
    name = refusal.offender(tiles) if refusal.offender else ""
    if name is not None:
        message = refusal.problem.format(
            instruction=instruction.name,
            operator=operator,
            device=core.device.name,
            name=name,
            tile=tiles.get(name),
        )
        (rule if refusal.is_certain else warn)(refusal.code, message, refusal.help)


def _refuse_operator(name: str, token: Any, allowed: Collection[Operator]) -> NoReturn:
    shown = operator_of(token) or getattr(token, "__name__", None) or repr(token)
    choices = sorted(each.name for each in allowed if each not in MISSING_IN_HARDWARE)
    refuse(
        "unsupported-on-device",
        f"`{name}` of {current_instruction()} cannot be {shown}",
        f"pass one of these from nki.language: {', '.join(choices)}",
    )
