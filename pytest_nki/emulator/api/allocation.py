"""``nl.ndarray``."""

from math import prod
from sys import _getframe
from typing import Any, cast

from pytest_nki.core import releases
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.machine.allocator import TileRequest, in_hbm, new_tile, placed_tile
from pytest_nki.emulator.memory.storage import ON_CHIP, SBUF, Label, MemoryRegion
from pytest_nki.emulator.rules.values import checked_shape, checked_type, whole_number
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import Core, core_if_running, current_core
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import holds


class _SpelledRequest(TileRequest):
    """With the arguments as the kernel gave them, so that the next call need not be checked."""

    __slots__ = ("buffer", "dtype", "name", "shape")

    def __init__(
        self, core: Core, label: Label, shape: Any, dtype: Any, buffer: Any, name: str
    ) -> None:
        super().__init__(core, label)
        # A list could change, and no other kind of shape can be compared safely.
        self.shape = shape[:] if type(shape) in (tuple, list) else label.shape
        self.dtype, self.buffer, self.name = dtype, buffer, name


def ndarray(
    shape: Any, dtype: Any, buffer: Any = SBUF, name: str = "", address: Any = None
) -> NkiTensor:
    __tracebackhide__ = True
    core = core_if_running() or current_core()
    caller = _getframe(1)
    site = core.recent_sites.get(caller.f_lasti)
    if site is None or site.code is not caller.f_code:
        site = core.run.site_of(caller)
    request = site.request
    if (
        request is None
        or dtype is not request.dtype
        or buffer is not request.buffer
        or name != request.name
        or not (
            shape is request.shape
            # The sum tells (128, 8.0) from (128, 8), which are equal.
            or (
                type(shape) is type(request.shape)
                and shape == request.shape
                and type(sum(shape)) is int
            )
        )
    ):
        label = checked_label(shape, dtype, buffer, name, site)
        if label.buffer not in ON_CHIP:
            return cast(NkiTensor, in_hbm(core, label))
        site.request = request = _SpelledRequest(core, label, shape, dtype, buffer, name)
    if address is None:
        tensor: NkiTensor = new_tile(core, request)
    else:
        tensor = placed_tile(core, request, checked_address(address))
    return tensor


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
    if type(address) is tuple and len(address) == 2 and type(address[0]) is type(address[1]) is int:
        return address
    if not isinstance(address, (tuple, list)) or len(address) != 2:
        refuse("tile-shape", f"an address is (partition_offset, free_offset), not {address!r}")
    what = "each part of an address"
    return whole_number(address[0], what), whole_number(address[1], what)
