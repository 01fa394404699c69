"""What a mismatch says of the kernel's lines, with no option."""

import re

import ml_dtypes
import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import assert_close
from pytest_nki.regression.blame import inquiry
from tests.emulator.support import store

BF16 = ml_dtypes.bfloat16
RNG = np.random.default_rng(0)
X = RNG.standard_normal((160, 32)).astype(np.float32)


def report(actual, expected, **tolerance):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **tolerance)
    return str(caught.value)


def after(label, text):
    """The line that follows the one with the label."""
    return text.partition(label)[2].splitlines()[1]


def doubled(x, edge_factor=2.0):
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    for start in (0, 128):
        tile = nl.load(x[start : min(start + 128, len(x))])
        if start:
            nisa.tensor_scalar(tile, tile, nl.multiply, edge_factor)  # edge
        else:
            nisa.tensor_scalar(tile, tile, nl.multiply, 2.0)
        nl.store(output[start : start + len(tile)], tile)  # store
    return output


@pytest.mark.parametrize(
    "part",
    [
        lambda a: a,
        lambda a: a[100:, ::-2].T,
        lambda a: a.astype(np.float64)[64:],
        lambda a: a[120:140].astype(np.float64),
    ],
)
def test_the_store_the_suspect_and_the_cause(nki_run, part):
    text = report(part(nki_run(doubled, X, 3.0)), part(2 * X))
    assert "pass 2 of 2 (start=128)" in text
    assert after("stored:", text).endswith("# store")
    assert after("this line feeds wrong elements and none of the right ones", text).endswith(
        "# edge"
    )
    assert "cause: logic" in text


def test_elements_that_are_right_by_chance_do_not_clear_a_line(nki_run):
    x = np.where(RNG.random(X.shape) < 0.03, 0, X)
    text = report(nki_run(doubled, x, 3.0), 2 * x)
    assert after("perhaps right by chance", text).endswith("# edge")


def test_no_line_is_suspected_if_all_feed_right_elements_too(nki_run):
    expected = 2 * X
    expected[::7, 3] += 1
    assert "suspect" not in report(nki_run(doubled, X), expected)


def test_zeros_that_were_stored_are_not_called_unwritten(nki_run):
    text = report(nki_run(doubled, X, 0.0), 2 * X)
    assert "every wrong element is zero\n" in text
    assert "never written" not in text
    assert "the store covers" not in text


def summed(x):
    total = nl.zeros(x.shape[1:], nl.bfloat16)
    for index in range(len(x)):
        term = nl.load(x[index], dtype=nl.bfloat16)  # term
        nisa.tensor_tensor(total, total, term, nl.add)  # accumulate
    return store(nl.copy(total, dtype=nl.float32))


def test_rounding_is_told_from_logic_and_the_suggested_tolerance_passes(nki_run):
    x = RNG.random((200, 8, 16), np.float32)
    actual, expected = nki_run(summed, x), x.sum(axis=0, dtype=float)
    text = report(actual, expected)
    assert "cause: rounding. The logic is right" in text
    assert "a bfloat16 accumulator, `total`" in after("cost most", text)
    assert "help:" not in text
    rtol, atol = map(float, re.search(r"pass with rtol=(\S+), atol=(\S+)", text).groups())
    assert_close(actual, expected, rtol=rtol, atol=atol)
    assert "cause: rounding" in report(actual, expected, rtol=0.8 * rtol, atol=0.8 * atol)
    assert "cause: logic" in report(actual, 1.5 * expected)


def test_a_reference_that_is_rounded_itself_gets_no_verdict(nki_run):
    x = RNG.random((3, 8, 16), np.float32)
    assert "cause: unclear" in report(nki_run(summed, x), x.sum(axis=0).astype(BF16))


def test_cancellation_in_float32_is_rounding_too(nki_run):
    def shifted(x):
        return store(nl.subtract(nl.add(nl.load(x), 1e5), 1e5))

    assert "rounding in float32 itself" in report(nki_run(shifted, X[:8]), X[:8])


def softmax(x):
    scores = nl.load(x)  # load
    nisa.memset(scores[:, :1], -np.inf)  # mask
    weights = nl.exp(scores)  # exp
    total = nl.sum(weights, axis=1, keepdims=True, dtype=nl.float32)
    return store(nl.multiply(weights, nl.reciprocal(total)))  # scale


@pytest.mark.parametrize(
    ("dtype", "value", "first", "words"),
    [
        ("f4", 100, {"infinity": "exp", "NaN": "scale"}, "it wrote inf at [2, 5] of `weights`"),
        ("f2", 12, {"infinity": "exp", "NaN": "scale"}, "beyond the range of float16"),
        ("f4", np.nan, {"NaN": "load"}, "which it read from the argument `x`"),
    ],
)
def test_where_the_first_nan_or_infinity_arose(nki_run, dtype, value, first, words):
    x = X[:8].astype(dtype)
    expected = nki_run(softmax, x)
    x[2, 5] = value
    text = report(nki_run(softmax, x), expected)
    kinds = re.findall(r"first (\w+): .*\n.*# (\w+)", text)
    assert dict(kinds) == first
    assert words in text


def test_a_mask_of_minus_infinity_is_no_fault(nki_run):
    assert "first infinity" not in report(nki_run(softmax, X[:8]), X[:8])


def test_the_launch_is_traced_only_when_the_text_is_read_and_on_its_own_inputs(nki_run, capsys):
    def talking(x):
        print("launched")
        return doubled(x, 3.0)

    x = X.copy()
    actual = nki_run(talking, x)
    x[...] = 0
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError) as caught:  # noqa: PT012
        patch.setattr(inquiry, "find_blame", None)
        assert_close(actual, 2 * X)
    actual[...] = 0
    assert "# edge" in str(caught.value)
    assert capsys.readouterr().out == "launched\n"


@pytest.mark.parametrize(("limit", "words"), [("SECONDS", "of 0 s"), ("MEMORY", "budget of 0")])
def test_it_says_when_it_stopped_short(nki_run, monkeypatch, limit, words):
    monkeypatch.setattr(inquiry, limit, 0)
    text = report(nki_run(doubled, X, 3.0), 2 * X)
    assert re.search(f"stopped short, as it would take more than .*{words}", text)
    assert "worst at" in text


def test_an_array_that_the_test_computed_names_no_line(nki_run):
    assert "no line is named" in report(nki_run(doubled, X) + 1, 2 * X)
