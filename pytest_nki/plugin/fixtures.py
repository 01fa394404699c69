"""The fixtures. Each imports its machinery only when a test asks for it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_nki.plugin import keys

if TYPE_CHECKING:
    from pytest_nki.backends.compiled_kernel import CompiledKernel
    from pytest_nki.backends.trace import Trace
    from pytest_nki.core.device import Device
    from pytest_nki.plugin.item_state import ItemState


class Fixtures:
    """Holds the config, since asking pytest for ``request`` costs as much as a small launch."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def _state(self) -> "ItemState":
        from pytest_nki.plugin.states import state_of

        return state_of(self._config.stash[keys.CURRENT_ITEM])

    @pytest.fixture
    def nki_run(self) -> Callable[..., Any]:
        """nki_run(kernel, *args, **kwargs) returns what calling the kernel returns."""
        state = self._state()

        def nki_run(kernel: object, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return state.caller.launch(kernel, args, kwargs).outputs

        return nki_run

    @pytest.fixture
    def nki_run_ranks(self) -> Callable[..., list[Any]]:
        """nki_run_ranks(kernel, per_rank, **shared) returns a list of each rank's result."""
        from pytest_nki.core.kernel import resolve_kernel
        from pytest_nki.core.ranks import on_ranks
        from pytest_nki.plugin.ranks import calls_of

        state = self._state()

        def nki_run_ranks(kernel: object, per_rank: Any, /, **shared: Any) -> list[Any]:
            __tracebackhide__ = True
            ranked, keywords = on_ranks(resolve_kernel(kernel), calls_of(per_rank, shared))
            return list(state.caller.launch(ranked, (), keywords).outputs)

        return nki_run_ranks

    @pytest.fixture
    def nki_trace(self) -> "Callable[..., Trace]":
        """nki_trace(kernel, *args, **kwargs) returns a Trace of one launch on the emulator."""
        from pytest_nki.backends.trace import trace_of

        state = self._state()

        def nki_trace(kernel: object, /, *args: Any, **kwargs: Any) -> "Trace":
            __tracebackhide__ = True
            return trace_of(state.caller, kernel, args, kwargs)

        return nki_trace

    @pytest.fixture
    def nki_compile(self) -> "Callable[..., CompiledKernel]":
        """nki_compile(kernel, *args, **kwargs) returns a CompiledKernel, without running it."""
        from pytest_nki.backends.compiled_kernel import from_source
        from pytest_nki.core.kernel import resolve_kernel

        state = self._state()

        def nki_compile(kernel: object, /, *args: Any, **kwargs: Any) -> "CompiledKernel":
            __tracebackhide__ = True
            result = state.caller.launch(kernel, args, kwargs, mode="compile")
            return from_source(
                state.caller, resolve_kernel(kernel), (args, kwargs), result, state.log.last_folder
            )

        return nki_compile

    @pytest.fixture
    def nki_load(self) -> "Callable[[str | Path], CompiledKernel]":
        """nki_load(path) returns a CompiledKernel for an existing NEFF. Skips off hardware."""
        from pytest_nki.backends.compiled_kernel import from_neff

        state = self._state()

        def nki_load(path: str | Path) -> "CompiledKernel":
            __tracebackhide__ = True
            if state.device.backend != "neuron" or state.settings.compile_only:
                pytest.skip(f"a NEFF runs only on a device, not on the {state.device.backend}")
            return from_neff(state.caller, Path(os.path.abspath(path)))

        return nki_load

    @pytest.fixture
    def nki_device(self) -> "Device":
        """The test's device: name, generation, backend, max_lnc, sbuf_bytes and psum_bytes."""
        return self._state().device

    @pytest.fixture
    def nki_golden(self, request: pytest.FixtureRequest) -> Callable[..., Any]:
        """nki_golden(value, name=None, rtol=None, atol=None) compares with the stored output."""
        from pytest_nki.plugin.goldens import golden_fixture

        return golden_fixture(request)

    @pytest.fixture
    def nki_benchmark(self, request: pytest.FixtureRequest) -> Callable[..., Any]:
        """nki_benchmark(kernel, *args, **kwargs) measures, and compares with the baseline."""
        from pytest_nki.plugin.baselines import benchmark_fixture

        return benchmark_fixture(request)
