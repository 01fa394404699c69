"""``nki.jit`` and ``nki.simulate``."""

import copy
import functools
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from pytest_nki.core import torch_compile
from pytest_nki.core.directives import JIT, SCHEDULE
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.core.kernel_tokens import token_for
from pytest_nki.core.launcher import current_launcher, noted
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import core_if_running

__all__ = ["execute", "jit", "simulate"]

_Self = TypeVar("_Self", bound="JitKernel")


class JitKernel:
    """A decorated kernel. Inside another kernel it is a plain function; outside, it launches."""

    on_cpu = False

    def __init__(self, kernel: Kernel) -> None:
        functools.update_wrapper(self, kernel.function, updated=())
        self.__nki_kernel__ = kernel
        self.func = kernel.function
        self._token = token_for(self)

    @property
    def lnc(self) -> int:
        return self.__nki_kernel__.lnc or 1

    def with_kernel(self: _Self, kernel: Kernel) -> _Self:
        twin = copy.copy(self)
        JitKernel.__init__(twin, kernel)
        return twin

    def __getitem__(self, subscript: Any) -> Any:
        __tracebackhide__ = True
        if torch_compile.is_tracing():
            return torch_compile.as_one_node(self._token, subscript)
        return self._subscripted(subscript)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if torch_compile.is_tracing():
            return torch_compile.as_one_node(self._token)(*args, **kwargs)
        if (core := core_if_running()) is None:
            return launch_directly(self.__nki_kernel__, args, kwargs, on_cpu=self.on_cpu)
        self._check_nested_call(core.run.launch.kernel)
        return self.func(*args, **kwargs)

    def _check_nested_call(self, outer: Kernel | None) -> None:
        __tracebackhide__ = True
        if self.__nki_kernel__.directives and outer:
            _check_nested_config(self.__nki_kernel__, outer)

    def _subscripted(self, lnc: Any) -> "JitKernel":
        __tracebackhide__ = True
        cores = lnc[0] if isinstance(lnc, (tuple, list)) and len(lnc) == 1 else lnc
        if isinstance(cores, bool) or cores not in (1, 2):
            name = self.__nki_kernel__.name
            raise noted(
                setup_error(
                    "bad-argument",
                    f"{name}[{lnc!r}] is not a launch: the brackets take the LNC, which is 1 or 2",
                )
            )
        return type(self)(replace(self.__nki_kernel__, lnc=int(cores)))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def with_schedule(self, *schedule: object, **named: object) -> "JitKernel":
        """The emulator keeps program order, so a schedule matters only to the compiler."""
        return self.with_kernel(self.__nki_kernel__.directed(SCHEDULE, *schedule, **named))

    def __repr__(self) -> str:
        return f"<NKI kernel {self.__nki_kernel__.name}>"


def jit(fn: Any = None, **options: Any) -> Any:
    """The options (``mode``, ``platform_target``, ``debug_kernel``, ...) concern the compiler."""
    __tracebackhide__ = True
    function = options.pop("func", None) if fn is None else fn
    if function is None:
        return functools.partial(jit, **options)
    return JitKernel(replace(resolve_kernel(function), legacy=False).directed(JIT, **options))


def execute(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return launch_directly(resolve_kernel(kernel), args, kwargs)


def simulate(kernel: Any) -> Callable[..., Any]:
    resolved = resolve_kernel(kernel)

    def simulated(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return launch_directly(resolved, args, kwargs, on_cpu=True)

    return simulated


def _check_nested_config(inner: Kernel, outer: Kernel) -> None:
    """Source: ``nki.compiler.SpecializationConfig``."""
    own, wanted = (_jit_option(each, "compile_config") for each in (outer, inner))
    if own is not None and wanted is not None and own != wanted:
        specialization = _jit_option(outer, "specialization_config")
        report(
            "unsupported-on-device",
            f"{inner.name} has {wanted!r}, but is inlined into {outer.name}, which has {own!r}",
            "give both one configuration, or set allow_nested_config_override on the outer kernel",
            severity="warning"
            if getattr(specialization, "allow_nested_config_override", False)
            else "error",
        )


def _jit_option(kernel: Kernel, name: str) -> Any:
    given = (each.kwargs.get(name) for each in kernel.directives if each.name == JIT)
    return next(filter(None, given), None)


def launch_directly(
    kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_cpu: bool = False
) -> Any:
    __tracebackhide__ = True
    launcher = current_launcher()
    if launcher is None:
        raise setup_error(
            "backend-unavailable",
            f"{kernel.name} was called where pytest-nki is not running kernels",
            "call it under `pytest --nki-device=trn2` or `pytest-nki run SCRIPT`",
        )
    return launcher.call(kernel, args, kwargs, on_cpu=on_cpu)
