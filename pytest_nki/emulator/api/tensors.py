"""Tensors and buffers in ``nki.language``."""

from pytest_nki.emulator.memory.allocation import ndarray
from pytest_nki.emulator.memory.indexing import DynamicSlice, ds
from pytest_nki.emulator.memory.storage import HBM, ON_CHIP, MemoryRegion
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.objects import NKIObject

__all__ = [
    "DynamicSlice",
    "MemoryRegion",
    "NKIObject",
    "NkiTensor",
    "ds",
    "hbm",
    "is_hbm",
    "is_on_chip",
    "is_psum",
    "is_sbuf",
    "ndarray",
    "private_hbm",
    "psum",
    "sbuf",
    "shared_hbm",
]

sbuf = MemoryRegion.sbuf
psum = MemoryRegion.psum
hbm = private_hbm = MemoryRegion.private_hbm
shared_hbm = MemoryRegion.shared_hbm


def is_hbm(buffer: object) -> bool:
    return buffer in HBM


def is_on_chip(buffer: object) -> bool:
    return buffer in ON_CHIP


def is_psum(buffer: object) -> bool:
    return buffer is psum


def is_sbuf(buffer: object) -> bool:
    return buffer is sbuf
