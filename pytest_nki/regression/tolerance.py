"""Default tolerances, and the element-wise test that applies them to arrays of any size."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_nki.core.dtypes import Array, DType, dtype_name, is_float
from pytest_nki.core.errors import setup_error

if TYPE_CHECKING:
    from pytest_nki.regression.scales import Scales

# Work is done in float64, on blocks small enough to stay in the processor's cache.
BLOCK_ELEMENTS = 16_000
_ROOM_FOR_ROUNDING = 1 - 1e-6

# No device computes in float64, so such an output was widened from float32 at best.
_DEFAULT_RTOL = {"float64": 1e-4, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1.6e-2}


def float_info(dtype: DType) -> Any:
    if issubclass(dtype.type, np.floating):
        return np.finfo(dtype)
    import ml_dtypes

    finfo: Any = ml_dtypes.finfo
    return finfo(dtype)


def mantissa_step(dtype: DType) -> float:
    """The gap between 1 and the next value, or 0 for an integer type."""
    return 2.0 ** -int(float_info(dtype).nmant) if is_float(dtype) else 0.0


def default_rtol(dtype: DType) -> float:
    return _DEFAULT_RTOL.get(dtype_name(dtype)) or mantissa_step(dtype)


def checked_tolerance(name: str, value: object) -> float | None:
    __tracebackhide__ = True
    if value is None:
        return None
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise setup_error("bad-argument", f"{name} must be a number, but it is {value!r:.60}")
    if not 0 <= float(value) < math.inf:
        raise setup_error("bad-argument", f"{name} must be finite and not negative, not {value}")
    return float(value)


def blocks(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into small views, in row-major order, whatever its strides."""
    if math.prod(shape) <= BLOCK_ELEMENTS:
        yield (...,)
        return
    axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= BLOCK_ELEMENTS)
    step = BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def widened(values: Array) -> Array:
    return values.astype(np.float64, order="C")


@dataclass(frozen=True)
class Spread:
    """The range and size of an array's finite values."""

    low: float
    high: float
    root_mean_square: float
    norm: float
    all_finite: bool

    @classmethod
    def of(cls, values: Array) -> "Spread":
        low, high, squares, finite = math.inf, -math.inf, 0.0, 0
        for block in blocks(values.shape):
            wide = widened(values[block]).reshape(-1)
            # Not np.dot, which wakes BLAS threads.
            block_squares = float(np.einsum("i,i", wide, wide))
            if not math.isfinite(block_squares):
                wide = wide[np.isfinite(wide)]
                block_squares = float(np.einsum("i,i", wide, wide))
            if wide.size:
                low, high = min(low, float(wide.min())), max(high, float(wide.max()))
                squares += block_squares
                finite += wide.size
        if not finite:
            return cls(0.0, 0.0, 0.0, 0.0, all_finite=values.size == 0)
        return cls(
            low, high, math.sqrt(squares / finite), math.sqrt(squares), finite == values.size
        )


def distance(actual: Array, expected: Array) -> Array:
    """``|actual - expected|`` in float64; 0 only for equal values, even among 64-bit integers."""
    gap = widened(actual)
    gap -= widened(expected)
    if _is_long(actual) or _is_long(expected):
        (actual_high, actual_low), (expected_high, expected_low) = _split(actual), _split(expected)
        exact = (actual_high - expected_high) + (actual_low - expected_low)
        gap = np.where(np.isfinite(gap), exact, gap)
    np.abs(gap, out=gap)
    return gap


def _is_long(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _split(values: Array) -> tuple[Array, Array]:
    """Two parts that float64 holds exactly, and that add up to the values."""
    if not _is_long(values):
        values = widened(values)
    low = np.fmod(values, values.dtype.type(2**32))
    return widened(values - low), widened(low)


@dataclass(frozen=True)
class Tolerance:
    """Callers silence NumPy's floating-point warnings, since NaN and infinity are data here."""

    rtol: float
    atol: float
    equal_nan: bool = False
    # Where the expected values are large, atol rises to this share of their scale.
    scales: "Scales | None" = None
    share: float = 0.0

    @classmethod
    def of(
        cls, dtype: DType, spread: Spread, rtol: float | None, atol: float | None, equal_nan: bool
    ) -> "Tolerance":
        """Fill in the defaults for an output of ``dtype``. The default atol is not yet scaled."""
        if rtol is None:
            rtol = default_rtol(dtype)
        if atol is None:
            # A kernel in a 16-bit type rounds its own tiles to it too, several times over.
            more = min(rtol, default_rtol(dtype)) if dtype.itemsize == 2 else 0.0
            return cls(rtol, rtol * min(spread.root_mean_square, 1.0), equal_nan, share=rtol + more)
        return cls(rtol, atol, equal_nan)

    def scaled_to(self, expected: Array) -> "Tolerance":
        """Scale atol to the expected values. It only allows more, so passing checks skip it."""
        if not self.share or not expected.size:
            return self
        from pytest_nki.regression.scales import Scales

        return replace(self, scales=Scales.of(np.atleast_1d(expected)))

    @property
    def uniform(self) -> "Tolerance":
        """With a typical atol for every element, for values that are not in their own places."""
        typical = self.share * self.scales.typical if self.scales else 0.0
        return Tolerance(self.rtol, max(self.atol, typical), self.equal_nan)

    def atol_at(self, index: Any) -> Array | float:
        if self.scales is None:
            return self.atol
        return np.maximum(self.atol, self.share * self.scales.at(index))

    def limit(self, expected: Array, index: Any = ...) -> Array:
        """The error allowed in ``expected``, which lies at ``index`` of the whole array."""
        allowed = widened(expected)
        np.abs(allowed, out=allowed)
        allowed *= self.rtol
        allowed += self.atol_at(index)
        return allowed

    def right(
        self, actual: Array, expected: Array, index: Any = ..., *, finite: bool = False
    ) -> Array:
        """Which elements of one block pass. ``finite`` promises that ``expected`` is."""
        passes: Array = distance(actual, expected) <= self.limit(expected, index)
        if finite:
            return passes
        wide_actual, wide_expected = widened(actual), widened(expected)
        # An infinite expected value makes the limit infinite too, which anything would meet.
        passes = np.where(np.isfinite(wide_expected), passes, wide_actual == wide_expected)
        if self.equal_nan:
            passes |= np.isnan(wide_actual) & np.isnan(wide_expected)
        return passes

    def is_within_atol(self, actual: Array, expected: Array) -> bool:
        """A short cut that most right blocks take, since it needs no copy in float64."""
        if actual.dtype.char not in "fd" or expected.dtype.char not in "fd" or not actual.size:
            return False
        gap = actual - expected
        return float(np.abs(gap, out=gap).max()) <= self.atol * _ROOM_FOR_ROUNDING

    def holds(self, actual: Array, expected: Array, *, finite: bool = False) -> bool:
        return all(
            self.is_within_atol(actual[block], expected[block])
            or self.right(actual[block], expected[block], block, finite=finite).all()
            for block in blocks(actual.shape)
        )
