"""Values that an engine cannot compute with: ``integer-precision``, and an activation's range."""

import math
from collections.abc import Callable

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.activations import VALID_MAGNITUDES
from pytest_nki.emulator.arithmetic.casts import LARGEST_EXACT_INTEGER, inexact_in_float32
from pytest_nki.emulator.arithmetic.operators import Operator
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import warn
from pytest_nki.emulator.state.run import current_core, current_instruction

_EXACT_INTEGERS = (
    "for exact results use tensor_tensor with every tile int32 or uint32 and in SBUF, "
    "or bitwise operators"
)
# Range reduction in float32 overshoots a bound slightly, where the fit is still good.
_RANGE_MARGIN = 1.001


def check_fit_float32(integers: Array, undefined: Undefined = None) -> None:
    inexact = inexact_in_float32(integers)
    if inexact is not None:
        lost = integers[inexact if undefined is None else inexact & (undefined == 0)]
        if lost.size:
            _warn_of_value(int(lost[0]), int(np.float32(lost[0])))


def may_have_rounded(results: Array) -> bool:
    """Whether integers gave results large enough to be worth computing again, in float64."""
    return bool(np.abs(results).max() >= LARGEST_EXACT_INTEGER)


def check_exact(values: Array, exact: Array | None, undefined: Undefined = None) -> None:
    """Compare float32 results that are to be stored as integers with the true ones."""
    if exact is None:
        return
    lost = (
        (np.abs(exact) > LARGEST_EXACT_INTEGER) & np.isfinite(values) & (np.rint(exact) != values)
    )
    if undefined is not None:
        lost &= undefined == 0
    if lost.any():
        _warn_of_value(int(np.rint(exact[lost][0])), int(values[lost][0]))


def warn_of_rounding(exact: int, rounded: int) -> None:
    warn(
        "integer-precision",
        f"{current_instruction()} works in float32, which turns {exact} into {rounded}",
        _EXACT_INTEGERS,
        notes=["float32 holds every integer only up to 2^24"],
    )


def range_check_for(function: Operator) -> Callable[..., None]:
    lowest, highest = VALID_MAGNITUDES[function.name]

    def check(values: Array, undefined: Undefined = None) -> None:
        # On a small tile, `argmin` of one axis takes a quarter of the time of `min`.
        magnitudes = values.ravel()
        least = magnitudes.item(magnitudes.argmin())
        if not least >= 0.0:
            magnitudes = np.abs(magnitudes)
            least = magnitudes.item(magnitudes.argmin())
        if not (lowest <= least and magnitudes.item(magnitudes.argmax()) <= highest):
            _warn_of_range(function, values, undefined)

    return check


def _warn_of_range(function: Operator, values: Array, undefined: Undefined) -> None:
    """Zeros and infinities pass: padding is full of them, and they have exact answers."""
    lowest, highest = VALID_MAGNITUDES[function.name]
    magnitudes = np.abs(values)
    too_small = (magnitudes < lowest) & (magnitudes > 0)
    outside = too_small | (magnitudes > highest * _RANGE_MARGIN) & (magnitudes < math.inf)
    if undefined is not None:
        outside &= undefined == 0
    if outside.any() and _values_are_real():
        warn(
            "unsupported-on-device",
            f"the Scalar Engine's {function} gives invalid results for {values[outside][0]:.6g}: "
            f"it takes magnitudes from {lowest:.6g} to {highest:.6g}",
            "bring the input into that range first",
        )


def _warn_of_value(exact: int, rounded: int) -> None:
    if _values_are_real():
        warn_of_rounding(exact, rounded)


def _values_are_real() -> bool:
    core = current_core()
    return not (core.rehearsing or core.skips_arithmetic)
