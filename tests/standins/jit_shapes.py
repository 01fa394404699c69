"""Ways in which an SDK's ``jit`` could hold a function and its LNC. Loaded under the name nki."""

import dataclasses
import functools


class Wrapping:
    def __init__(self, function, lnc=1):
        functools.update_wrapper(self, function)
        self._version, self._lnc = 2, lnc

    def __call__(self, *args):
        raise AssertionError("the SDK's own call takes every core")

    def __getitem__(self, lnc):
        return Wrapping(self.__wrapped__, lnc)


@dataclasses.dataclass(slots=True)
class Slotted:
    _state: dict

    __call__ = Wrapping.__call__

    def __getitem__(self, lnc):
        return Slotted(self._state | {"grid": (lnc,)})


class Currying(Slotted):
    def launch(self, lnc, *args):
        return self(*args)

    def __getitem__(self, lnc):
        return functools.partial(self.launch, lnc)


class Closing(Slotted):
    def __getitem__(self, lnc):
        return lambda *args: self(lnc, *args)


def plain(function):
    @functools.wraps(function)
    def jitted(*args):
        return Wrapping(function)(*args)

    return jitted


def other_decorator(function):
    return functools.wraps(function)(lambda *args: function(*args))


SHAPES = {
    "wrapping": Wrapping,
    "slotted": lambda function: Slotted({"body": function, "hook": plain}),
    "currying": lambda function: Currying({"body": function}),
    "closing": lambda function: Closing({"body": function}),
    "plain": plain,
}
