"""``nl.ndarray``."""

from math import prod
from sys import _getframe
from typing import Any, cast

from pytest_nki.core import releases
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.machine.allocator import TileRequest, in_hbm, new_tile, placed_tile
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.storage import ON_CHIP, SBUF, Label, MemoryRegion
from pytest_nki.emulator.rules.values import checked_shape, checked_type, whole_number
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import core_if_running, current_core
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import holds

_NO_REQUEST: tuple[Any, ...] = (object(),) * 5


def ndarray(
    shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "", address: Any = None
) -> NkiTensor:
    __tracebackhide__ = True
    core = core_if_running() or current_core()
    caller = _getframe(1)
    site = core.recent_sites.get(caller.f_lasti)
    if site is None or site.code is not caller.f_code:
        site = core.run.site_of(caller)
    last_shape, last_dtype, last_buffer, last_name, request = site.request or _NO_REQUEST
    if (
        not (shape is last_shape or _is_same_shape(shape, last_shape))
        or dtype is not last_dtype
        or buffer is not last_buffer
        or name != last_name
    ):
        label = checked_label(shape, dtype, buffer, name, site)
        if label.buffer not in ON_CHIP:
            return cast(NkiTensor, in_hbm(core, label))
        request = TileRequest(core, label)
        kept_shape = shape if type(shape) is tuple else label.shape  # A list could change.
        site.request = kept_shape, dtype, buffer, name, request
    if address is None:
        tensor: NkiTensor = new_tile(core, request)
    else:
        tensor = placed_tile(core, request, checked_address(address))
    return tensor


def _is_same_shape(shape: Any, checked: Shape) -> bool:
    # The sum tells (128, 8.0) from (128, 8), which are equal.
    return type(shape) in (tuple, list) and tuple(shape) == checked and type(sum(shape)) is int


def checked_label(shape: Any, dtype: Any, buffer: Any, name: str, site: Site) -> Label:
    if buffer is None:
        buffer = SBUF
    span = releases.NO_STRING_FOR_BUFFER
    if isinstance(buffer, str) and not holds(span):
        buffer = MemoryRegion.__members__.get("private_hbm" if buffer == "hbm" else buffer, buffer)
    if not isinstance(buffer, MemoryRegion):
        refuse(
            "wrong-buffer",
            f"{buffer!r} is not a buffer",
            "pass nl.sbuf, nl.psum, nl.shared_hbm or nl.private_hbm",
            notes=[f"a string for a buffer is refused {span}"] if isinstance(buffer, str) else [],
        )
    sizes, element = checked_shape(shape), checked_type(dtype)
    on_chip = buffer in ON_CHIP
    if on_chip and len(sizes) == 1:
        sizes += (1,)
    row_bytes = prod(sizes[1:] if on_chip else sizes) * element.itemsize
    return Label(name or "", sizes, element, buffer, site, row_bytes)


def checked_address(address: Any) -> tuple[int, int]:
    if not isinstance(address, (tuple, list)) or len(address) != 2:
        refuse("tile-shape", f"an address is (partition_offset, free_offset), not {address!r}")
    if type(address) is tuple and type(address[0]) is type(address[1]) is int:
        return address
    what = "each part of an address"
    return whole_number(address[0], what), whole_number(address[1], what)
