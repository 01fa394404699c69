import math
import subprocess
import sys

import numpy as np
import pytest

from pytest_nki.core.dtypes import dtype_named
from pytest_nki.emulator.arithmetic import casts
from pytest_nki.emulator.arithmetic.promotion import promote

# Mantissa bits, smallest normal exponent, largest finite value.
FORMATS = {
    "bfloat16": (7, -126, (2 - 2**-7) * 2.0**127),
    "float16": (10, -14, 65504),
    "float8_e4m3": (3, -6, 240),
    "float8_e5m2": (2, -14, 57344),
}


@pytest.fixture(autouse=True)
def as_in_a_launch():
    with np.errstate(all="ignore"):
        yield


def nearest(value, mantissa_bits, smallest_exponent, largest):
    step = 2.0 ** (max(math.frexp(value)[1] - 1, smallest_exponent) - mantissa_bits)
    rounded = round(value / step) * step
    return rounded if abs(rounded) <= largest else math.copysign(math.inf, value)


@pytest.mark.parametrize("name", FORMATS)
def test_narrow_floats_round_to_even_and_overflow_to_infinity(name):
    bits, _, largest = FORMATS[name]
    rng = np.random.default_rng(0)
    spread = rng.normal(size=3000) * 2.0 ** rng.integers(-28, 20, 3000)
    ties = [1 + (odd * 2.0**-bits) / 2 for odd in (1, 3, 5)]
    values = np.array([*spread, *ties, largest, casts.FLOAT32_MIN], np.float32)
    narrowed = casts.from_float32(values, dtype_named(name))
    assert casts.to_float32(narrowed).tolist() == [
        nearest(v, *FORMATS[name]) for v in values.tolist()
    ]


@pytest.mark.parametrize("name", [*FORMATS, "float8_e4m3fn", "float8_e8m0fnu"])
@pytest.mark.parametrize("layout", [np.transpose, np.copy, lambda x: x.repeat(2, 1)[:, 1::2]])
def test_widening_a_large_array_agrees_for_every_bit_pattern(name, layout):
    dtype = dtype_named(name)
    patterns = layout(np.arange(65536).astype(f"u{dtype.itemsize}").reshape(256, 256)).view(dtype)
    np.testing.assert_array_equal(casts.to_float32(patterns), patterns.astype(np.float32))


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_integers_round_to_even_and_saturate(name):
    limits = np.iinfo(name)
    for value in [0.5, 1.5, 2.5, -0.5, -1.5, 126.7, 255.5, -7e4, 2.0**31, 2.0**32, -(2.0**40)]:
        result = casts.from_float32(np.float32([value]), np.dtype(name))
        assert result.tolist() == [min(max(round(value), limits.min), limits.max)]
    special = casts.from_float32(np.float32([np.inf, -np.inf, np.nan]), np.dtype(name))
    assert special.tolist() == [limits.max, limits.min, 0]


def test_only_a_change_of_dtype_goes_through_float32():
    values = np.int32([2**24 + 1, -5])
    assert casts.cast(values, np.dtype("int32")).tolist() == [2**24 + 1, -5]
    assert casts.cast(values, np.dtype("uint32")).tolist() == [2**24, 0]


def test_inexact_integers_are_those_that_lose_bits():
    assert casts.inexact_in_float32(np.int32([2**24, 2**30, -(2**31)])) is None
    assert casts.inexact_in_float32(np.uint32([3, 2**32 - 1])).tolist() == [False, True]


def test_tfloat32_keeps_ten_bits():
    values = np.float32([1 + 2**-11, 1 + 3 * 2**-11, -math.pi, 1e-30, casts.FLOAT32_MIN])
    expected = [nearest(v, 10, -126, (2 - 2**-10) * 2.0**127) for v in values.tolist()]
    assert casts.round_to_tfloat32(values).tolist() == expected
    assert np.isnan(casts.round_to_tfloat32(np.uint32([0x7FFFFFFF]).view(np.float32))).all()


@pytest.mark.parametrize(
    "rule",
    [
        "int32 float16 float16",
        "float32 bfloat16 float32",
        "float16 bfloat16 float32",
        "float8_e4m3 float16 float16",
        "float8_e4m3 float8_e5m2 bfloat16",
        "uint16 int32 int32",
        "int8 uint8 int16",
        "int32 uint32 float32",
    ],
)
def test_promotion_follows_the_documented_examples(rule):
    first, second, expected = map(dtype_named, rule.split())
    assert promote(first, second) == promote(second, first) == expected


def test_native_dtypes_do_not_load_ml_dtypes():
    program = (
        "import sys, numpy as np\n"
        "from pytest_nki.emulator.arithmetic import casts, operators\n"
        "casts.cast(np.ones(5000, 'float16'), np.dtype('int8'))\n"
        "sys.exit('ml_dtypes' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
