"""``nc_transpose``. The source of its rules is its reference, unless another is named."""

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.casts import to_float32
from pytest_nki.emulator.checks.definedness import Undefined, moved
from pytest_nki.emulator.checks.operands import check_buffer, check_member, check_start_partition
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.findings import refuse, rule, warn
from pytest_nki.emulator.instruction import instruction, runs_on
from pytest_nki.emulator.isa import constants
from pytest_nki.emulator.isa.matmul_rules import check_one_bank
from pytest_nki.emulator.memory.access import read, write
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, SBUF
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

__all__ = ["nc_transpose"]

_LARGEST_SIDE = {constants.engine.tensor: 128, constants.engine.vector: 32}


@instruction("tensor")
def nc_transpose(
    dst: NkiTensor,
    data: NkiTensor,
    engine: constants.engine = constants.engine.unknown,
    name: str | None = None,
) -> None:
    for role, tile in ("dst", dst), ("data", data):
        check_buffer(role, tile, *ON_CHIP)
        check_start_partition(role, tile)
    engine = _checked_engine(engine, dst, data)
    runs_on(engine)
    _check_shapes(dst, data, engine)
    by_matmul = engine is constants.engine.tensor
    if by_matmul:
        check_buffer("data", data, SBUF)
        check_buffer("dst", dst, PSUM)
        check_one_bank(dst)
        check_tensor_engine_result(dst, data)
    else:
        _check_same_dtype(dst, data)

    values, undefined = read(data)
    rows = data.shape[0]
    values, undefined = (
        values.reshape(rows, -1).T,
        moved(undefined, lambda x: x.reshape(rows, -1).T),
    )
    if by_matmul and current_core().generation < 3 and data.dtype.is_float:
        values = _times_identity(values, undefined)
    write(dst, values, undefined, by_matmul=by_matmul)


def check_tensor_engine_result(dst: NkiTensor, data: NkiTensor) -> None:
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


def _times_identity(values: Array, undefined: Undefined) -> Array:
    """NeuronCore-v2 multiplies by an identity matrix, whose zeros turn NaN and Inf into NaNs."""
    wide = to_float32(values)
    special = ~np.isfinite(wide)
    if undefined is not None:
        special &= undefined == 0
    if not special.any():
        return values
    others = special.sum(axis=1, keepdims=True) - special
    return np.where(others > 0, np.float32("nan"), wide)


def _checked_engine(engine: constants.engine, dst: NkiTensor, data: NkiTensor) -> constants.engine:
    check_member("engine", engine, constants.engine)
    if engine is constants.engine.unknown:  # Source: the NKI 0.4 release notes.
        into_psum = dst.buffer is PSUM and data.buffer is not PSUM
        return constants.engine.tensor if into_psum else constants.engine.vector
    if engine not in _LARGEST_SIDE:
        refuse("unsupported-on-device", f"nc_transpose runs on tensor or vector, not {engine.name}")
    return engine


def _check_shapes(dst: NkiTensor, data: NkiTensor, engine: constants.engine) -> None:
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


def _check_same_dtype(dst: NkiTensor, data: NkiTensor) -> None:
    if dst.dtype is not data.dtype:
        message = f"a transpose keeps its dtype, but this one turns {data!r} into {dst!r}"
        advice = f"allocate `dst` as {data.dtype}, and convert when copying it"
        if dst.dtype.is_packed or data.dtype.is_packed:
            refuse("wrong-dtype", message, advice)
        rule("wrong-dtype", message, advice, legacy=False)
