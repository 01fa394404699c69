"""The tensors of a legacy kernel: ``NkiTensor`` with operators and with index arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_nki.emulator.api.legacy.assignment import assign, update
from pytest_nki.emulator.api.legacy.broadcasting import stretched
from pytest_nki.emulator.api.legacy.indices import Index, Mask
from pytest_nki.emulator.api.legacy.language import elementwise, reductions, transfers
from pytest_nki.emulator.api.legacy.products import MaskedOperand
from pytest_nki.emulator.api.legacy.subscripts import subscript
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.api.views import reshaping
from pytest_nki.emulator.dtypes import bool_, float32
from pytest_nki.emulator.rules.values import checked_shape
from pytest_nki.emulator.state.findings import not_emulated, refuse

_NUMPY_NAMES = {"absolute": "abs", "remainder": "mod", "true_divide": "divide"}
_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}


def language(name: str) -> Any:
    """A function of ``neuronxcc.nki.language`` that an operator or a NumPy function stands for."""
    module = elementwise if name in elementwise.__all__ else reductions
    if name not in module.__all__:
        not_emulated(f"numpy.{name} on a tile", "use the functions of neuronxcc.nki.language")
    return getattr(module, name)


def _operator(name: str) -> Callable[..., Any]:
    def apply(self: "Tile", *other: Any) -> Any:
        if other and (other[0] is None or isinstance(other[0], (Index, str))):
            return NotImplemented
        return language(name)(self, *other)

    return apply


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    """For ``tile + x``, ``x + tile`` and ``tile += x``."""

    def reflected(self: "Tile", other: Any) -> Any:
        return language(name)(other, self)

    def in_place(self: "Tile", other: Any) -> "Tile":
        update(self, language(name), other)
        return self

    return _operator(name), reflected, in_place


class Tile(NkiTensor):
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        __tracebackhide__ = True
        if key is ...:
            return self
        if isinstance(key, (Mask, bool, np.bool_)):
            return MaskedOperand(self, key)
        return subscript(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        assign(self[key], value)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __matmul__ = _operator("matmul")
    __neg__ = _operator("negative")
    __abs__ = _operator("abs")
    __hash__ = object.__hash__

    def __floordiv__(self, other: Any) -> Any:
        dtype = self.dtype if isinstance(other, int) else None
        return language("floor")(language("divide")(self, other, dtype=float32), dtype=dtype)

    def __invert__(self) -> Any:
        return language("logical_not" if self.dtype is bool_ else "invert")(self)

    def __bool__(self) -> bool:
        """Kernels ask this of optional arguments. A tile's truth would depend on its values."""
        if self.on_chip and self.dtype is bool_ and self.size == 1:
            refuse(  # Source: err_dynamic_control_flow_not_supported.
                "kernel-exception",
                "control flow cannot depend on the values in a tile",
                "choose with nl.where",
            )
        return True

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in _REDUCTIONS:
            return language(_REDUCTIONS[ufunc])(*inputs, **{"axis": 0} | options)
        if method != "__call__" or "out" in options:
            not_emulated(f"numpy.{ufunc.__name__} on a tile, except as a plain call")
        return language(_NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__))(*inputs, **options)

    def astype(self, dtype: Any) -> Any:
        return language("copy")(self, dtype=dtype)

    def assert_shape(self, shape: Any) -> "Tile":
        if checked_shape(shape) != self.shape:
            refuse("tile-shape", f"{self!r} does not have the expected shape {tuple(shape)}")
        return self

    def broadcast_to(self, shape: Any) -> NkiTensor:
        return stretched(self, checked_shape(shape))

    def expand_dims(self, axis: Any) -> NkiTensor:
        return transfers.expand_dims(self, axis)

    def reshape(self, shape: Any, *more: int) -> Any:
        return reshaping.reshape(self, (shape, *more) if more else shape)
