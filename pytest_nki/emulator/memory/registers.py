"""``VirtualRegister``: a scalar whose value exists only at run time."""

from numbers import Number
from typing import NoReturn

from pytest_nki.emulator.checks.definedness import check_decides
from pytest_nki.emulator.checks.loop_passes import LoopPasses
from pytest_nki.emulator.state import Site, current_core


class VirtualRegister:
    def __init__(self, state: int | float | None = None, frozen: bool = False) -> None:
        self.value: int | float = state or 0
        self.frozen = frozen  # a loop's own counter
        self.undefined = 0  # see checks.definedness
        self.last_write: Site | None = None
        self.loop: LoopPasses | None = None  # the `while` on it that is under way

    def decide(self, what: str) -> int:
        """The value, for something that must not rest on garbage."""
        if self.undefined:
            check_decides(current_core(), self.undefined, what)
        return int(self.value)

    def __bool__(self) -> bool:
        # The loops are built on this class, so they cannot be imported before it.
        from pytest_nki.emulator.runtime.loops import keeps_looping

        return keeps_looping(self)

    def __eq__(self, other: object) -> bool:
        # Source: the guide NKI Dynamic Loops, which rules out `if i == 0:`.
        if isinstance(other, Number):
            self.__index__()
        return self is other

    __hash__ = object.__hash__

    def __index__(self) -> NoReturn:
        raise TypeError(
            "a register has no value at compile time; loop on it with nl.fori_loop or "
            "nl.dynamic_range, and index with it through .ap(scalar_offset=...)"
        )

    def __repr__(self) -> str:
        return f"<register {self.value}>"
