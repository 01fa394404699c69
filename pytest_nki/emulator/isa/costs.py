"""The cost of each instruction. A definition names its formula with ``takes``.

A formula gets the ``Target`` and the forms of operands. N is the elements of one partition: the
number of partitions does not matter. Unless a formula names another source, it is the instruction's
"Estimated instruction cost" in the reference of Neuron SDK 2.26, the last to have them. Those
describe Trn1; the later generations' faster modes are from their architecture guides.

A change here needs a new ``MODEL_VERSION``.
"""

from collections.abc import Hashable
from dataclasses import replace
from math import prod
from typing import Any

from pytest_nki.emulator.arithmetic.operators import operator_of
from pytest_nki.emulator.dtypes import bfloat16, float16, float32
from pytest_nki.emulator.machine.costs import Cost, Target, Transfer, Wait, Work
from pytest_nki.emulator.machine.plans import Plan
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.storage import PARTITIONS, SBUF

_LEAST_CYCLES = 64  # from one instruction's start to the next
_LEAST_AT_DYNAMIC_OFFSET = 600
_GPSIMD_START = 150
_LONGEST_FAST_STRIDE = 16  # bytes; source: the Trainium architecture guide, on SBUF and PSUM


def cost_of(plan: Plan, target: Target) -> Cost | None:
    if plan.cost is not None:
        formula, arguments = plan.cost
        cost: Cost = formula(target, *arguments)
        return cost
    if not plan.engine:
        return None
    operands = plan.writes + plan.reads
    if plan.engine == "dma" and plan.dma_bytes and operands:
        return copy(target, *operands)
    return undocumented(target, *operands)


def undocumented(target: Target, *operands: Form) -> Work:
    """A guess: one pass over the longest operand, as most instructions make."""
    count = max((each.free_size for each in operands), default=0)
    return replace(_streamed(target, count, *operands), is_documented=False)


def passes(target: Target, count: float, *operands: Form) -> Work:
    """``count`` cycles for each element of the first operand."""
    return _streamed(target, count * operands[0].free_size, *operands)


def reducing(target: Target, reads_result: bool, *operands: Form) -> Work:
    """One pass, and then an instruction of the least length to read the reduction's registers."""
    work = passes(target, 1, *operands)
    return replace(work, cycles=work.cycles + _LEAST_CYCLES * reads_result)


def four_at_once(target: Target, *operands: Form) -> Work:
    """Source: the Trainium3 architecture guide, on the Vector Engine."""
    return passes(target, 1 / 4, *operands)


def copy_or_scale(target: Target, engine_is_open: bool, src: Form, dst: Form) -> Work:
    """``tensor_copy`` and ``tensor_scalar``."""
    if target.engine == "gpsimd":
        return undocumented(target, src, dst)
    work = passes(target, 1 / _speed_up(target, src, dst), src, dst)
    if engine_is_open and target.engine == "vector":
        elsewhere = copy_or_scale(target._replace(engine="scalar"), False, src, dst)
        return replace(work, scalar_cycles=elsewhere.cycles)
    return work


def _speed_up(target: Target, src: Form, dst: Form) -> int:
    """Sources: "Performance Mode" in the architecture guides of Trainium2 and Trainium3."""
    if target.generation < (3 if target.engine == "vector" else 4) or not _are_16_bit(src, dst):
        return 1
    in_sbuf, contiguous = src.buffer is dst.buffer is SBUF, _are_contiguous(src, dst)
    if in_sbuf and contiguous and target.engine == "vector":
        return 4
    return 2 if in_sbuf or (contiguous and src.buffer is not dst.buffer) else 1


def tensor_tensor(target: Target, op: Any, dst: Form, first: Form, second: Form) -> Work:
    operands = first, second, dst
    if target.engine == "gpsimd":
        return replace(passes(target, 2, *operands), is_documented=False)
    if target.legacy and any(map(_is_one_value_a_partition, (first, second))):
        # The legacy API spells `tensor_scalar` with a column as a broadcast.
        return copy_or_scale(target, True, dst, dst)
    if target.generation >= 3:  # Source: the Trainium2 guide, "Vector Engine Performance Mode".
        is_fast = _are_16_bit(*operands)
    else:
        is_fast = (
            _are_bfloat16(*operands)
            and _are_contiguous(first, second)
            and _name_of(op) in ("add", "subtract", "multiply")
        )
    return passes(target, 1 if is_fast or first.buffer is not second.buffer else 2, *operands)


def scalar_tensor_tensor(
    target: Target, first_op: Any, second_op: Any, dst: Form, data: Form, other: Form
) -> Work:
    is_fast = (
        _are_bfloat16(data, other)
        and (_name_of(first_op), _name_of(second_op)) == ("subtract", "multiply")
        and data.free_size % 2 == 0
    )
    return passes(target, 1 if is_fast else 2, data, other, dst)


def tensor_copy_predicated(target: Target, dst: Form, src: Any, predicate: Form) -> Work:
    is_fast = isinstance(src, Form) and src.buffer is not predicate.buffer
    return passes(target, 1 if is_fast else 2, dst, predicate)


def tensor_reduce(target: Target, op: Any, dst: Form, data: Form) -> Work:
    is_fast = _are_bfloat16(dst, data) and _name_of(op) in ("add", "maximum")
    return passes(target, 1 / 2 if is_fast else 1, data)


def memset(target: Target, is_zero: bool, dst: Form) -> Work:
    if target.engine == "gpsimd":
        return undocumented(target, dst)
    return passes(target, 1 / 2 if is_zero and _are_16_bit(dst) else 1, dst)


def local_gather(target: Target, src: Form, indices: int, elements: int) -> Work:
    """``elements`` for each of ``indices``."""
    ratio = (28 + 4 * elements) / (4 * elements) / min(4 / src.itemsize, elements)
    return Work(_GPSIMD_START + indices * elements / ratio)


def topk(target: Target, count: int, found: Form) -> Work:
    """Source: the current reference."""
    return Work(4 * count + found.free_size)


def matmul(
    target: Target,
    rows: int,
    columns: int,
    moving: Form,
    is_transpose: bool,
    position: Any,
    size: Any,
) -> Work:
    """``rows`` and ``columns`` are the result's, so a mode that contracts more costs no more.

    Sources for the modes, and for loading: the architecture guides.
    """
    slowdown = _float32_slowdown(target, moving, is_transpose)
    tile = (tuple(position), prod(size) / PARTITIONS**2) if position and size else None
    return Work(
        slowdown * max(min(_LEAST_CYCLES, rows), columns * _stride_slowdown(moving)),
        load_cycles=slowdown * rows / 4,
        is_float32_matmul=slowdown > 1 and not is_transpose,
        tile=tile,
    )


def transpose(target: Target, dst: Form, data: Form) -> Work:
    if target.engine != "tensor":
        return passes(target, 1, data, dst)
    cycles = max(data.shape[0], min(_LEAST_CYCLES, data.free_size))
    return Work(_float32_slowdown(target, data, is_transpose=True) * cycles)


def _float32_slowdown(target: Target, operand: Form, is_transpose: bool) -> int:
    """Source for transposes: the Trainium2 architecture guide, "Built-in Transpose Support"."""
    if operand.dtype is not float32:
        return 1
    return 2 if is_transpose and target.generation >= 3 else 4


def copy(target: Target, dst: Form, *sources: Form) -> Transfer:
    """Each source is read in turn. Sources: the DMA overview and the DMA bandwidth guide."""
    operands = dst, *sources
    if target.legacy and any(map(_is_transposed, sources)):
        return transposing_copy(target, dst, sources[0])  # nl.load_transpose2d
    if len(sources) == 2 and sources[0] is dst and dst.on_chip and target.generation >= 4:
        sources = sources[1:]  # Source: the Trainium3 architecture guide, on accumulating in SBUF.
    partitions = min((each.shape[0] for each in operands if each.on_chip), default=PARTITIONS)
    elements = dst.size / partitions
    byte_count = runs = 0.0
    for src in sources or operands:
        byte_count += elements * max(src.itemsize, dst.itemsize)
        runs += max(1, elements / min(_run_length(src), _run_length(dst)))
    is_indirect = any(map(_is_at_dynamic_offset, operands))
    return Transfer(partitions, byte_count, runs, is_indirect=is_indirect)


def transposing_copy(target: Target, dst: Form, src: Form) -> Transfer:
    """Source: the Trainium2 architecture guide. Other transposes get the slower of its rates."""
    partitions = dst.shape[0]
    efficiency = 0.9 if target.generation >= 3 and not (src.on_chip or target.legacy) else 0.5
    byte_count = dst.free_size * max(src.itemsize, dst.itemsize)
    return Transfer(partitions, byte_count, 1, efficiency, _is_at_dynamic_offset(src))


def sending(target: Target, src: Form, receiver: int, pipe: Hashable) -> Transfer:
    """A guess: the time of a copy."""
    return replace(copy(target, src, src), sends=(receiver, pipe))


def receiving(target: Target, sender: int, pipe: Hashable) -> Wait:
    return Wait((sender, pipe))


def barrier(target: Target) -> Wait:
    return Wait()


def _streamed(target: Target, cycles: float, *operands: Form) -> Work:
    if target.engine == "gpsimd":
        return Work(_GPSIMD_START + cycles)
    is_dynamic = any(map(_is_at_dynamic_offset, operands))
    least = _LEAST_AT_DYNAMIC_OFFSET if is_dynamic else _LEAST_CYCLES
    return Work(max(least, cycles * max(map(_stride_slowdown, operands), default=1)))


def _stride_slowdown(operand: Form) -> int:
    return 2 if _innermost_stride(operand) * operand.itemsize > _LONGEST_FAST_STRIDE else 1


def _innermost_stride(operand: Form) -> int:
    free_axes = zip(operand.strides[:0:-1], operand.shape[:0:-1], strict=True)
    return next((abs(stride) for stride, count in free_axes if count > 1), 1)


def _run_length(operand: Form) -> int:
    """How many elements follow one another in memory, in the order of the transfer."""
    if not _has_strides(operand):
        return operand.free_size
    axes = list(zip(operand.strides, operand.shape, strict=True))
    length = 1
    for stride, count in reversed(axes[1:] if operand.on_chip or operand.index else axes):
        if count > 1 and stride != length:
            break
        length *= count
    return length


def _is_transposed(operand: Form) -> bool:
    is_matrix = len(operand.shape) == 2 and min(operand.shape) > 1
    return is_matrix and not operand.on_chip and operand.strides[0] == 1 < operand.strides[1]


def _is_at_dynamic_offset(operand: Form) -> bool:
    return operand.index is not None or (operand.dynamic is not None and _has_strides(operand))


def _has_strides(operand: Form) -> bool:
    """A legacy view through index arrays has none: the arrays hold every address."""
    return operand.dynamic is None or any(operand.strides)


def _is_one_value_a_partition(operand: Form) -> bool:
    free_axes = zip(operand.strides[1:], operand.shape[1:], strict=True)
    return _has_strides(operand) and all(stride == 0 or count == 1 for stride, count in free_axes)


def _are_contiguous(*operands: Form) -> bool:
    return all(_innermost_stride(each) == 1 for each in operands)


def _are_16_bit(*operands: Form) -> bool:
    return all(each.dtype is bfloat16 or each.dtype is float16 for each in operands)


def _are_bfloat16(*operands: Form) -> bool:
    return all(each.dtype is bfloat16 for each in operands)


def _name_of(op: Any) -> str:
    operator = operator_of(op)
    return operator.name if operator else ""
