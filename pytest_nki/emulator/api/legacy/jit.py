"""``jit`` and the other ways to launch a legacy kernel."""

import functools
from dataclasses import replace
from typing import Any, NoReturn

from pytest_nki.core.directives import JIT
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.emulator.api.jit import JitKernel
from pytest_nki.emulator.api.legacy.grid import cores_of, plain_axis
from pytest_nki.emulator.api.legacy.results import legacy_core
from pytest_nki.emulator.api.legacy.tile import Tile as tensor
from pytest_nki.emulator.state.findings import refuse

__all__ = ["baremetal", "benchmark", "jit", "profile", "simulate_kernel", "tensor", "trace"]

# These say how to launch and where to put files, which is for the test to decide.
_LAUNCH_OPTIONS = frozenset(
    """artifacts_dir iters overwrite profile_nth save_neff_name save_trace_name warmup
    working_directory""".split()  # noqa: SIM905
)


class LegacyKernel(JitKernel):
    def _subscripted(self, grid: Any) -> "LegacyKernel":
        __tracebackhide__ = True
        axes = tuple(map(plain_axis, grid if isinstance(grid, (tuple, list)) else [grid]))
        return self.with_kernel(replace(self.__nki_kernel__, grid=axes, lnc=cores_of(axes)))

    def _check_nested_call(self, outer: Kernel | None) -> None:
        __tracebackhide__ = True
        kernel = self.__nki_kernel__
        legacy_core()
        if kernel.grid:
            refuse(  # Source: err_nested_kernel_with_spmd_grid.
                "kernel-exception",
                f"{kernel.name} is launched with a grid inside another kernel",
                "call it without brackets",
            )


class _NoLatency:
    @property
    def nc_latency(self) -> NoReturn:
        __tracebackhide__ = True
        raise setup_error(
            "not-emulated",
            "nki.benchmark reports no latency here, since only a device can measure one",
            "use the nki_benchmark fixture: it counts instructions on the emulator, "
            "and times a device",
        )


class _BenchmarkedKernel(LegacyKernel):
    benchmark_result = _NoLatency()


def jit(func: Any = None, mode: str = "auto", **options: Any) -> Any:
    """The options are for the compiler. The test chooses the device."""
    __tracebackhide__ = True
    if func is None:
        return functools.partial(jit, mode=mode, **options)
    kind = _BenchmarkedKernel if mode == "benchmark" else LegacyKernel
    for_compiler = {name: each for name, each in options.items() if name not in _LAUNCH_OPTIONS}
    decorated = kind(replace(resolve_kernel(func), legacy=True).directed(JIT, **for_compiler))
    decorated.on_cpu = mode == "simulation"
    return decorated


def baremetal(kernel: Any = None, **options: Any) -> Any:
    return jit(kernel, **options)


def benchmark(kernel: Any = None, **options: Any) -> Any:
    return jit(kernel, mode="benchmark", **options)


def profile(func: Any = None, **options: Any) -> Any:
    return jit(func, **options)


def trace(func: Any = None, **options: Any) -> Any:
    return jit(func, **options)


def simulate_kernel(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return jit(kernel, mode="simulation")(*args, **kwargs)
