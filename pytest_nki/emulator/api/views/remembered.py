"""A loop takes the same views again and again, so a form remembers what a method made of it."""

import marshal
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from pytest_nki.emulator.memory.view import View

_Method = TypeVar("_Method", bound=Callable[..., Any])
_WITHOUT_REFERENCES = 2  # Later formats depend on which equal objects are the same object.


def spelling_of(arguments: Any) -> bytes | None:
    """A key that tells 8 from 8.0 at any depth, in a fraction of the time of a walk in Python."""
    try:
        return marshal.dumps(arguments, _WITHOUT_REFERENCES)
    except ValueError:
        return None


def spells(spelling: bytes | None, arguments: Any) -> bool:
    """Whether it may be remembered. A NumPy number is spelled without its type."""
    return spelling is not None and repr(marshal.loads(spelling)) == repr(arguments)


def remembered(method: _Method) -> _Method:
    """For a method that keeps the offset, and that raises whenever it breaks a rule."""

    name = method.__name__

    @wraps(method)
    def recall(self: View, *args: Any, **kwargs: Any) -> View:
        arguments = (name, args, kwargs) if kwargs else (name, args)
        spelling = spelling_of(arguments)
        form = self.form.derived.get(spelling)
        if form is not None and self.array is not None:
            return self if form is self.form else self.in_form(form, self.offset)
        view: View = method(self, *args, **kwargs)
        if view.array is not None and spells(spelling, arguments):
            self.form.derived[spelling] = view.form
        return view

    return cast(_Method, recall)
