"""The rules that ``nc_matmul`` and ``nc_matmul_mx`` share. Source: the reference of each."""

from numbers import Integral
from typing import Any

from pytest_nki.emulator.dtypes import bfloat16, float32
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.layout import reach
from pytest_nki.emulator.memory.storage import PARTITIONS, PSUM, PSUM_BANK_BYTES, QUADRANT, SBUF
from pytest_nki.emulator.rules.addresses import check_fixed_offset
from pytest_nki.emulator.rules.operands import check_buffer, check_start_partition
from pytest_nki.emulator.rules.starts import check_index_start, index_of
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core

_BANK_COLUMNS = PSUM_BANK_BYTES // float32.itemsize


def check_placement(dst: Operand, stationary: Operand, moving: Operand) -> None:
    """Section Memory types."""
    for name, tile, buffer in (
        ("dst", dst, PSUM),
        ("stationary", stationary, SBUF),
        ("moving", moving, SBUF),
    ):
        check_buffer(name, tile, buffer)
        check_start_partition(name, tile)
        check_fixed_offset(name, tile)


def check_one_bank(dst: Operand) -> None:
    """Source: the Trainium/Inferentia2 architecture guide, "Near-memory accumulation in PSUM".

    A PSUM tile starts where a bank does, whoever placed it.
    """
    row_bytes = dst.form.home.row_bytes
    if row_bytes <= PSUM_BANK_BYTES or dst.dynamic or current_core().generation >= 4:
        return
    start = dst.form.psum_byte
    first, last = (start + each * dst.itemsize for each in reach(dst.shape[1:], dst.strides[1:]))
    if first // PSUM_BANK_BYTES != last // PSUM_BANK_BYTES:
        rule(
            "tile-shape",
            f"before NeuronCore-v4 the Tensor Engine writes within one PSUM bank, but `dst` spans "
            f"bytes {first}:{last + dst.itemsize} of {dst.label}",
            f"split the instruction at a multiple of {PSUM_BANK_BYTES} bytes",
            legacy=False,
        )


def check_result_dtype(dst: Operand) -> None:
    """Section Data types."""
    if dst.dtype is bfloat16:
        needs_generation(4, "a bfloat16 matmul result")
    elif dst.dtype is not float32:
        rule(
            "wrong-dtype",
            f"a matmul writes float32 (or, from NeuronCore-v4, bfloat16), but `dst` is {dst!r}",
            "allocate the PSUM tile as nl.float32, and convert when copying it to SBUF",
        )


def check_sizes(
    dst: Operand, stationary: Operand, moving: Operand, rows: int, columns: int
) -> None:
    """Sections Layout and Tile size. The result has ``rows`` by ``columns`` elements."""
    if stationary.shape[0] != moving.shape[0]:
        refuse(
            "tile-shape",
            "a matmul contracts over partitions, so its inputs need the same number: "
            f"`stationary` is {stationary!r} and `moving` is {moving!r}",
            "it computes stationary.T @ moving, so the left matrix must be transposed",
        )
    if rows > PARTITIONS:
        refuse(
            "tile-shape",
            f"`stationary` has {rows} elements per partition, and the limit is {PARTITIONS}",
            "multiply it in tiles of nl.tile_size.gemm_stationary_fmax columns",
        )
    if columns > _BANK_COLUMNS:
        core = current_core()
        limit = _BANK_COLUMNS if core.generation < 4 else core.device.psum_bytes // dst.itemsize
        if columns > limit:
            rule(
                "tile-shape",
                f"`moving` has {columns} elements per partition, "
                f"and the limit on {core.device.name} is {limit}",
                "multiply it in tiles of nl.tile_size.gemm_moving_fmax columns",
            )
    if dst.shape[0] != rows or dst.free_size != columns:
        refuse(
            "tile-shape",
            f"this matmul gives {rows} partitions of {columns} elements, but `dst` is {dst!r}",
            "`dst` has a partition for each column of `stationary`, and the columns of `moving`",
        )


def checked_tiling(position: Any, size: Any, partitions: int, rows: int) -> tuple[int, int]:
    """Section Tiling mode. Returns the rows and columns of the array that the matmul uses."""
    if not (position and size):
        if position or size:
            rule("tile-shape", "tile_position and tile_size work only together: pass both")
        return PARTITIONS, PARTITIONS
    for name, pair in ("tile_position", position), ("tile_size", size):
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and all(isinstance(each, Integral) for each in pair)):
            refuse("tile-shape", f"{name} is a pair of integers (row, column), not {pair!r}")
    if not {*size} <= {QUADRANT, 64, PARTITIONS}:
        refuse("tile-shape", f"each side of tile_size is 32, 64 or 128, but it is {tuple(size)}")
    if QUADRANT in size:
        needs_generation(3, "a tile_size of 32")
    if any(
        start not in range(0, PARTITIONS, side) for start, side in zip(position, size, strict=True)
    ):
        rule(
            "tile-shape",
            f"tile_position {tuple(position)} must be a multiple of tile_size {tuple(size)}, "
            "inside the 128 x 128 array",
        )
    if partitions > size[0] or rows > size[1]:
        rule(
            "tile-shape",
            f"`stationary` is {partitions} x {rows}, which is larger than tile_size {tuple(size)}",
        )
    return size[0], size[1]


def check_indirection(
    dst: Operand, stationary: Operand, moving: Operand, tile_position: Any
) -> None:
    """Section Tensor indirection."""
    for name, tile, partner in (
        ("dst", dst, stationary),
        ("stationary", stationary, stationary),
        ("moving", moving, moving),
    ):
        index = index_of(tile)
        if index is None:
            continue
        if tile_position and any(tile_position):
            rule(
                "unsupported-on-device",
                f"`{name}` is an .indirect() view, so tile_position must be (0, 0)",
            )
        check_index_start(index, partner)
