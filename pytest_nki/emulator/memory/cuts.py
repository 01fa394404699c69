"""What a subscript does to a form, worked out one axis at a time.

Loops repeat the bounds of each axis far more often than a whole subscript, so each is kept apart.
"""

from operator import index
from typing import Any, Literal

_MOST_REMEMBERED = 2**16

_Kind = Literal["colon", "slice", "integer", "ellipsis"]

_remembering: list["Cut"] = []  # once for each entry of its `known`


class Cut:
    """The first parts of a subscript, but for where they start."""

    __slots__ = ("_axes", "_following", "forms", "has_integer", "is_all_colons", "known")

    def __init__(self, axes: tuple[tuple[int, int], ...]) -> None:
        self._axes = axes  # the size and stride of those that are left
        self._following: dict[tuple[_Kind, int], Cut] = {}
        self.has_integer = False
        self.is_all_colons = True
        # The results of `narrowed`, by the integer or by the slice's start, stop and step.
        self.known: dict[Any, tuple[Cut, int]] = {}
        self.forms: dict[int, Any] = {}  # of a subscript that ends here, by `offset // grain`

    def narrowed(self, part: int | slice) -> tuple["Cut", int]:
        """The next cut, and how far the view moves.

        Raises IndexError or TypeError unless the part plainly lies inside, and so breaks no rule.
        """
        size, stride = self._axes[0]
        kind: _Kind
        key: Any = part
        if isinstance(part, int):
            kind, start, stop, step = "integer", part, part + 1, None
        else:
            key = start, stop, step = part.start, part.stop, part.step
            kind = "colon" if start is stop is step is None else "slice"
            start = 0 if start is None else index(start)
            stop = size if stop is None else index(stop)
        if not (0 <= start < stop <= size and (step is None or index(step) == 1)):
            raise IndexError
        if len(_remembering) >= _MOST_REMEMBERED:
            while _remembering:
                _remembering.pop().known.clear()
        _remembering.append(self)
        self.known[key] = found = self._after(kind, stop - start), start * stride
        return found

    def skipping(self, axes: int) -> "Cut":
        """The next cut after a ``...`` that stands for so many axes."""
        if axes < 0:
            raise IndexError
        return self._after("ellipsis", axes)

    def _after(self, kind: _Kind, count: int) -> "Cut":
        following = self._following.get((kind, count))
        if following is None:
            left = self._axes[count if kind == "ellipsis" else 1 :]
            following = self._following[kind, count] = Cut(left)
            following.has_integer = self.has_integer or kind == "integer"
            following.is_all_colons = self.is_all_colons and kind == "colon"
        return following
