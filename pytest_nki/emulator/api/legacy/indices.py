"""``nl.arange`` and ``nl.mgrid``, and the masks that comparing them gives."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator
from pytest_nki.emulator.memory.layout import Shape, flat_addresses, reach
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.state.findings import not_emulated, refuse

__all__ = ["arange", "mgrid"]


def _comparison(name: str) -> Callable[["Index", Any], Any]:
    def compare(self: "Index", other: Any) -> Any:
        if other is None:
            return NotImplemented
        difference = self - other
        if difference.tile is not None:
            refuse("kernel-exception", "a mask cannot depend on the values in a tile")
        return Mask(getattr(np, name)(difference.values(), 0), (difference, OPERATORS[name]))

    return compare


class Index:
    """An array of indices: ``start``, plus a step along each axis, plus the values of ``tile``."""

    __slots__ = ("shape", "start", "steps", "tile")
    __array_ufunc__ = None  # NumPy's integers then leave the arithmetic to us

    def __init__(
        self, start: int, steps: Shape = (), shape: Shape = (), tile: NkiTensor | None = None
    ) -> None:
        self.start = start
        self.steps = steps
        self.shape = shape
        self.tile = tile

    @classmethod
    def along(cls, axis: int, rank: int, indices: range) -> "Index":
        before, after = axis, rank - axis - 1
        step = indices.step if len(indices) > 1 else 0
        shape = (1,) * before + (len(indices),) + (1,) * after
        return cls(indices.start, (0,) * before + (step,) + (0,) * after, shape)

    @classmethod
    def of(cls, value: Any) -> "Index":
        if isinstance(value, Index):
            return value
        if isinstance(value, NkiTensor):
            return cls(0, tile=value)
        return cls(whole_number(value, "an index"))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_rank(self, rank: int) -> "Index":
        """Indices broadcast as NumPy's arrays do, so the new axes come first."""
        extra = rank - len(self.shape)
        if not extra:
            return self
        return Index(self.start, (0,) * extra + self.steps, (1,) * extra + self.shape, self.tile)

    def bounds(self) -> tuple[int, int]:
        low, high = reach(self.shape, self.steps)
        return self.start + low, self.start + high

    def values(self) -> Array:
        """With a length of 1 in each axis along which they do not change."""
        counts = (size if step else 1 for size, step in zip(self.shape, self.steps, strict=True))
        return flat_addresses(self.start, tuple(counts), self.steps)

    def __getitem__(self, key: Any) -> "Index":
        parts = list(key) if type(key) is tuple else [key]
        missing = len(self.shape) - sum(part is not None and part is not ... for part in parts)
        if missing < 0 or self.tile is not None:
            refuse("tile-shape", f"{self!r} cannot be indexed with {key!r}")
        at = next((place for place, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * missing
        start, steps, shape = self.start, [], []
        axes = zip(self.shape, self.steps, strict=True)
        for part in parts:
            size, step = (1, 0) if part is None else next(axes)
            chosen = range(size)[slice(None) if part is None else part]
            if isinstance(chosen, range):
                start += chosen.start * step
                steps.append(step * chosen.step if len(chosen) > 1 else 0)
                shape.append(len(_not_empty(chosen)))
            else:
                start += chosen * step
        return Index(start, tuple(steps), tuple(shape))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse("kernel-exception", "an index cannot be assigned to", "make a tile with nisa.iota")

    def __add__(self, other: Any) -> "Index":
        if type(other) is int:
            return Index(self.start + other, self.steps, self.shape, self.tile)
        addend = Index.of(other)
        if self.tile is not None and addend.tile is not None:
            not_emulated("an index that adds two tiles", "add the tiles first")
        shape = common_shape(self.shape, addend.shape)
        left, right = self.with_rank(len(shape)), addend.with_rank(len(shape))
        steps = tuple(map(operator.add, left.steps, right.steps))
        tile = right.tile if left.tile is None else left.tile
        return Index(left.start + right.start, steps, shape, tile)

    def __mul__(self, other: Any) -> "Index":
        if isinstance(other, (Index, NkiTensor)) or self.tile is not None:
            self._not_affine()
        factor = whole_number(other, "the factor of an index")
        return Index(self.start * factor, tuple(step * factor for step in self.steps), self.shape)

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: Any) -> "Index":
        if isinstance(other, NkiTensor):
            refuse("kernel-exception", "a mask or a difference of indices cannot depend on a tile")
        return self + -Index.of(other)

    def __rsub__(self, other: Any) -> "Index":
        return -self + Index.of(other)

    def __floordiv__(self, other: Any) -> "Index":
        """The result is affine only if every index has the same quotient."""
        if isinstance(other, (Index, NkiTensor)) or self.tile is not None:
            self._not_affine()
        divisor = whole_number(other, "the divisor of an index")
        low, high = (bound // divisor for bound in self.bounds())
        if low != high:
            self._not_affine()
        return Index(low, (0,) * self.ndim, self.shape)

    def __mod__(self, other: Any) -> "Index":
        multiple: Index = self // other * other
        return self - multiple

    def _not_affine(self, other: object = None) -> NoReturn:
        not_emulated(
            "indices that are not affine in nl.arange or nl.mgrid",
            "add indices, and multiply them by integers; in place of // and %, use two axes",
        )

    __radd__ = __add__
    __rmul__ = __mul__
    __truediv__ = _not_affine
    __lt__ = _comparison("less")
    __le__ = _comparison("less_equal")
    __gt__ = _comparison("greater")
    __ge__ = _comparison("greater_equal")
    __eq__ = _comparison("equal")
    __ne__ = _comparison("not_equal")
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<nl.arange index of shape {self.shape}>"


def _combination(combine: np.ufunc) -> Callable[["Mask", Any], "Mask"]:
    def combined(self: "Mask", other: Any) -> "Mask":
        values = truth_of(other)
        common_shape(self.values.shape, values.shape)
        return Mask(combine(self.values, values))

    return combined


class Mask:
    """Which elements an instruction works on. A single comparison can also be a predicate."""

    __slots__ = ("comparison", "values")
    __array_ufunc__ = None

    def __init__(self, values: Array, comparison: tuple[Index, Operator] | None = None) -> None:
        self.values = np.asarray(values)
        self.comparison = comparison  # of the index with zero

    __and__ = __rand__ = _combination(np.logical_and)
    __or__ = __ror__ = _combination(np.logical_or)

    def __invert__(self) -> "Mask":
        return Mask(~self.values)

    def __bool__(self) -> bool:
        if self.values.any() and not self.values.all():
            not_emulated(
                "`and`, `or`, `not` or `if` on a mask that differs from element to element",
                "combine masks with &, | and ~, and pass the result as mask=",
            )
        return bool(self.values.all())

    def __repr__(self) -> str:
        return f"<mask of shape {self.values.shape}>"


def truth_of(mask: Any) -> Array:
    if isinstance(mask, Mask):
        return mask.values
    if not isinstance(mask, (int, np.integer, np.bool_)):
        refuse(
            "kernel-exception",
            f"a mask compares loop indices, nl.arange or nl.mgrid, but this is {mask!r}",
            "to choose by the values in a tile, use nl.where",
        )
    # Loop indices are plain integers here, so ~(i < 3) is -1 or -2. Bit 0 holds the truth.
    return np.array(bool(mask & 1))


def common_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, dict.fromkeys(shapes)))
        refuse(
            "tile-shape",
            f"indices of shapes {listed} do not broadcast",
            "give each nl.arange an axis of its own: [:, None] and [None, :]",
        )


def _not_empty(indices: range) -> range:
    if not indices:
        refuse("tile-shape", f"there are no indices from {indices.start} to {indices.stop}")
    return indices


def _indices(*bounds: Any) -> range:
    return _not_empty(range(*(whole_number(each, "each bound of an index") for each in bounds)))


def arange(*bounds: int) -> Index:
    return Index.along(0, 1, _indices(*bounds))


class Grid(tuple[Index, ...]):
    """One index for each axis, all of the same shape."""

    p = property(operator.itemgetter(0))
    x = property(operator.itemgetter(1))
    y = property(operator.itemgetter(2))
    z = property(operator.itemgetter(3))


class _GridMaker:
    def __getitem__(self, key: Any) -> Grid | Index:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(part, slice) for part in parts):
            refuse("tile-shape", f"nl.mgrid takes slices, such as [0:128, 0:512], not {key!r}")
        spans = [_indices(part.start or 0, part.stop, part.step or 1) for part in parts]
        shape = tuple(map(len, spans))
        sparse = (Index.along(axis, len(shape), span) for axis, span in enumerate(spans))
        grid = Grid(Index(each.start, each.steps, shape) for each in sparse)
        return grid if isinstance(key, tuple) else grid[0]


mgrid = _GridMaker()
