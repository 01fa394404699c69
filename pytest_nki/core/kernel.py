"""What we know of a kernel, whichever ``jit`` decorated it."""

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_nki.core import sdk_jit
from pytest_nki.core.directives import JIT, STATE, Directive
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel_api import uses_legacy_api


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    lnc: int | None = None  # from kernel[2]
    legacy: bool = False  # written for neuronxcc.nki
    grid: tuple[Any, ...] = ()  # a legacy SPMD grid, as plain data
    directives: tuple[Directive, ...] = field(default=(), hash=False)
    ranks: int = 0  # if set, it is launched on that many: see `ranks.py`

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def directed(self, name: str, /, *args: Any, **kwargs: Any) -> "Kernel":
        if name == JIT and not kwargs and not self.directives:
            return self  # which `decorate` takes for granted
        return replace(self, directives=(*self.directives, Directive(name, args, kwargs)))


def resolve_kernel(candidate: Any) -> Kernel:
    """Look through the ``jit`` that we provide, or the SDK's, to the user's function."""
    if isinstance(candidate, Kernel):
        return candidate
    # A bound method shows the attributes of its function, which would lose the instance.
    if inspect.ismethod(candidate) and not inspect.isfunction(candidate.__func__):
        inner = resolve_kernel(candidate.__func__)
        return replace(inner, function=types.MethodType(inner.function, candidate.__self__))
    provided = getattr(candidate, "__dict__", {}).get("__nki_kernel__")
    # functools.wraps copies the attribute onto wrappers, which must run themselves.
    if isinstance(provided, Kernel) and not inspect.isfunction(candidate):
        return provided
    if shown := _unless_runnable(candidate):
        raise setup_error(
            "bad-argument",
            f"the kernel must be a function, but it is {shown}",
            "pass the kernel and then its arguments: nki_run(kernel, a, b)",
        )
    if sdk_package := sdk_jit.maker_of(candidate):
        return _from_sdk(candidate, legacy=sdk_package == "neuronxcc")
    if isinstance(candidate, functools.partial):
        inner = resolve_kernel(candidate.func)
        bound = functools.partial(inner.function, *candidate.args, **candidate.keywords)
        functools.update_wrapper(bound, inner.function, assigned=("__name__",), updated=())
        del bound.__wrapped__  # type: ignore[attr-defined]
        return replace(inner, function=bound)
    return Kernel(candidate, legacy=uses_legacy_api(candidate))


def _unless_runnable(candidate: Any) -> str:
    """What the candidate is, if calling it cannot run a kernel's body."""
    if isinstance(candidate, str):
        return repr(candidate)
    if inspect.isgeneratorfunction(candidate):
        return "a generator"
    if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
        return "a coroutine"
    if inspect.isbuiltin(candidate):
        return "a built-in"
    if inspect.isclass(candidate):
        return "a class"
    return "" if callable(candidate) else f"a {type(candidate).__name__}"


def _from_sdk(jitted: object, *, legacy: bool) -> Kernel:
    function = sdk_jit.function_in(jitted)
    if function is None:
        raise setup_error(
            "bad-argument",
            f"cannot find the Python function inside this {type(jitted).__name__}",
            "pass the undecorated function, and set the LNC with nki_options(lnc=...)",
        )
    if legacy:
        kernel = Kernel(function, legacy=True, grid=tuple(getattr(jitted, "grid", None) or ()))
    else:
        kernel = Kernel(function, lnc=sdk_jit.chosen_lnc(jitted, function))
    state = sdk_jit.own_state(jitted, function, legacy=legacy)
    return kernel.directed(STATE, **state) if state else kernel
