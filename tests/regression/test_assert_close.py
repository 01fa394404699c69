import subprocess
import sys
import types
import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_nki import NkiSetupError, NkiWarning, assert_close
from pytest_nki.core.dtypes import dtype_named
from pytest_nki.regression.comparison import compare

VALUES = np.random.default_rng(0).standard_normal((256, 96)).astype(np.float32)


def failure(actual, expected, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "rtol"),
    [
        ("float32", 1e-4),
        ("float16", 2e-3),
        ("bfloat16", 1.6e-2),
        ("float8_e4m3fn", 1 / 8),
        ("float8_e4m3", 1 / 8),
        ("float8_e5m2", 1 / 4),
    ],
)
def test_the_default_rtol_follows_the_dtype_of_actual(dtype, rtol):
    actual = np.array([4.0, -4.0], dtype_named(dtype))
    exact = actual.astype(np.float64)
    assert_close(actual, exact / (1 + 0.99 * rtol), atol=0)
    assert "2 of 2" in failure(actual, exact / (1 + 1.01 * rtol), atol=0)


@pytest.mark.parametrize(("size", "atol"), [(1e-3, 1e-7), (50.0, 1e-4)])
def test_the_default_atol_follows_the_size_of_expected_up_to_one(size, atol):
    expected = np.array([0, size * 2**0.5, np.inf])
    assert_close(np.float32([0.99 * atol, expected[1], np.inf]), expected)
    assert "1 of 3" in failure(np.float32([1.01 * atol, expected[1], np.inf]), expected)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.int32([2**24 + 1]), np.int32([2**24])),
        (np.int32([2**24 + 1]), np.float32([2**24])),
        (np.int64([2**62 + 1]), np.int64([2**62])),
        (np.int64([2**53 + 1]), np.float64([2**53])),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2])),
        (np.uint64([2**64 - 1]), np.int64([-1])),
        (np.uint8([255]), np.int8([-1])),
        (np.int64([-5]), np.float64([-5.000000001])),
        (np.array([True]), np.array([False])),
    ],
)
def test_integers_are_exact(actual, expected):
    assert_close(actual, actual.copy())
    assert f" {actual[0]} " in failure(actual, expected)


def test_a_tolerance_on_integers_does_not_wrap_around():
    assert_close(np.uint8([3, 200]), np.uint8([4, 199]), atol=1)
    assert "1 of 2" in failure(np.uint8([0, 100]), np.uint8([255, 100]), atol=1)


def test_nan_and_infinity():
    odd = np.float32([np.nan, np.inf, -np.inf, 1])
    assert_close(odd, odd, equal_nan=True)
    assert "only with equal_nan=True" in failure(odd, odd)
    assert "4 of 4" in failure(odd[::-1], odd, equal_nan=True)
    assert "1 of 1" in failure(np.float32([1e30]), np.float32([np.inf]))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.data(),
    arrays.array_shapes(min_dims=0, max_dims=3, max_side=9),
    st.sampled_from([0, 1e-3, 0.5]),
    st.sampled_from([0, 1e-3, 2]),
    st.booleans(),
)
def test_the_verdict_and_the_count_agree_with_numpy(data, shape, rtol, atol, equal_nan):
    actual, expected = (data.draw(arrays.arrays(np.float32, shape)) for _ in range(2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        right = np.isclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan)
        warnings.simplefilter("error")
        result = compare(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan)
    assert result.passed == right.all()
    assert result.passed or f": {np.size(right) - np.sum(right):,} of" in result.report


@pytest.mark.parametrize("shape", [(70_001,), (3, 40_000), (50, 7, 130), (2, 3, 20_000)])
def test_one_wrong_element_is_found_and_placed_in_a_large_strided_array(shape):
    expected = np.random.default_rng(0).standard_normal(shape[::-1]).T
    actual = expected.copy()
    last = tuple(size - 1 for size in shape)
    actual[last] += 1
    report = failure(actual, expected)
    assert ": 1 of" in report
    assert str(list(last)) in report


def test_the_report_has_counts_worst_elements_ulps_and_a_map():
    expected = np.ones((256, 64), ml_dtypes.bfloat16)
    actual = expected.copy()
    actual[200, 63], actual[3, 0] = 2, 1.5
    lines = [" ".join(line.split()) for line in failure(actual, expected).splitlines()]
    assert lines[0] == "output: 2 of 16,384 elements differ (under 0.1%) in bfloat16[256, 64]"
    # bfloat16 has 128 values from 1 up to 2.
    assert lines[4:6] == ["[200, 63] 2 1 1 0.032 128", "[3, 0] 1.5 1 0.5 0.032 64"]
    assert lines[-2:] == ["rows 0:128 1" + "." * 31, "rows 128:256 " + "." * 31 + "1"]


def test_the_relative_l2_error_counts_right_elements_too():
    expected = np.tile(np.float32([3, -4]), 20_000)
    actual = expected + np.float32(2**-17)
    actual[0] = 3.01
    wanted = np.linalg.norm(actual.astype(float) - expected) / (5 * 20_000**0.5)
    assert f"relative L2 error {wanted:.3g}" in failure(actual, expected)
    assert "L2" not in failure(actual, 0 * expected)


@pytest.mark.parametrize(("got", "wanted"), [(0, 4), (-1e-3, 1e-3), (1.5e-3, 1e-3)])
def test_no_ulps_are_counted_near_or_across_zero(got, wanted):
    assert "ULP" not in failure(np.float32([got, 9]), np.float32([wanted, 9]))


@pytest.mark.parametrize(
    ("shape", "wrong", "marked"),
    [
        ((3, 200, 8), np.s_[1], ["[1:2, 0:128]", "[1:2, 128:200]"]),
        ((5, 24, 8), np.s_[3], ["[3:4, 0:24]"]),
        ((3, 7, 5, 8), np.s_[1, 6], ["[1:2, 6:7, 0:5]"]),
        ((40, 3, 8), np.s_[4:8], ["[4:8, 0:3]"]),
    ],
)
def test_a_line_of_the_map_stays_within_its_slices(shape, wrong, marked):
    actual = np.zeros(shape)
    actual[wrong] = 1
    lines = [line for line in failure(actual, np.zeros(shape)).splitlines() if "     [" in line]
    cells = dict(line.replace(" ", "").split("]") for line in lines)
    wanted = {label.replace(" ", "")[:-1]: "#" * 8 for label in marked}
    assert {label: row for label, row in cells.items() if row != "." * 8} == wanted


def test_loops_and_stores_are_suspected_only_where_nothing_was_written():
    actual = VALUES.copy()
    actual[128:] = VALUES[:128] ** 2
    assert "only the first tile is right" in (report := failure(actual, VALUES))
    assert "help:" not in report
    actual[128:] = 0
    assert "help: check that the loop covers every tile" in failure(actual, VALUES)


def test_the_heat_map_holds_the_share_of_each_cell():
    actual = VALUES.copy()
    actual[128:192, :4] += 1
    record = compare(actual, VALUES).mismatches[0].record
    assert record.cell_shape == [128, 4]
    assert record.heat_map == [[0.0] * 24, [0.5] + [0.0] * 23]


@pytest.mark.parametrize("expected", [1.0, np.ones(3), np.ones((1, 3)), np.ones((2, 3, 1))])
def test_nothing_is_broadcast(expected):
    assert f"the shape is (2, 3), but {np.shape(expected)}" in failure(np.ones((2, 3)), expected)


def test_lists_scalars_and_odd_byte_orders():
    assert_close(np.float32([[1, 2], [3, 4]]), [[1, 2], [3, 4]])
    assert_close(0.1 + 0.2, 0.3)
    assert_close(ml_dtypes.bfloat16(1.5), 1.5)
    assert_close(VALUES.astype(">f4"), VALUES)
    assert "1 of 1 element differs" in failure(3, 4)
    assert "1 of 2" in failure([1, 2], (1, 3))


@dataclass
class Pair:
    first: np.ndarray
    second: np.ndarray


def test_nested_outputs_name_every_part_that_differs():
    def output(factor):
        return VALUES, {"sum": VALUES * factor, "none": None}, Pair(VALUES, VALUES * factor)

    assert_close(output(2), list(output(2)))
    report = failure(output(2), output(3))
    assert "output[1]['sum']: " in report
    assert "output[2].second: " in report
    assert "output[0]" not in report


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ((VALUES, VALUES), (VALUES,), "got a tuple of 2 items, but expected a tuple of 1 item"),
        ((VALUES, VALUES), np.stack([VALUES] * 2), "expected one array, float32[2, 256, 96]"),
        ({"a": VALUES}, {"a": VALUES, "b": VALUES}, "the expected key 'b' is missing"),
        ({"a": VALUES, "b": VALUES}, {"a": VALUES}, "the key 'b' is not expected"),
        (None, None, "got None"),
        (VALUES, None, "expected None"),
    ],
)
def test_outputs_that_are_built_differently(actual, expected, words):
    assert words in failure(actual, expected)


def test_packed_types_compare_bit_for_bit():
    bits = np.uint32([1, 2**31 + 1])
    packed = dtype_named("float8_e4m3fn_x4")
    assert_close(bits.view(packed), bits.view(packed))
    assert "2 of 2" in failure(bits.view(packed), (bits + 1).view(packed), rtol=0.1)
    assert "bit for bit" in failure(bits.view(packed), bits)


def test_torch_tensors_are_recognised_without_importing_torch(monkeypatch):
    class Tensor:
        device, dtype = types.SimpleNamespace(type="cpu"), "torch.float32"
        detach = resolve_neg = lambda self: self
        numpy = lambda self: VALUES  # noqa: E731

    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor))
    assert_close((Tensor(), VALUES), (VALUES, Tensor()))
    assert "constant factor" in failure(Tensor(), VALUES * 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rtol": -1}, "rtol must be finite and not negative"),
        ({"atol": np.nan}, "atol must be finite"),
        ({"rtol": "1e-3"}, "rtol must be a number"),
        ({"actual": "text"}, "does not hold real numbers"),
        ({"expected": VALUES * 1j}, "does not hold real numbers"),
        ({"actual": [[1, 2], [3]]}, "is not an array"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(NkiSetupError, match=words):
        assert_close(**{"actual": VALUES, "expected": VALUES} | arguments)


@pytest.mark.parametrize(
    ("expected", "options", "words"),
    [
        (VALUES * 1e-4, {"atol": 1e-2}, "an all-zero output"),
        (VALUES, {"rtol": 1}, "an all-zero output"),
        (VALUES + 1000, {"rtol": 1e-2}, "a constant output of (999|1000)"),
        (VALUES[:0], {}, "nothing was compared"),
        ((), {}, "nothing was compared"),
    ],
)
def test_a_check_that_could_hardly_fail_warns(expected, options, words):
    with pytest.warns(NkiWarning, match=f"weak-check: .*{words}") as caught:
        assert_close(expected, expected, **options)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "expected", [VALUES, VALUES * 1e-9, VALUES * 0, VALUES * 0 + 3, 1 + VALUES * 1e-7, 5.0]
)
def test_small_or_constant_expected_values_are_no_weak_check(expected):
    assert compare(expected, expected).warnings == []


def test_a_passing_float32_check_loads_little():
    script = (
        "import sys, numpy; from pytest_nki import assert_close; x = numpy.ones(3, 'f4');"
        "assert_close(x, x); print([m for m in sys.modules"
        " if m in ('ml_dtypes', 'yaml', 'torch') or 'regression.patterns' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_weak_check_can_be_waived(project):
    project.write("""
        def test_warns(nki_device):
            assert_close(X, X, atol=100)

        @nki_options(allow="weak-check")
        def test_waived():
            assert_close(X, X, atol=100)
    """)
    result = project.run("-W", "error::pytest_nki.NkiWarning")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED test_it.py::test_warns*"])


@pytest.mark.parametrize(
    ("miscompiled", "factor", "words"),
    [
        (1, 2, "agrees with the reference: suspect the compiler or the device"),
        (0, 3, "agrees with the device: suspect the kernel"),
        (1, 3, "agrees with neither"),
    ],
)
def test_hardware_output_gets_a_second_opinion(project, monkeypatch, miscompiled, factor, words):
    monkeypatch.setenv("MISCOMPILED", str(miscompiled))
    project.write(f"def test_it(nki_run): assert_close(nki_run(scale, X, {factor}.0), X * 2)")
    project.run(backend="neuron").stdout.fnmatch_lines([f"E*second opinion: the emulator {words}*"])


def test_emulator_output_gets_no_second_opinion(project):
    project.write("def test_it(nki_run): assert_close(nki_run(scale, X, 3.0), X * 2)")
    result = project.run()
    result.stdout.fnmatch_lines(["E*actual = expected [*] 1.5"])
    result.stdout.no_fnmatch_line("*second opinion*")
