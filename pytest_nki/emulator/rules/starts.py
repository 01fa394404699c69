"""``start-partition`` between operands: those that must start on the same partition."""

from pytest_nki.emulator.machine.addressing import ColumnOffsets
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.storage import PARTITIONS, SBUF
from pytest_nki.emulator.state.findings import rule, warn
from pytest_nki.emulator.state.run import current_core


def index_of(tile: Operand) -> Operand | None:
    """The index of an ``.indirect()`` view."""
    return tile.index if tile.dynamic is ColumnOffsets else None


def check_gather_and_scatter(dst: Operand, source: Operand) -> None:
    """Source: "Tensor indirection" of each Vector and Scalar instruction that has it."""
    gather = index_of(source)
    if gather is not None:
        check_index_start(gather, source)
    if (scatter := index_of(dst)) is not None:
        check_index_start(scatter, source if source.buffer is SBUF else gather)


def check_index_start(index: Operand, partner: Operand | None) -> None:
    """The index of an ``.indirect()`` view starts where its partner does."""
    start = index.start_partition
    if partner is not None and start != partner.start_partition and _are_fixed(index, partner):
        rule(
            "start-partition",
            f"the index {index!r} of an .indirect() view starts at partition {start}, "
            f"but must start where {partner!r} does, at {partner.start_partition}",
            "put the index in the same partitions as the data",
        )


def check_inputs_start_together(data1: Operand, data2: Operand) -> None:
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


def _are_fixed(first: Operand, second: Operand) -> bool:
    """False if the compiler, which places small tiles in any quadrant, could align the two."""
    homes = first.form.home, second.form.home
    if all(home.placed_at is not None or home.partitions > PARTITIONS // 2 for home in homes):
        return True
    return first.memory()[0] is second.memory()[0]
