"""Decorators, grids, and telling the two APIs apart."""

import functools
import json

import numpy as np
import pytest

from pytest_nki import NkiRuntimeError, NkiSetupError, nki_expect_oob
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.cli.main import main
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.transport.packing import pack_call
from tests.emulator import support as current
from tests.legacy.support import failure, launch, nisa, nki, nl, numbers, output, run, same

X = numbers(4, 8)


def double(x):
    return output(nl.load(x) * 2)


@pytest.mark.parametrize(
    "decorate",
    [
        nki.jit,
        nki.jit(),
        nki.jit(mode="simulation", platform_target="trn2"),
        nki.trace,
        nki.baremetal,
        nki.baremetal(save_neff_name="file.neff"),
        nki.benchmark(warmup=1, iters=2),
        nki.profile(working_directory="/nowhere"),
        lambda function: functools.partial(nki.simulate_kernel, function),
        lambda function: nki.baremetal()(nki.jit(function)),
    ],
)
def test_every_decorator_launches(nki_device, decorate):
    same(decorate(double)(X), 2 * X)


def test_benchmark_reports_no_latency(nki_device):
    kernel = nki.benchmark(double)[1]
    kernel(X)
    with pytest.raises(NkiSetupError, match="no latency"):
        kernel.benchmark_result.nc_latency.get_latency_percentile(50)


def test_a_kernel_may_write_an_argument_and_return_nothing():
    result = np.zeros_like(X)
    outcome = launch(nki.trace(lambda x, out: nl.store(out, nl.load(x))), X, result)
    assert (outcome.outputs, outcome.diagnostics) == (None, [])
    same(result, X)


def test_a_kernel_inside_a_kernel_is_a_call():
    inner = nki.jit(double)
    same(run(nki.jit(lambda x: inner(inner(x))), X), 4 * X)
    assert "with a grid" in failure(nki.jit(lambda x: inner[2](x)), X).message


@nki.jit
def positions():
    """Each program stores its own number."""
    assert nl.program_ndim() == 2
    result = nl.ndarray((nl.num_programs(0), nl.num_programs(1)), nl.int32, buffer=nl.shared_hbm)
    i, j = nl.program_id(0), nl.program_id(axis=1)
    nl.store(result[i, j], 10 * i + j)
    return result


@pytest.mark.parametrize(
    ("axis", "plain", "lnc"),
    [
        (4, 4, None),
        (np.int64(4), 4, None),
        (nl.nc(1) * 4, ["spmd_dim", ["nc", 1], 4], 1),
        (nl.nc(2) * 2, ["spmd_dim", ["nc", 2], 2], 2),
        (nl.spmd_dim(2, nl.nc(2)), ["spmd_dim", 2, ["nc", 2]], 2),
    ],
)
def test_grids(axis, plain, lnc):
    kernel = resolve_kernel(positions[axis, 3])
    travelled = json.loads(json.dumps(kernel.grid))
    assert (travelled, kernel.lnc) == ([plain, 3], lnc)
    for each in kernel, positions[travelled]:
        same(run(each), 10 * np.arange(4)[:, None] + np.arange(3))


def test_a_grid_without_nc_runs_once_at_lnc_2():
    same(run(positions[2, 1], lnc=2), [[0], [10]])


@pytest.mark.parametrize(
    ("axis", "shares_a_core"), [(nl.nc(2) * 2, [1]), (2 * nl.nc(2), [2]), (4, [1, 2, 3])]
)
def test_programs_on_different_cores_race(axis, shares_a_core):
    """The assignments of programs to cores are those in the reference of ``nl.nc``."""

    @nki.jit
    def kernel(result, rival):
        if nl.program_id(0) in (0, rival):
            nl.store(result, nl.program_id(0))

    for rival in 1, 2, 3:
        errors = launch(kernel[axis], X.copy(), rival).errors
        assert [each.code for each in errors] == ([] if rival in shares_a_core else ["core-race"])


def test_a_grid_that_is_too_small_leaves_output_unwritten():
    @nki.jit
    def kernel(x):
        result = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        nl.store(result[nl.program_id(0)], 1)
        return result

    assert failure(kernel[3], X).code == "unwritten-output"


@pytest.mark.parametrize(
    "grid", [lambda: 0, lambda: 2.0, lambda: nl.nc(4), lambda: (nl.nc(2),) * 2, lambda: (10**9,)]
)
def test_bad_grids(grid):
    with pytest.raises(NkiSetupError, match="bad-argument"):
        positions[grid()]


def only_through_a_helper(x):
    return double(x)


def test_undecorated_functions_are_recognised():
    load, current_language = nl.load, current.nl

    def imports_for_itself():
        import neuronxcc.nki.language as language

        return language.program_ndim()

    def current_with_a_legacy_helper(x):
        return current_language.load(double(x))

    legacy = [double, only_through_a_helper, lambda x: load(x), imports_for_itself]
    for function in *legacy, functools.partial(double, X):
        assert resolve_kernel(function).legacy
    for function in current.load, current_with_a_legacy_helper, lambda x: x:
        assert not resolve_kernel(function).legacy
    same(run(only_through_a_helper, X), 2 * X)


def test_the_grid_of_a_kernel_that_the_sdk_decorated():
    decorated = type("Kernel", (), {"__module__": "neuronxcc.nki.compile", "__call__": print})()
    decorated.func, decorated.grid = double, [4, 2]
    kernel = resolve_kernel(decorated)
    assert (kernel.function, kernel.legacy, kernel.grid) == (double, True, (4, 2))


@pytest.mark.parametrize("legacy", [True, False])
def test_a_dtype_travels_under_the_name_of_the_kernels_api(legacy):
    """The two APIs share their dtypes here, but not in the SDK."""
    kernel = resolve_kernel((nki if legacy else current.nki).jit(lambda dtype: None))
    with provided_modules(even_over_sdk=True):
        manifest = json.dumps(pack_call(kernel, (nl.bfloat16,), {}).manifest["args"])
    assert '"neuronxcc.nki.language"' in manifest if legacy else '"nki.language"' in manifest


def test_the_legacy_api_inside_a_current_kernel():
    found = failure(current.nki.jit(double), X)
    assert "cannot be used inside a kernel of the current API" in found.message


GATHER = """
import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl
import numpy as np

@nki.jit
def every_fifth(table):
    result = nl.ndarray((32, 4), dtype=table.dtype, buffer=nl.shared_hbm)
    rows = nisa.iota(5 * nl.arange(32)[:, None], dtype=np.int32)
    tile = nl.ndarray((32, 4), dtype=table.dtype)
    nisa.dma_copy(dst=tile, src=table[rows, nl.arange(4)[None, :]])
    nl.store(result, tile)
    return result

every_fifth(np.ones((100, 4), np.float32))
"""


def test_a_script_that_reads_outside(tmp_path, capsys):
    script = tmp_path / "gather.py"
    script.write_text(GATHER)
    assert main(["run", str(script)]) == 1
    report = capsys.readouterr().err
    assert "NRT_EXEC_OOB" in report
    assert "gather.py:12" in report
    assert "index 100 in partition 20 is outside `table` (float32[100, 4])" in report


@nki.jit
def gather(table, step):
    rows = nisa.iota(step * nl.arange(2)[:, None], dtype=np.int32)
    return output(nl.load(table[rows, nl.arange(8)[None, :]]))


@nki_expect_oob
def test_the_marker_expects_a_legacy_fault(nki_run):
    nki_run(gather, X, 4)


def test_a_direct_call_raises(nki_device):
    same(gather(X, 3), X[[0, 3]])
    with pytest.raises(NkiRuntimeError, match="NRT_EXEC_OOB"):
        gather(X, 4)
