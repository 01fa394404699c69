import nki
import pytest

from benchmarks.attention import attention, attention_inputs

INPUTS = attention_inputs(2, 256, 32)

SHIFT = "nisa.tensor_scalar(shift, new_peak, nl.multiply, -1.0)"
SCALE = "nisa.tensor_scalar(scores, products, nl.multiply, scale)"
INDENT = "\n" + " " * 16
# old text, new text, and part of the line to name
SLIPS = [
    ("nl.multiply, -1.0", "nl.multiply, -0.9", "(shift,"),
    (
        "]], 1, scores, MASKED, nl.greater_equal",
        "]], 1, scores, MASKED, nl.greater",
        "affine_select",
    ),
    ("nl.multiply, fading, nl.add, update", "nl.multiply, 1.0, nl.add, update", "update)"),
    ("products, queries, keys", "products, keys, queries", "nc_matmul(products"),
    ("v[head, column : column + TILE]", "v[head, :TILE]", "values = "),
    ("output[head, row : row + TILE]", "output[1 - head, row : row + TILE]", "output[1 - head"),
]
HARMLESS = {
    "none": [],
    "renamed": [("peak", "top"), ("scores", "logits"), ("keys", "k_t"), ("total", "norm")],
    "another instruction": [(SCALE, "nisa.activation(scores, nl.copy, products, scale=scale)")],
    "other last bits": [
        (
            SCALE,
            f"{SCALE.replace('scale)', 'scale * 3)')}{INDENT}"
            "nisa.tensor_scalar(scores, scores, nl.multiply, 1 / 3)",
        )
    ],
}

pytestmark = pytest.mark.nki_devices("trn2", "trn3")


@pytest.fixture
def diverge(nki_trace, edited):
    def find(*changes):
        good, changed = (nki.jit(each)[2] for each in (attention, edited(*changes)))
        return nki_trace(changed, *INPUTS).first_divergence(nki_trace(good, *INPUTS))

    return find


@pytest.mark.parametrize(("old", "new", "line"), SLIPS)
def test_a_slip_is_traced_to_its_line(diverge, old, new, line):
    assert line in diverge((old, new)).location.text


@pytest.mark.parametrize("name", list(HARMLESS)[1:])
def test_a_harmless_rewrite_does_not_mislead(diverge, name):
    step = diverge(SLIPS[2][:2], *HARMLESS[name])
    assert "1.0, nl.add, update" in step.location.text
    assert "pass 3 of 3 (head=0, row=128, column=128)" in str(step)


def test_equal_outputs_have_no_divergence(diverge):
    assert diverge(*HARMLESS["another instruction"], *HARMLESS["renamed"]) is None


@pytest.mark.parametrize(
    "line", ["nisa.tensor_copy(peak, new_peak)", "nisa.reciprocal(total, total)"]
)
def test_a_deleted_line_is_named_in_the_good_run(diverge, line):
    *_, remark, quoted = str(diverge((line, "pass"))).splitlines()
    assert "a step of the good run has no counterpart" in remark
    assert "benchmarks/attention.py" in remark
    assert quoted.endswith(line)


def test_a_pass_that_is_gone_is_named_in_the_good_run(diverge):
    step = diverge(("range(0, row + TILE, TILE)", "range(0, TILE, TILE)"))
    assert "has no counterpart" in str(step)
    assert "row=128, column=128" in str(step)


def test_other_tiles_before_the_slip_do_not_mislead(nki_trace):
    nl = nki.language

    def in_tiles(x, rows, offset):
        output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
        for start in range(0, len(x), rows):
            tile = nl.exp(nl.load(x[start : start + rows]))
            tile = nl.add(tile, offset)
            nl.store(output[start : start + rows], tile)
        return output

    x = INPUTS[0][0]
    step = nki_trace(in_tiles, x, 64, 2.0).first_divergence(nki_trace(in_tiles, x, 128, 1.0))
    assert "nl.add(tile, offset)" in step.location.text


def test_right_values_in_the_wrong_place_are_named_although_only_last_bits_change(nki_trace):
    nl, nisa = nki.language, nki.isa

    def softmax(x, step):
        output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
        tile, peaks = nl.load(x), nl.full((len(x), 2), -30.0, nl.float32)
        for half in range(2):
            part = tile[:, 16 * half : 16 * half + 16]
            nisa.tensor_reduce(peaks[:, half * step : half * step + 1], nl.maximum, part, axis=1)
        weights = nl.exp(nl.subtract(tile, nl.max(peaks, axis=1, keepdims=True)))
        total = nl.sum(weights, axis=1, keepdims=True)
        nl.store(output, nl.multiply(weights, nl.reciprocal(total)))
        return output

    x = INPUTS[0][0, :128].astype("f4")
    step = nki_trace(softmax, x, 0).first_divergence(nki_trace(softmax, x, 1))
    assert step.instruction == "tensor_reduce"
    assert "pass 2 of 2 (half=1)" in str(step)
    assert "look at where they go" in str(step)
