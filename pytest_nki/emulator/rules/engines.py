"""Rules that the Vector, Scalar and GpSimd instructions share: engines, buffers and shapes."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from pytest_nki.core.text import plural
from pytest_nki.emulator.arithmetic.operators import (
    OPERATORS,
    operators_named,
)
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.machine.addressing import ColumnOffsets
from pytest_nki.emulator.machine.plans import Operand, runs_on
from pytest_nki.emulator.memory.forms import Formed
from pytest_nki.emulator.memory.storage import PSUM
from pytest_nki.emulator.rules.operands import (
    check_member,
    check_same_free_size,
    check_tensor,
    check_tiles,
)
from pytest_nki.emulator.rules.starts import check_gather_and_scatter
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_instruction

# Source of these groups: "Supported Math Operators for NKI ISA".
ARITHMETIC = frozenset(each for each in OPERATORS.values() if each.kind == "arithmetic")
BITVEC = frozenset(each for each in OPERATORS.values() if each.kind == "bitvec")
BINARY_ARITHMETIC = frozenset(each for each in ARITHMETIC if not each.unary)
COMPARISONS = operators_named("equal not_equal greater greater_equal less less_equal")

# Source: the NKI 0.4 release notes ("Division is not available as a hardware instruction").
MISSING_IN_HARDWARE = {
    OPERATORS["divide"]: "multiply by the reciprocal, from nisa.reciprocal",
    OPERATORS["mod"]: "compute x - y * floor(x / y), with a reciprocal and an integer cast",
    OPERATORS["fmod"]: "compute x - y * trunc(x / y), with a reciprocal and an integer cast",
    OPERATORS["logical_not"]: "compare with zero: nl.equal",
}
_MOST_DIMENSIONS = 5


def broken_call(message: str, help: str = "") -> None:
    """The arguments contradict the instruction's description, though it could go on."""
    rule("kernel-exception", f"{current_instruction()}: {message}", help, legacy=False)


def choose_engine(engine: Any, allowed: Collection[Engine], **tiles: Any) -> None:
    """For an engine that the kernel names. ``tiles`` are the instruction's operands."""
    check_member("engine", engine, Engine)
    if engine is not Engine.unknown and engine not in allowed:
        rule(
            "unsupported-on-device",
            f"this {current_instruction()} cannot run on nisa.{engine}",
            "pass " + " or ".join(f"nisa.{each}" for each in allowed),
        )
    runs_on(engine)
    if engine is Engine.gpsimd:
        check_gpsimd_reaches(**tiles)


def check_gpsimd_reaches(**tiles: Any) -> None:
    """Source: tensor_copy ("GpSimd Engine cannot access PSUM"). The legacy compiler copies."""
    for name, tile in tiles.items():
        if isinstance(tile, Operand) and tile.buffer is PSUM:
            rule(
                "wrong-buffer",
                f"`{name}` of {current_instruction()} is {tile!r}, "
                "but this runs on the GpSimd Engine, which cannot reach PSUM",
                "use a tile in SBUF; nisa.tensor_copy moves data between the two",
                legacy=False,
            )


def report_both_in_psum(first: str, second: str) -> None:
    """Source: "Memory types" of each instruction that reads two whole tiles."""
    rule(
        "wrong-buffer",
        f"`{first}` and `{second}` of {current_instruction()} cannot both be in PSUM",
        "copy one of them to SBUF with nisa.tensor_copy",
        legacy=False,
    )


def check_same_dtype(**tiles: Operand) -> None:
    """Source: "Data types" of the instructions that cannot cast."""
    if len({tile.dtype.name for tile in tiles.values()}) > 1:
        listed = ", ".join(f"`{name}` is {tile.dtype}" for name, tile in tiles.items())
        rule(
            "wrong-dtype",
            f"{current_instruction()} cannot change the dtype: {listed}",
            "cast with nisa.tensor_copy",
            legacy=False,
        )


def check_free_size(name: str, tile: Operand, expected: int, why: str = "") -> None:
    if tile.free_size != expected:
        refuse(
            "tile-shape",
            f"`{name}` of {current_instruction()} has {plural(tile.free_size, 'element')} "
            f"per partition, but needs {expected}{why and ', ' + why}",
        )


def check_limit(what: str, count: int, lowest: int, highest: int) -> None:
    if not lowest <= count <= highest:
        rule(
            "tile-shape",
            f"{current_instruction()} takes {lowest:,} to {highest:,} {what}, not {count:,}",
        )


def check_direct(**tiles: Operand | None) -> None:
    """Source: "Tensor indirection" lists the operands that may be ``.indirect()`` views."""
    for name, tile in tiles.items():
        if tile is not None and tile.dynamic is ColumnOffsets:
            rule(
                "unsupported-on-device",
                f"`{name}` of {current_instruction()} cannot be an .indirect() view",
                "gather or scatter with nisa.tensor_copy",
            )


def check_elementwise(**tiles: Any) -> None:
    """``dst`` comes first, and then the one input that may be an ``.indirect()`` view."""
    _check_given(**tiles)
    check_same_free_size(**tiles)
    dst, source, *_ = tiles.values()
    if dst.dynamic or source.dynamic:
        check_gather_and_scatter(dst, source)


def _check_given(**tiles: Any) -> None:
    for name, tile in tiles.items():
        check_tensor(name, tile)
        check_dimensions(name, tile)
    check_tiles(**tiles)


def check_dimensions(name: str, tile: Operand) -> None:
    """Source: NKI Access Patterns, "Hardware Capability". Contiguous dimensions count once."""
    if len(tile.shape) <= _MOST_DIMENSIONS:
        return
    free = [(step, count) for step, count in tile.get_pattern()[1:] if count > 1]
    breaks = sum(outer != step * count for (outer, _), (step, count) in pairwise(free))
    if breaks + 1 >= _MOST_DIMENSIONS:
        rule(
            "tile-shape",
            f"`{name}` of {current_instruction()} steps through {breaks + 1} free dimensions of "
            f"{tile!r}, but an engine has at most {_MOST_DIMENSIONS - 1}",
            "loop over the outer ones",
            legacy=False,
        )


def check_direct_tiles(**tiles: Any) -> None:
    _check_given(**tiles)
    check_direct(**tiles)


def check_scalar_scatter(dst: Operand) -> None:
    """Source: "Tensor indirection" of the Scalar Engine's instructions."""
    if dst.buffer is PSUM and dst.dynamic is ColumnOffsets:
        rule("wrong-buffer", "the Scalar Engine cannot scatter into PSUM", "scatter into SBUF")


def check_column(name: str, tile: Operand, data: Operand) -> None:
    """One element for each partition of ``data``."""
    is_plain = isinstance(tile, Operand) and tile.on_chip and tile.dynamic is None
    if not (is_plain and tile.shape == (data.shape[0], 1) and not tile.start_partition):
        check_tiles(**{"data": data, name: tile})
        check_direct(**{name: tile})
        check_free_size(name, tile, 1)


def check_not_packed(tile: Formed) -> None:
    """Source: "Supported Data Types", which reserves the x4 types for the MX instructions."""
    if tile.dtype.is_packed:
        refuse(
            "wrong-dtype",
            f"{current_instruction()} cannot compute with or cast the packed {tile!r}",
            "reinterpret its bits with .view()",
        )
