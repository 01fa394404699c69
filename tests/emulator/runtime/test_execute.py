"""A launch from end to end: arguments, results, exceptions, limits and counts."""

import contextlib
import dataclasses
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pytest_nki.core.launch import TensorSpec
from pytest_nki.emulator.memory.forms import Footprint
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store


def matrix():
    return np.arange(12, dtype=np.float32).reshape(3, 4)


def double_into(source, target, fail=False):
    tile = load(source)
    nisa.tensor_scalar(tile, tile, nl.multiply, 2.0)
    nisa.dma_copy(target, tile)
    assert not fail
    return target, store(load(source))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda a: a[::-1, ::-1]])
def test_arguments_are_updated_in_place_and_only_on_success(layout):
    target = layout(np.ones((3, 4), np.float32))
    assert failure(double_into, layout(matrix()), target, True).code == "kernel-exception"
    assert (target == 1).all()
    returned, _ = run(double_into, layout(matrix()), target)
    np.testing.assert_array_equal(target, layout(matrix()) * 2)
    np.testing.assert_array_equal(returned, target)
    assert not np.shares_memory(returned, target)


def test_an_interrupt_restores_the_arguments():
    def kernel(tensor):
        double_into(tensor, tensor)
        raise KeyboardInterrupt

    tensor = matrix()
    with pytest.raises(KeyboardInterrupt):
        launch(kernel, tensor)
    np.testing.assert_array_equal(tensor, matrix())


@pytest.mark.parametrize("swapped", [False, True])
def test_one_array_passed_twice_is_two_buffers(swapped):
    tensor = matrix()
    kernel = (lambda a, b: double_into(b, a)) if swapped else double_into
    _, source_afterwards = run(kernel, tensor, tensor)
    np.testing.assert_array_equal(source_afterwards, matrix())
    np.testing.assert_array_equal(tensor, matrix() * 2)


def test_two_written_arguments_may_not_share_memory():
    tensor = matrix()
    diagnostic = failure(lambda a, b: (double_into(a, a), double_into(b, b)), tensor, tensor[1:])
    assert "writes both `a` and `b`" in diagnostic.message
    np.testing.assert_array_equal(tensor, matrix())


def test_a_read_only_array_may_be_read_but_not_written():
    frozen = np.broadcast_to(np.float32(3), (3, 4))
    assert (run(double_into, frozen, matrix())[0] == 6).all()
    assert "`target`, but that array is read-only" in failure(double_into, matrix(), frozen).message


def test_arrays_are_found_inside_tuples_and_objects():
    @dataclasses.dataclass(frozen=True)
    class Pair(nl.NKIObject):
        tensors: tuple
        scale: float = 2.0

    def kernel(pair, *, extra):
        double_into(*pair.tensors)
        return {"copy": store(load(extra)), "scale": pair.scale, "nothing": None}

    pair = Pair((matrix(), matrix()))
    result = launch(kernel, pair, kwargs={"extra": matrix()})
    np.testing.assert_array_equal(pair.tensors[1], matrix() * 2)
    np.testing.assert_array_equal(result.outputs.pop("copy"), matrix())
    assert result.outputs == {"scale": 2.0, "nothing": None}
    assert list(result.input_specs) == ["pair.tensors[0]", "pair.tensors[1]", "extra"]


def test_compiling_finds_the_tensors_under_their_neff_names_and_changes_nothing():
    target = matrix()
    result = launch(double_into, matrix(), target, mode="compile")
    spec = TensorSpec((3, 4), np.dtype(np.float32))
    assert result.input_specs == {"source": spec, "target.must_alias_input": spec}
    assert result.output_specs == {"target": spec, "output_1": spec}
    assert result.outputs is None
    np.testing.assert_array_equal(target, matrix())


@pytest.mark.parametrize("buffer", [nl.sbuf, nl.hbm])
def test_outputs_must_be_in_shared_hbm(buffer):
    def kernel(tensor):
        output = nl.ndarray(tensor.shape, tensor.dtype, buffer)
        nisa.dma_copy(output, tensor)
        return output

    diagnostic = failure(kernel, matrix())
    assert diagnostic.code == "wrong-buffer"
    assert line_of(diagnostic).startswith("output = ")


def test_returning_nothing_warns():
    [warning] = launch(lambda a: double_into(a, a) and None, matrix()).diagnostics
    assert warning.severity == "warning"
    assert "returns no tensor" in warning.message


@pytest.mark.parametrize(
    ("text", "code"), [("too wide", "kernel-exception"), ("[NCC_INKI016] no", "NCC_INKI016")]
)
def test_an_exception_keeps_its_text_line_and_code(text, code):
    def check():
        raise ValueError(text)

    def kernel():
        nl.fori_loop(0, 1, lambda _: check())

    result = launch(kernel)
    [diagnostic] = result.diagnostics
    assert (diagnostic.code, diagnostic.phase) == (code, "compile")
    assert (diagnostic.message, line_of(diagnostic)) == (
        f"ValueError: {text}",
        "raise ValueError(text)",
    )
    frames = traceback.extract_tb(result.exception.__traceback__)
    assert [frame.name for frame in frames] == ["kernel", "<lambda>", "check"]


def test_an_exception_in_a_generated_method_of_ours_is_reported_at_the_kernels_line():
    def kernel():
        hash(Footprint([], 0, 0, 0))

    assert line_of(failure(kernel)) == "hash(Footprint([], 0, 0, 0))"


def test_a_wrong_call_is_reported_at_the_call():
    diagnostic = failure(lambda: nisa.memset(nl.ndarray((1, 1), nl.int8), valeu=1))
    assert "unexpected keyword argument 'valeu'" in diagnostic.message
    assert "valeu=1" in line_of(diagnostic)


def test_a_broken_rule_outranks_an_earlier_fault():
    def kernel(tensor):
        load(tensor[nisa.register_alloc(9)])
        return tensor[:, :5]

    codes = [each.code for each in launch(kernel, matrix()).diagnostics]
    assert codes == ["static-oob", "NRT_EXEC_OOB"]


def test_a_kernel_cannot_catch_a_finding_away():
    def kernel(tensor):
        with contextlib.suppress(BaseException):
            tensor[7]
        return tensor

    assert failure(kernel, matrix()).code == "static-oob"


def test_nan_fails_only_on_request_and_at_the_line_that_made_it():
    def kernel(tensor):
        tile, inverse = load(tensor), nl.ndarray(tensor.shape, tensor.dtype)
        nisa.reciprocal(inverse, tile)
        nisa.tensor_tensor(tile, tile, inverse, nl.multiply)
        nisa.tensor_scalar(inverse, tile, nl.add, 1.0)
        return store(inverse)

    assert np.isnan(run(kernel, matrix())).sum() == 1
    assert not launch(kernel, matrix() + 1, fail_on_nan=True).diagnostics
    diagnostic = failure(kernel, matrix(), fail_on_nan=True)
    assert diagnostic.number == 1003
    assert "tensor_tensor" in line_of(diagnostic)
    assert diagnostic.evidence[1].endswith("has 1 NaN, the first at [0, 0]")
    arrived = failure(kernel, matrix() * np.nan, fail_on_nan=True)
    assert "from `tensor` (float32[3, 4]), which came with NaN" in arrived.evidence[0]


@pytest.mark.parametrize("swallows", [False, True])
def test_the_time_limit_ends_a_loop_of_plain_python(swallows):
    def kernel():
        with contextlib.suppress(*[BaseException] * swallows):
            count = 0
            while count >= 0:
                count += 1

    diagnostic = failure(kernel, timeout=0.05)
    assert diagnostic.headline == "NRT_TIMEOUT (5): the kernel ran past the limit of 0.05 s"
    assert swallows or "count" in line_of(diagnostic)


def test_a_launch_within_its_limit_is_left_alone():
    assert run(lambda: 5, timeout=600) == 5


def test_counts_are_exact():
    def kernel(tensor):
        total = nl.ndarray((4, 4), nl.float32, nl.psum)
        for _ in range(3):
            tile = load(tensor)
            nisa.nc_matmul(total, tile, tile)
        nisa.memset(tile, 0.0, engine=nisa.engine.gpsimd)
        return store(total)

    counts = launch(kernel, matrix(), mode="benchmark").counts
    assert counts.instructions == {"dma": 4, "gpsimd": 1, "tensor": 3, "vector": 1}
    assert (counts.dma_transfers, counts.dma_bytes) == (4, 3 * 48 + 64)
    assert (counts.peak_sbuf_bytes, counts.peak_psum_bytes) == (16, 16)
    [matmul] = [line for line in counts.by_line if "nc_matmul" in line.location.text]
    assert (matmul.instructions, matmul.matmul_operations) == (3, 3 * 3 * 4 * 4)
    assert launch(kernel, matrix(), mode="benchmark", lnc=2).counts.dma_transfers == 8


def test_launches_in_different_threads_keep_apart():
    def kernel(tensor):
        tile = load(tensor)
        for _ in range(300):
            nisa.tensor_scalar(tile, tile, nl.add, 1.0)
        return store(tile)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: launch(kernel, matrix() * n, mode="benchmark"), range(4)))
    for factor, result in enumerate(results):
        np.testing.assert_array_equal(result.outputs, matrix() * factor + 300)
        assert result.counts.instructions["vector"] == 300
