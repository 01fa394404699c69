"""What exists only at run time, other than the contents of tensors."""

from pytest_nki.emulator.state.sites import Site


class RunTimeValue:
    """A plan knows its type alone, and leaves the rest to its steps."""


class Register(RunTimeValue):
    is_wide = False  # a scalar of 64 bits

    def __init__(self, state: int | float | None = None, frozen: bool = False) -> None:
        self.value: int | float = state or 0
        self.frozen = frozen  # a loop's own counter
        self.undefined = 0  # see sanitizers.definedness
        self.last_write: Site | None = None

    def __repr__(self) -> str:
        return f"<register {self.value}>"
