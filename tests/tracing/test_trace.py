import ml_dtypes
import neuronxcc.nki as legacy
import neuronxcc.nki.language as old
import nki
import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from benchmarks.attention import attention, attention_by_hand, attention_inputs
from example_kernels.gather import gather_rows_or_zeros
from example_kernels.row_sums import row_sums
from pytest_nki import NkiSetupError, assert_close
from tests.emulator.support import load, store

BF16 = ml_dtypes.bfloat16
X = np.random.default_rng(0).standard_normal((8, 16)).astype(np.float32)

pytestmark = [
    pytest.mark.nki_devices("trn2", "trn3"),
    pytest.mark.nki_options(allow="unsupported-in-version"),
]


def marks(steps):
    """The comment on each step's line."""
    return [step.location.text.partition("# ")[2] for step in steps]


def halves(x):
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    whole = nl.load(x)  # load
    left = whole[:, :8]
    for factor in (2.0, 3.0):
        nisa.tensor_scalar(left, left, nl.multiply, factor)  # left
    nisa.memset(whole[:, 12:], 7.0)  # fill
    nl.store(output, whole)  # store
    return output, store(nl.sum(whole[:, 8:], axis=1, keepdims=True))


def test_why_has_the_steps_that_fed_an_element_and_no_others(nki_trace):
    trace = nki_trace(halves, X)
    assert marks(trace.why((0, 0))) == ["store", "left", "left", "load"]
    assert marks(trace.why((0, 9))) == ["store", "load"]
    assert marks(trace.why((0, -1))) == ["store", "fill"]
    assert marks(trace.why((3, 0), output=1))[2:] == ["fill", "load"]
    store_, second, first, _ = steps = trace.why((0, 0))
    assert (second.instruction, second.core, second.location.path) == ("tensor_scalar", 0, __file__)
    assert_close((first.values, second.values), (X[:, :8] * 2, X[:, :8] * 6))
    assert_close(store_.values, trace.outputs[0])
    heading, *lines = str(steps).splitlines()
    assert heading.startswith("4 steps on 3 lines")
    assert [line.split()[1] for line in lines] == ["1x", "2x", "1x"]


def test_values_follow_a_variable_and_the_views_of_its_tile(nki_trace):
    trace = nki_trace(halves, X)
    assert_close(trace.values("left"), [X[:, :8] * factor for factor in (1, 2, 6)])
    assert_close([each[0, 0] for each in trace.values("whole")], X[0, 0] * np.array([1, 2, 6, 6]))
    assert trace.values("whole")[-1][0, -1] == 7


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda trace: trace.values("whoel"), "did you mean 'whole'"),
        (lambda trace: trace.why((8, 0)), r"no index of output\[0\], whose shape is \(8, 16\)"),
        (lambda trace: trace.why((0, 0), output=2), "there is no output 2"),
        (lambda trace: trace.first_divergence(trace.outputs), "takes a Trace"),
    ],
)
def test_bad_questions(nki_trace, ask, words):
    trace = nki_trace(halves, X)
    with pytest.raises(NkiSetupError, match=words):
        ask(trace)


def test_attention_is_traced_by_core_and_by_pass_and_unrounded_matches_float64(nki_trace, nki_run):
    inputs = attention_inputs(2, 256, 32)
    trace = nki_trace(nki.jit(attention)[2], *inputs)
    assert_close(trace.outputs, nki_run(attention, *inputs), rtol=0, atol=0)
    assert trace.unrounded.dtype == np.float32
    assert_close(trace.unrounded, attention_by_hand(*inputs), rtol=1e-5, atol=1e-5)
    for index, core, products in [((0, 5, 0), 0, 2), ((1, 200, 0), 1, 4)]:
        steps = trace.why(index)
        assert {step.core for step in steps} == {core}
        assert sum(step.instruction == "nc_matmul" for step in steps) == products
    assert len(trace.values("mixed")) == 2 * (2 + 3)
    assert trace.estimate.total_us > 0


def test_unrounded_keeps_constants_whole_and_predicates_as_they_were(nki_trace):
    def kernel(x):
        narrow, tenth = nl.load(x, dtype=nl.bfloat16), nl.full(x.shape, 0.1, nl.bfloat16)
        is_one = nl.ndarray(x.shape, nl.float32)
        nisa.tensor_scalar(is_one, narrow, nl.equal, 1.0)
        return store(nl.add(narrow, tenth)), store(is_one), 3

    x = np.float32([[1.001, 2.001]])
    assert_close(nki_trace(kernel, x).unrounded, (x + 0.1, np.float32([[1, 0]]), 3), rtol=1e-7)


def test_indirect_reads_lead_to_their_indices_and_skipped_rows_do_not(nki_trace):
    trace = nki_trace(gather_rows_or_zeros, X, np.int32([[5], [99], [5]]))
    assert [step.instruction for step in trace.why((1, 0))] == ["dma_copy", "memset"]
    _, gather, index = trace.why((2, 0))
    assert index.values.ravel().tolist() == [5, 99, 5]
    assert_close(gather.values[2], X[5])


def test_a_dynamic_loop_and_a_register_as_an_offset(nki_trace):
    def kernel(x, counts):
        count, row = nisa.register_alloc(), nisa.register_alloc()
        numbers = nl.load(counts)  # numbers
        nisa.register_load(count, numbers[:, :1])  # count
        nisa.register_load(row, numbers[:, 1:])  # row
        tile = nl.ndarray((1, 16), x.dtype)
        nisa.dma_copy(tile, x.ap([[16, 1], [1, 16]], scalar_offset=row, indirect_dim=0))  # pick
        for _ in nl.dynamic_range(count):
            nisa.tensor_scalar(tile, tile, nl.multiply, 1.1)  # grow
        return store(tile)

    x = X.astype(BF16)
    for passes in (0, 3):
        trace = nki_trace(kernel, x, np.int32([[passes, 6]]))
        assert marks(trace.why((0, 0)))[1:] == [*["grow"] * passes, "pick", "row", "numbers"]
        assert_close(trace.unrounded, x[6:7].astype(float) * 1.1**passes, rtol=1e-6)


def test_values_cross_between_cores(nki_trace):
    @nki.jit
    def exchange(x):
        me, output = nl.program_id(0), nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
        mine = nl.multiply(nl.load(x[:, 8 * me : 8 * me + 8]), 1.1)  # mine
        theirs = nl.ndarray(mine.shape, mine.dtype)
        nisa.sendrecv(mine, theirs, 1 - me, 1 - me, 0)
        nl.store(output[:, 8 * me : 8 * me + 8], theirs)
        return output

    x = X.astype(BF16)
    trace = nki_trace(exchange[2], x)
    steps = trace.why((0, 0))
    assert [step.core for step in steps] == [0, 0, 1, 1, 1]
    assert [step.instruction for step in steps[1:3]] == ["sendrecv"] * 2
    assert_close(trace.unrounded, np.roll(x.astype(float), 8, axis=1) * 1.1, rtol=1e-6)
    assert {step.core for step in nki_trace(row_sums[2], X).why((0, 0))} == {0, 1}


def test_a_tile_that_aliases_another_and_a_written_argument(nki_trace):
    def kernel(x):
        first = nl.ndarray(x.shape, nl.bfloat16, address=(0, 64))
        alias = nl.ndarray((8, 8), nl.bfloat16, address=(0, 80))
        nisa.tensor_scalar(first, load(x), nl.multiply, 1.1)  # scale
        nisa.dma_copy(x[:, :8], alias)  # store
        return x

    x = X.copy()
    trace = nki_trace(kernel, x)
    assert marks(trace.why((0, 0)))[:2] == ["store", "scale"]
    assert trace.why((0, 8)) == []
    assert_close(x[:, :8].astype(BF16), X[:, 8:] * 1.1)
    assert_close(trace.unrounded[:, :8], X[:, 8:] * 1.1, rtol=1e-6)


def test_a_legacy_kernel_with_a_mask_and_an_accumulation(nki_trace):
    @legacy.jit
    def kernel(x):
        output = old.ndarray((16, 16), x.dtype, buffer=old.shared_hbm)
        tile = old.load(x)  # load
        total = old.zeros((16, 16), old.float32, buffer=old.psum)
        for _ in range(2):
            total += old.matmul(tile, tile, transpose_x=True)  # product
        result = old.copy(total, dtype=x.dtype)
        rows, columns = old.mgrid[0:16, 0:16]
        result[rows, columns] = old.add(result[rows, columns], 1.0, mask=rows >= columns)  # add
        old.store(output, result)
        return output

    x = X.astype(BF16)
    trace, wide = nki_trace(kernel, x), x.astype(float)
    assert "add" in marks(trace.why((3, 1)))
    assert {"load", "product", "add"} - set(marks(trace.why((1, 3)))) == {"add"}
    assert_close(trace.unrounded, 2 * wide.T @ wide + np.tri(16), rtol=1e-5)
    assert_close(trace.values("total")[-1], 2 * wide.T @ wide)
