"""A call of a kernel in a framework's graph: traced once, and launched whenever the graph runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor, is_packed
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import ALIAS_SUFFIX, LaunchResult, Mode, TensorSpec
from pytest_nki.core.launcher import Launcher, current_launcher
from pytest_nki.core.nesting import map_leaves, named_leaves


class _Caller(Launcher, Protocol):
    """A launcher that can also compile a kernel without running it."""

    def launch(
        self,
        kernel: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        mode: Mode = "run",
        **changes: Any,
    ) -> LaunchResult: ...


@dataclass(frozen=True, slots=True)
class _Operand:
    index: int


class Node:
    """Keeps none of the framework's tensors, since they must not outlive their trace."""

    def __init__(self, caller: _Caller, kernel: Kernel, on_cpu: bool) -> None:
        self.kernel = kernel
        self.outputs: list[TensorSpec] = []
        self.written: list[int] = []  # the operands that the kernel writes and returns
        self._caller, self._on_cpu = caller, on_cpu
        self._arguments: Any = None
        self._slots: list[bool] | None = None

    def trace(self, arguments: Any, spec_of: Callable[[Any], TensorSpec | None]) -> list[Any]:
        """Find the outputs. Returns the operands: the arguments for which there is a spec."""
        __tracebackhide__ = True
        operands: list[Any] = []
        zeros: list[Array] = []

        def take_out(leaf: Any) -> Any:
            if (spec := spec_of(leaf)) is None:
                return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            operands.append(leaf)
            zeros.append(np.zeros(spec.shape, spec.dtype))
            return _Operand(len(operands) - 1)

        self._arguments = map_leaves(arguments, take_out, copy_all=True)
        emulator = replace(self._caller.device, backend="emulator")
        traced = self._caller.launch(self.kernel, *self._with(zeros), "compile", device=emulator)
        self.outputs, self._slots = list(traced.output_specs.values()), traced.returned_slots
        self._check_outputs()
        leaves = (leaf for _, leaf in named_leaves(self._with(zeros)))
        arrays = (id(leaf) for leaf in leaves if isinstance(leaf, np.ndarray))
        names = dict(zip(arrays, traced.input_specs, strict=True))
        self.written = [n for n, x in enumerate(zeros) if names[id(x)].endswith(ALIAS_SUFFIX)]
        return operands

    def launch(self, operands: Sequence[Array]) -> list[Array]:
        __tracebackhide__ = True
        # A framework keeps what it compiled, so this may run in a later test, for another device.
        launcher = current_launcher() or self._caller
        outputs = launcher.call(self.kernel, *self._with(operands), on_cpu=self._on_cpu)
        return [leaf for _, leaf in named_leaves(outputs) if isinstance(leaf, np.ndarray)]

    def as_returned(self, outputs: Sequence[Any]) -> Any:
        remaining = iter(outputs)
        if self._slots is None:
            return next(remaining, None)
        return tuple(next(remaining) if is_tensor else None for is_tensor in self._slots)

    def _with(self, operands: Sequence[Array]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = map_leaves(
            self._arguments, lambda leaf: operands[leaf.index] if type(leaf) is _Operand else leaf
        )
        return args, kwargs

    def _check_outputs(self) -> None:
        count = len(self.outputs)
        if count > 1 if self._slots is None else count != sum(self._slots):
            raise setup_error(
                "bad-argument",
                f"{self.kernel.name} is being traced into a graph, "
                "so it must return a tensor or a flat tuple of different tensors",
            )
        for spec in self.outputs:
            if is_packed(spec.dtype):
                raise setup_error(
                    "bad-argument",
                    f"{self.kernel.name} returns {describe_tensor(spec.shape, spec.dtype)}, "
                    "and a framework's graph has no such dtype",
                    "return a view of it as unsigned integers",
                )
