"""What the workers that import AWS's ``nki`` have in common."""

import functools
import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pytest_nki.backends.workers.named_files import anchored
from pytest_nki.core.directives import JIT, LEGACY_FLAGS, STATE, Directive, decorate
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel

Call = tuple[Kernel, tuple[Any, ...], dict[str, Any]]

_SET_BY_THE_LAUNCH = ("mode", "platform_target")


def without_partials(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """The SDK reads a kernel's source, so it needs the function itself."""
    function = kernel.function
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    return replace(kernel, function=function), args, kwargs


def facts_of(kernel: Kernel) -> dict[str, Any]:
    """What a worker must know of a kernel before it unpacks it, or if that fails."""
    code = getattr(without_partials(kernel, (), {})[0].function, "__code__", None)
    return {"legacy": kernel.legacy, "kernel_file": code and code.co_filename}


def import_api(*, legacy: bool) -> Any:
    if not legacy:
        return importlib.import_module("nki")
    try:
        return importlib.import_module("neuronxcc.nki")
    except ImportError as error:
        raise setup_error(
            "backend-unavailable",
            "the kernel is written for neuronxcc.nki, which the installed SDK does not have "
            f"({error}); SDK 2.34 removed it",
            "point --nki-compiler-python at an SDK up to 2.33, or use --nki-backend=emulator",
        ) from None


def restore_variables(wanted: Mapping[str, str]) -> None:
    """Undo what a kernel's module set as it loaded: the run's settings win."""
    for name in ("NKI_SIMULATOR", "NEURON_CC_FLAGS"):
        os.environ.pop(name, None)
    os.environ.update(wanted)


def neuron_variables() -> dict[str, str]:
    return {key: text for key, text in os.environ.items() if key.startswith(("NEURON_", "NKI_"))}


def as_the_user_made_it(kernel: Kernel, jit: Callable[..., Any]) -> Any:
    """The SDK's kernel, but for the options that choose a device or a way to run."""
    directives = [
        each._replace(kwargs={k: v for k, v in each.kwargs.items() if k not in _SET_BY_THE_LAUNCH})
        if each.name == JIT
        else each
        for each in kernel.directives
    ]
    return decorate(kernel.function, directives, jit)


def with_legacy_flags(kernel: Kernel, flags: str, **files: str) -> Kernel:
    """One ``jit`` with all the options given, since ``baremetal`` cannot decorate itself."""
    options: dict[str, Any] = {}
    others = []
    for each in kernel.directives:
        if each.name == JIT:
            options |= each.kwargs
        elif each.name == STATE and LEGACY_FLAGS in each.kwargs:
            state = dict(each.kwargs)
            options[LEGACY_FLAGS] = state.pop(LEGACY_FLAGS)
            others.append(each._replace(kwargs=state))
        else:
            others.append(each)
    own = anchored({LEGACY_FLAGS: options.pop(LEGACY_FLAGS, None) or ""})[LEGACY_FLAGS]
    if joined := f"{own} {flags}".strip():
        options[LEGACY_FLAGS] = joined
    names = [each.name for each in kernel.directives]
    place = names.index(JIT) if JIT in names else 0
    others.insert(place, Directive(JIT, (), options | files))
    return replace(kernel, directives=tuple(others))


def on_grid(decorated: Any, kernel: Kernel, lnc: int) -> Callable[..., Any]:
    """Apply the brackets of ``kernel[...]`` to what the SDK's decorator returned."""
    if not kernel.legacy:
        subscript: Any = lnc if lnc > 1 else None
    else:
        language = importlib.import_module("neuronxcc.nki.language")
        axes = kernel.grid or ((("nc", lnc),) if lnc > 1 else ())
        subscript = tuple(_axis(language, axis) for axis in axes) or None
    callable_kernel: Callable[..., Any] = decorated if subscript is None else decorated[subscript]
    return callable_kernel


def _axis(language: Any, axis: Any) -> Any:
    if isinstance(axis, tuple | list) and axis[0] in ("nc", "spmd_dim"):
        return getattr(language, axis[0])(*(_axis(language, part) for part in axis[1:]))
    return axis
