"""``nc_transpose``. The source of its rules is its reference, unless another is named."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.machine.access import store, store_matmul
from pytest_nki.emulator.machine.flows import ELEMENTWISE, INSPECT, MOVE
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, runs_on, step, takes, write
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, SBUF
from pytest_nki.emulator.rules.matmul import check_one_bank
from pytest_nki.emulator.rules.operands import check_buffer, check_member, check_start_partition
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import current_core

__all__ = ["nc_transpose"]

_LARGEST_SIDE = {enums.engine.tensor: 128, enums.engine.vector: 32}


@instruction("tensor")
def nc_transpose(
    dst: Operand,
    data: Operand,
    engine: enums.engine = enums.engine.unknown,
    name: str | None = None,
) -> None:
    for role, tile in ("dst", dst), ("data", data):
        check_buffer(role, tile, *ON_CHIP)
        check_start_partition(role, tile)
    engine = _checked_engine(engine, dst, data)
    runs_on(engine)
    _check_shapes(dst, data, engine)
    by_matmul = engine is enums.engine.tensor
    if by_matmul:
        check_buffer("data", data, SBUF)
        check_buffer("dst", dst, PSUM)
        check_one_bank(dst)
        check_tensor_engine_result(dst, data)
    else:
        _check_same_dtype(dst, data)

    values = step(MOVE, np.transpose, lanes.read_rows(data))
    if by_matmul and current_core().generation < 3 and data.dtype.is_float:
        values = step(ELEMENTWISE, _spoilt, values, step(INSPECT, _meets_special_values, values))
    write(dst, values, by=matmul_store(accumulate=False) if by_matmul else store)
    takes(costs.transpose, dst, data)


def matmul_store(accumulate: Any) -> Callable[..., None]:
    return partial(store_matmul, accumulate)


def check_tensor_engine_result(dst: Operand, data: Operand) -> None:
    """Source: also the Trainium2 architecture guide, "Built-in Transpose Support"."""
    generation = current_core().generation
    if generation < 3 and dst.dtype is float32 and not data.dtype.is_packed:
        return  # With no transpose mode, it is a matmul like any other.
    _check_same_dtype(dst, data)
    # The guide states the hardware's behaviour, but not whether the compiler hides it.
    if generation == 3 and dst.itemsize == 1 and dst.strides[-1] == 1 and dst.shape[-1] > 1:
        warn(
            "tile-shape",
            f"the Tensor Engine writes 16 bits for each transposed {dst.dtype} element, "
            "but `dst` leaves no gaps between its elements",
            "give the last dimension of `dst` a step of 2",
        )


def _meets_special_values(values: Array, undefined: Undefined = None) -> Array | None:
    """NeuronCore-v2 multiplies by an identity matrix, whose zeros turn NaN and Inf into NaNs."""
    special = ~np.isfinite(to_float32(values))
    if undefined is not None:
        special &= undefined == 0
    return special.sum(axis=1, keepdims=True) - special > 0 if special.any() else None


def _spoilt(values: Array, where: Array | None) -> Array:
    return values if where is None else np.where(where, np.float32("nan"), to_float32(values))


def _checked_engine(engine: enums.engine, dst: Operand, data: Operand) -> enums.engine:
    check_member("engine", engine, enums.engine)
    if engine is enums.engine.unknown:  # Source: the NKI 0.4 release notes.
        into_psum = dst.buffer is PSUM and data.buffer is not PSUM
        return enums.engine.tensor if into_psum else enums.engine.vector
    if engine not in _LARGEST_SIDE:
        refuse("unsupported-on-device", f"nc_transpose runs on tensor or vector, not {engine.name}")
    return engine


def _check_shapes(dst: Operand, data: Operand, engine: enums.engine) -> None:
    rows, columns, limit = data.shape[0], data.free_size, _LARGEST_SIDE[engine]
    if rows > limit or columns > limit:
        rule(
            "tile-shape",
            f"the {engine.name.title()} Engine transposes at most {limit} x {limit} elements, "
            f"but `data` is {data!r}",
            "transpose from SBUF into PSUM, where the Tensor Engine takes tiles up to 128 x 128",
        )
    if dst.shape[0] != columns or dst.free_size != rows:
        refuse(
            "tile-shape",
            f"the transpose of {data!r} has {columns} partitions of {rows} elements, "
            f"but `dst` is {dst!r}",
        )


def _check_same_dtype(dst: Operand, data: Operand) -> None:
    if dst.dtype is not data.dtype:
        message = f"a transpose keeps its dtype, but this one turns {data!r} into {dst!r}"
        advice = f"allocate `dst` as {data.dtype}, and convert when copying it"
        if dst.dtype.is_packed or data.dtype.is_packed:
            refuse("wrong-dtype", message, advice)
        rule("wrong-dtype", message, advice, legacy=False)
