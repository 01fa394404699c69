"""Where an operand may sit at a run-time offset, and how far a DMA may reach in HBM.

docs/reference/rules.md has the evidence for each rule.
"""

from pytest_nki.core.text import byte_size
from pytest_nki.emulator.machine.addressing import ScalarOffset
from pytest_nki.emulator.machine.flows import INSPECT
from pytest_nki.emulator.machine.plans import Operand, step
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.state.findings import rule, warn
from pytest_nki.emulator.state.run import current_core, current_instruction

_ADDRESS_SPACE = 2**32  # of an offset in bytes


def check_fixed_offset(name: str, tile: Operand) -> None:
    """An operand of a compute engine. Only ``tensor_copy`` is known to take a run-time offset."""
    instruction = current_instruction()
    if tile.dynamic is not ScalarOffset or instruction == "tensor_copy" or current_core().legacy:
        return
    is_matmul_input = name in ("stationary", "moving")
    (rule if is_matmul_input else warn)(
        "unsupported-on-device",
        f"`{name}` of {instruction} is {tile!r} at a run-time offset, which the compiler "
        + ("refuses" if is_matmul_input else "is reported to refuse"),
        "move the data between that offset and a fixed tile with nisa.tensor_copy",
    )


def check_dma_address(name: str, tensor: Operand) -> None:
    if tensor.on_chip:
        is_by_register = tensor.dynamic is ScalarOffset and tensor.form.index is None
        if name == "dst" and is_by_register:
            warn(
                "unsupported-on-device",
                f"a DMA into {tensor!r} at a register's offset compiles, but the NEFF is reported "
                "not to load",
                "load into a fixed tile, and place the data with nisa.tensor_copy",
            )
        return
    if tensor.dynamic is ScalarOffset and tensor.form.home.row_bytes > _ADDRESS_SPACE:
        step(INSPECT, _check_narrow_offset, tensor.live)
    if tensor.ndim > 1 and tensor.shape[0] > 1 and tensor.dynamic in (None, ScalarOffset):
        _check_rows(name, tensor)


def _check_rows(name: str, tensor: Operand) -> None:
    row_step = tensor.form.byte_strides[0]
    if row_step < 0:
        warn(
            "unsupported-on-device",
            f"`{name}` steps backwards through the rows of {tensor!r}, which the compiler is "
            "reported to refuse",
            "use one DMA for each row, or gather the rows with a vector_offset",
        )
    elif (span := min(tensor.shape[0], 128) * row_step) >= _ADDRESS_SPACE:
        warn(
            "unsupported-on-device",
            f"the rows of {tensor!r} span {byte_size(span)}, and a DMA whose partitions span "
            "4 GiB or more uses wrong addresses or aborts",
            "move fewer rows with each DMA, so that they span less than 4 GiB",
        )


def _check_narrow_offset(view: View, undefined: object = None) -> None:
    offset = view.dynamic
    assert isinstance(offset, ScalarOffset)
    source = offset.source
    if source.itemsize == 8 if isinstance(source, View) else source.is_wide:
        return
    if (distance := int(offset.resolve(view).indices) * offset.step_bytes) >= _ADDRESS_SPACE:
        warn(
            "unsupported-on-device",
            f"this 32-bit index reaches {byte_size(distance)} into {view!r}, but such an offset "
            "is limited to 4 GiB",
            "load an int64 index with nisa.scalar_load (NKI 0.7 and later), or split the tensor",
        )
