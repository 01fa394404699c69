"""What a subscript does to a form, worked out one axis at a time.

A loop moves where a subscript starts, but seldom how much it takes, so only the latter is kept.
"""

from typing import Any


class Cut:
    """The first parts of a subscript, but for where they start. Too many raise IndexError."""

    __slots__ = (
        "_axes",
        "_has_ellipsis",
        "_skips",
        "by_count",
        "entire",
        "forms",
        "has_integer",
        "is_whole",
        "size",
        "stride",
    )

    def __init__(self, axes: tuple[tuple[int, int], ...]) -> None:
        self._axes = axes  # the size and stride of those that are left
        self.size, self.stride = axes[0] if axes else (0, 0)
        self.is_whole = True
        self.has_integer = self._has_ellipsis = False
        self.by_count: dict[int | None, Cut] = {}  # the results of `taking`
        self.entire: Cut | None = None  # that for the whole axis
        self._skips: dict[int, Cut] = {}
        self.forms: dict[int, Any] = {}  # of a subscript that ends here, by `offset // grain`

    def taking(self, count: int | None) -> "Cut":
        """The next cut after a slice of so many elements, or with None, after an integer."""
        if not self._axes:
            raise IndexError
        following = self._without(1)
        following.is_whole &= count == self.size
        following.has_integer |= count is None
        self.by_count[count] = following
        self.entire = self.by_count.get(self.size)
        return following

    def skipping(self, axes: int) -> "Cut":
        """The next cut after a ``...`` that stands for so many axes."""
        if axes not in self._skips:
            if axes < 0 or self._has_ellipsis:
                raise IndexError
            following = self._without(axes)
            following._has_ellipsis = True
            self._skips[axes] = following
        return self._skips[axes]

    def _without(self, axes: int) -> "Cut":
        following = Cut(self._axes[axes:])
        following.is_whole, following.has_integer = self.is_whole, self.has_integer
        following._has_ellipsis = self._has_ellipsis
        return following
