"""Forms: all that is known of an operand when the kernel is compiled, but for its offset.

Equal forms are one object, so a plan can be looked up by the identity of its operands' forms.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from operator import attrgetter
from typing import Any

from numpy import ndarray

from pytest_nki.core.dtypes import Array, DType
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.memory.cuts import Cut
from pytest_nki.emulator.memory.layout import Shape, is_dense, layout_of, row_major
from pytest_nki.emulator.memory.storage import ON_CHIP, PSUM, PSUM_BANK_BYTES, Label, MemoryRegion

_MOST_FORMS = 2**15


@dataclass(frozen=True, eq=False, slots=True)
class Home:
    """What a form knows of its storage."""

    buffer: MemoryRegion
    partitions: int  # 1 in HBM
    row_bytes: int
    placed_at: int | None  # the first partition, if the kernel chose it
    # Moving a view changes its form only across a multiple of this many bytes.
    grain: int


@lru_cache(maxsize=_MOST_FORMS)
def home_of(buffer: MemoryRegion, partitions: int, row_bytes: int, placed_at: int | None) -> Home:
    if buffer not in ON_CHIP:
        return Home(buffer, 1, row_bytes, None, 2**62)
    has_several_banks = buffer is PSUM and row_bytes > PSUM_BANK_BYTES
    return Home(buffer, partitions, row_bytes, placed_at, 1 if has_several_banks else row_bytes)


class Form:
    """Strides count elements, as if the partitions lay one after another."""

    def __init__(
        self,
        home: Home,
        start_byte: int,
        shape: Shape,
        strides: Shape,
        dtype: NkiType,
        dynamic: type | None,
        index: "Form | None",
    ) -> None:
        self.home = home
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.dynamic = dynamic  # the kind of addressing, if indices choose the elements
        self.index = index  # the form of the tile that holds them
        self.buffer = home.buffer
        self.on_chip = home.buffer in ON_CHIP
        self.itemsize = dtype.itemsize
        self.numpy_dtype = dtype.dtype
        self.size = prod(shape)
        self.layout = layout_of(shape, strides, dtype.itemsize)
        self.free_size = prod(shape[1:])
        self.byte_strides = tuple(stride * dtype.itemsize for stride in strides)
        # Its first partition within its tile. The first byte is known only in a wide PSUM tile.
        self.partition, self.psum_byte = divmod(start_byte, home.row_bytes)
        self.start_partition = self.partition + (home.placed_at or 0)
        # It covers its storage, each element once.
        self.whole = (
            dynamic is None
            and self.layout.nbytes == home.partitions * home.row_bytes
            and is_dense(shape, strides)
        )
        self.grain = home.grain // dtype.itemsize if home.grain % dtype.itemsize == 0 else 1
        self.cut = Cut(tuple(zip(shape, strides, strict=True)))
        self.derived: dict[object, Any] = {}  # what view methods made of it: see api.views

    def array_in(self, memory: Array, offset: int) -> Array:
        start = offset * self.itemsize
        return ndarray(self.shape, self.numpy_dtype, memory, start, self.byte_strides)

    @cached_property
    def footprint(self) -> "Footprint | None":
        """The bytes that it touches on chip, or None if they differ between partitions."""
        row_bytes = self.home.row_bytes
        rows, columns, first_row, first_column = 1, (1 << self.itemsize) - 1, self.partition, 0
        for count, step in zip(self.shape, self.byte_strides, strict=True):
            if count == 1 or step == 0:
                continue
            if step % row_bytes == 0:
                rows = _repeated(rows, abs(step) // row_bytes, count)
                first_row += min(step // row_bytes, 0) * (count - 1)
            elif abs(step) * (count - 1) < row_bytes:
                columns = _repeated(columns, abs(step), count)
                first_column += min(step, 0) * (count - 1)
            else:
                return None
        return Footprint(rows << first_row, columns, first_column, columns.bit_length())


@dataclass(frozen=True, slots=True)
class Footprint:
    rows: int  # a bit for each partition of the tile
    columns: int  # a bit for each byte, from the lowest that it touches
    lowest: int  # where that byte lies, from the view's first element
    span: int


def _repeated(bits: int, step: int, count: int) -> int:
    """The bits, and their copies at each of ``count - 1`` further steps."""
    done = 1
    while done < count:
        more = min(done, count - done)
        bits |= bits << (more * step)
        done += more
    return bits


_forms: dict[object, Form] = {}


def form_of(
    home: Home,
    offset: int,
    shape: Shape,
    strides: Shape,
    dtype: NkiType,
    dynamic: type | None = None,
    index: Form | None = None,
) -> Form:
    place = offset * dtype.itemsize // home.grain
    key = home, place, shape, strides, dtype.name, dynamic, index
    form = _forms.get(key)
    if form is None:
        if len(_forms) >= _MOST_FORMS:
            _forms.clear()  # A form that is made twice only costs a second plan.
        start_byte = place * home.grain if home.buffer in ON_CHIP else 0
        form = _forms[key] = Form(home, start_byte, shape, strides, dtype, dynamic, index)
    return form


def whole_form(label: Label, placed_at: int | None = None) -> Form:
    home = home_of(label.buffer, label.shape[0], label.row_bytes, placed_at)
    return form_of(home, 0, label.shape, row_major(label.shape), label.dtype)


def _of_form(name: str) -> Any:
    return property(attrgetter(f"form.{name}"))


class Formed:
    """Something that has a form: a view of memory, or an operand of an instruction's plan."""

    __slots__ = ()

    form: Form
    shape: Shape = _of_form("shape")
    strides: Shape = _of_form("strides")
    dtype: NkiType = _of_form("dtype")
    numpy_dtype: DType = _of_form("numpy_dtype")
    buffer: MemoryRegion = _of_form("buffer")
    on_chip: bool = _of_form("on_chip")
    itemsize: int = _of_form("itemsize")
    size: int = _of_form("size")
    free_size: int = _of_form("free_size")  # elements per partition
    start_partition: int = _of_form("start_partition")

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    def get_pattern(self) -> list[list[int]]:
        return [[stride, count] for stride, count in zip(self.strides, self.shape, strict=True)]
