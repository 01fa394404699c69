"""Integer arithmetic as the sequencers do it. Source: the reference page of ``scalar_alu``."""

import operator
from collections.abc import Callable

BITS = {"int32": 32, "uint32": 32, "int64": 64}
AT_64_BITS = ("add", "subtract", "multiply")


def _divide(dividend: int, divisor: int) -> int:
    """Rounds toward zero, where Python's ``//`` rounds down."""
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "fmod": lambda dividend, divisor: dividend - divisor * _divide(dividend, divisor),
    "maximum": max,
    "minimum": min,
}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def wrapped(value: int, dtype: str) -> int:
    modulus = 1 << BITS[dtype]
    lowest = 0 if dtype == "uint32" else -modulus // 2
    return (value - lowest) % modulus + lowest
