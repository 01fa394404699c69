"""Sets of bytes of a tile, at a cost that does not grow with its partitions.

An area is a few bands. A band is a set of partitions and the bytes that it has of each, both as
the bits of an integer. No partition is in two bands, and the empty tuple is the empty area.
"""

from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.forms import Form
from pytest_nki.emulator.memory.view import View

Area = tuple[tuple[int, int], ...]


def rectangle(partitions: int, row_bytes: int) -> Area:
    return (((1 << partitions) - 1, (1 << row_bytes) - 1),)


def area_of(view: View, selector: Any = None) -> Area:
    """The bytes of ``view.array[selector]``."""
    form = view.form
    footprint, row_bytes = form.footprint, form.home.row_bytes
    if footprint is not None:
        first = view.offset * form.itemsize % row_bytes + footprint.lowest
        if first >= 0 and first + footprint.span <= row_bytes:
            if selector is None:
                return ((footprint.rows, footprint.columns << first),)
            if _picks_partitions(form, selector):
                return ((_packed(selector) << form.partition, footprint.columns << first),)
    cells, elements, first = _cells(view)
    elements[... if selector is None else selector] = _all_bytes(form.itemsize)
    bands: dict[int, int] = {}
    for partition in np.flatnonzero(cells.any(axis=1)).tolist():
        columns = _packed(cells[partition]) << first
        bands[columns] = bands.get(columns, 0) | 1 << partition
    return tuple((rows, columns) for columns, rows in bands.items())


def elements_in(area: Area, view: View) -> tuple[Array, Array]:
    """Which elements of the view lie partly or wholly in the area, and which wholly."""
    cells, elements, first = _cells(view)
    for rows, columns in area:
        cells[unpacked(rows, len(cells))] = unpacked(columns >> first, cells.shape[1])
    return elements != 0, elements == _all_bytes(view.itemsize)


def covers(area: Area, other: Area) -> bool:
    for wanted_rows, wanted in other:
        for rows, columns in area:
            if rows & wanted_rows and columns & wanted == wanted:
                wanted_rows &= ~rows
        if wanted_rows:
            return False
    return True


def union(area: Area, other: Area) -> Area:
    if not area:
        return other
    if len(area) == len(other) == 1 and area[0][0] == other[0][0]:  # the same partitions
        return ((area[0][0], area[0][1] | other[0][1]),)
    for new_rows, new_columns in other:
        bands: dict[int, int] = {}
        for rows, columns in area:
            if shared := rows & new_rows:
                joined = columns | new_columns
                bands[joined] = bands.get(joined, 0) | shared
                new_rows ^= shared
            if rows != shared:
                bands[columns] = bands.get(columns, 0) | rows ^ shared
        if new_rows:
            bands[new_columns] = bands.get(new_columns, 0) | new_rows
        area = tuple(zip(bands.values(), bands, strict=True))
    return area


def difference(area: Area, other: Area) -> Area:
    for gone_rows, gone in other:
        bands = []
        for rows, columns in area:
            shared = rows & gone_rows
            if shared and (taken := columns & gone):
                if taken != columns:
                    bands.append((shared, columns ^ taken))
                if rows != shared:
                    bands.append((rows ^ shared, columns))
            else:
                bands.append((rows, columns))
        area = tuple(bands)
    return area


def intersection(area: Area, other: Area) -> Area:
    bands = []
    for rows, columns in area:
        for other_rows, other_columns in other:
            if rows & other_rows and (shared := columns & other_columns):
                bands.append((rows & other_rows, shared))
    return tuple(bands)


def shifted(area: Area, partitions: int, byte_count: int) -> Area:
    """What would fall before the first partition or byte is dropped."""
    if not (partitions or byte_count):
        return area
    return tuple([(_moved(rows, partitions), _moved(cols, byte_count)) for rows, cols in area])


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def unpacked(bits: int, count: int) -> Array:
    """The lowest ``count`` bits, as booleans."""
    data = (bits & (1 << count) - 1).to_bytes(-(-count // 8), "little")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little").view(bool)


def _packed(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _moved(bits: int, distance: int) -> int:
    return bits << distance if distance >= 0 else bits >> -distance


def _all_bytes(itemsize: int) -> int:
    return int.from_bytes(b"\x01" * itemsize, "little")


def _picks_partitions(form: Form, selector: Any) -> bool:
    row_bytes = form.home.row_bytes
    return (
        isinstance(selector, np.ndarray)
        and selector.dtype == bool
        and selector.ndim == 1
        and form.byte_strides[0] == row_bytes
        and all(abs(step) < row_bytes for step in form.byte_strides[1:])
    )


def _cells(view: View) -> tuple[Array, Array, int]:
    """A zero for each byte near the view, the view's elements among them, and the first byte."""
    form = view.form
    row_bytes, footprint = form.home.row_bytes, form.footprint
    partition, column = divmod(view.offset * form.itemsize, row_bytes)
    first, width, steps = 0, row_bytes, form.byte_strides
    if footprint and 0 <= column + footprint.lowest <= row_bytes - footprint.span:
        first, width = column + footprint.lowest, footprint.span
        steps = tuple(each if each % row_bytes else each // row_bytes * width for each in steps)
    cells = np.zeros((form.home.partitions, width), np.uint8)
    start = partition * width + column - first
    return cells, np.ndarray(form.shape, f"u{form.itemsize}", cells, start, steps), first
