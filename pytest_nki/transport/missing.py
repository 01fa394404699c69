"""Stands for a value that did not arrive, and says so if the kernel touches it."""

from typing import Any, NoReturn

from pytest_nki.core.errors import setup_error

_USES = """abs add and bool call contains enter eq exit float floordiv format ge getitem gt index
    instancecheck int invert iter le len lt mod mro_entries mul ne neg or pow radd rand rfloordiv
    rmod rmul ror rpow rsub rtruediv setitem str sub subclasscheck truediv""".split()  # noqa: SIM905


class Missing:
    def __init__(self, message: str) -> None:
        self.missing_because = message

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        __tracebackhide__ = True
        raise setup_error("bad-argument", self.missing_because)

    def __getattr__(self, name: str) -> Any:
        __tracebackhide__ = True
        if name.startswith("__"):  # Python and `inspect` probe for these
            raise AttributeError(name)
        self.refuse()

    def __repr__(self) -> str:
        return f"<missing: {self.missing_because}>"


for _use in _USES:
    setattr(Missing, f"__{_use}__", Missing.refuse)
