"""``start-partition`` between operands: those that must start on the same partition."""

from pytest_nki.emulator.findings import rule, warn
from pytest_nki.emulator.memory.addressing import ColumnOffsets
from pytest_nki.emulator.memory.storage import PARTITIONS, SBUF
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core


def index_of(tile: NkiTensor) -> NkiTensor | None:
    """The index of an ``.indirect()`` view."""
    return tile.dynamic.index if isinstance(tile.dynamic, ColumnOffsets) else None


def check_gather_and_scatter(dst: NkiTensor, source: NkiTensor) -> None:
    """Source: "Tensor indirection" of each Vector and Scalar instruction that has it."""
    gather = index_of(source)
    if gather is not None:
        check_index_start(gather, source)
    if (scatter := index_of(dst)) is not None:
        check_index_start(scatter, source if source.buffer is SBUF else gather)


def check_index_start(index: NkiTensor, partner: NkiTensor | None) -> None:
    """The index of an ``.indirect()`` view starts where its partner does."""
    start = index.start_partition
    if partner is not None and start != partner.start_partition and _are_fixed(index, partner):
        rule(
            "start-partition",
            f"the index {index!r} of an .indirect() view starts at partition {start}, "
            f"but must start where {partner!r} does, at {partner.start_partition}",
            "put the index in the same partitions as the data",
        )


def check_inputs_start_together(data1: NkiTensor, data2: NkiTensor) -> None:
    """For ``tensor_tensor``. Source: public reports of the compiler's error NCC_IBIR297."""
    starts = data1.start_partition, data2.start_partition
    if starts[0] != starts[1] and data1.buffer is data2.buffer is SBUF:
        report = rule if _are_fixed(data1, data2) else warn
        if not current_core().legacy:
            report(
                "start-partition",
                f"the inputs of tensor_tensor start at partitions {starts[0]} and {starts[1]} of "
                "their tiles, but two inputs in SBUF must start at the same partition",
                "move one of them with nisa.tensor_copy first",
                notes=["the compiler reports this as NCC_IBIR297"],
            )


def _are_fixed(first: NkiTensor, second: NkiTensor) -> bool:
    """False if the compiler, which places small tiles in any quadrant, could align the two."""
    return first.storage is second.storage or all(
        storage.slot < 0 or storage.label.shape[0] > PARTITIONS // 2
        for storage in (first.storage, second.storage)
    )
