"""What a subscript does to a form, worked out one axis at a time.

Loops repeat the bounds of each axis far more often than a whole subscript, so each is kept apart.
"""

from operator import index
from typing import Any

_MOST_REMEMBERED = 2**16

# A slice's start and stop, and their types, since 8.0 == 8.
Bounds = tuple[Any, Any, type, type]

_remembering: list["Cut"] = []  # once for each entry of its `known`


class Cut:
    """The first parts of a subscript, but for where they start."""

    __slots__ = ("_axes", "_following", "forms", "has_integer", "known", "past_axis")

    def __init__(self, axes: tuple[tuple[int, int], ...], has_integer: bool = False) -> None:
        self._axes = axes  # the size and stride of those that are left
        # By a slice's count. An integer has None, and `...` the negated number of its axes.
        self._following: dict[int | None, Cut] = {}
        self.has_integer = has_integer
        self.known: dict[int | Bounds, tuple[Cut, int]] = {}  # the results of `narrowed`
        self.past_axis: Cut | None = None  # the result of `whole`
        self.forms: dict[int, Any] = {}  # of a subscript that ends here, by `offset // grain`

    def whole(self) -> "Cut":
        """The next cut after ``:``."""
        self.past_axis = following = self._after(self._axes[0][0])
        return following

    def narrowed(self, part: int | Bounds) -> tuple["Cut", int]:
        """The next cut, and how far the view moves.

        Raises IndexError or TypeError unless the part plainly lies inside, and so breaks no rule.
        """
        size, stride = self._axes[0]
        if isinstance(part, int):
            start, stop, count = part, part + 1, None
        else:
            start = 0 if part[0] is None else index(part[0])
            stop = size if part[1] is None else index(part[1])
            count = stop - start
        if not 0 <= start < stop <= size:
            raise IndexError
        if len(_remembering) >= _MOST_REMEMBERED:
            while _remembering:
                _remembering.pop().known.clear()
        _remembering.append(self)
        self.known[part] = found = self._after(count), start * stride
        return found

    def skipping(self, axes: int) -> "Cut":
        """The next cut after a ``...`` that stands for so many axes."""
        if axes < 0:
            raise IndexError
        return self._after(-axes, axes)

    def _after(self, count: int | None, axes: int = 1) -> "Cut":
        if count not in self._following:
            self._following[count] = Cut(self._axes[axes:], self.has_integer or count is None)
        return self._following[count]
