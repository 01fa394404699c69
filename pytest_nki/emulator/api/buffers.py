"""Tensors and buffers in ``nki.language``."""

import os
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.emulator.api.allocation import ndarray
from pytest_nki.emulator.api.objects import NKIObject
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views.indexing import DynamicSlice, ds
from pytest_nki.emulator.arithmetic.casts import cast
from pytest_nki.emulator.machine.allocator import holding
from pytest_nki.emulator.memory.storage import HBM, ON_CHIP, MemoryRegion
from pytest_nki.emulator.rules.values import checked_type
from pytest_nki.emulator.sanitizers.lockstep import check_constant
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.versions import refused_in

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
    "par_dim",
    "private_hbm",
    "psum",
    "sbuf",
    "shared_constant",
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


def par_dim(size: int) -> int:
    """The legacy mark of the partition axis, which kernels for NKI 0.2 left on their first."""
    refused_in(releases.NO_FORMS_OF_0_2, "nl.par_dim", "write the plain size, as the first one")
    return size


def shared_constant(constant: Any, dtype: object = None) -> NkiTensor:
    """``dtype`` left the API in NKI 0.3."""
    is_path = isinstance(constant, (str, os.PathLike))
    values = np.load(constant, allow_pickle=False) if is_path else np.asarray(constant)
    element = checked_type(values.dtype if dtype is None else dtype)
    if not values.size:
        refuse("tile-shape", "a shared constant cannot be empty")
    if element.is_integer and values.dtype.kind in "iu":
        values = values.astype(element.dtype)
    core = current_core()
    site, values = core.here(), np.array(cast(values, element.dtype), order="C")
    check_constant(core, site, values)
    tensor: NkiTensor = holding(core, "", values, element, site)
    return tensor
