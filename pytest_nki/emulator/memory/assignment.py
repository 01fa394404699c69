"""``tensor[...] = value``, which stands for the instruction that would copy or fill."""

from typing import Any

from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.modules import provided_name


def assign(target: NkiTensor, value: Any) -> None:
    if not isinstance(value, NkiTensor):
        provided_name("nki.isa", "memset")(target, value)
    elif target.on_chip and value.on_chip:
        provided_name("nki.isa", "tensor_copy")(target, value)
    else:
        provided_name("nki.isa", "dma_copy")(target, value)
