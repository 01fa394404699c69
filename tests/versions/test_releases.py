"""Names, parameters, rules and arithmetic under each release. Facts: AWS's release notes."""

import dataclasses
import functools
import importlib
import inspect

import numpy as np
import pytest

from pytest_nki.backends.import_hook import held_to, provided_modules
from pytest_nki.core.releases import NAMES, PARAMETERS, RELEASES
from tests.emulator.support import failure, launch, line_of, load, nisa, nki, nl, run, store

X = np.arange(32, dtype=np.float32).reshape(4, 8)
COLUMN = X[:, :1].copy()


def found(kernel, *args, **options):
    return [(each.severity, each.code) for each in launch(kernel, *args, **options).diagnostics]


def refusing(kernel, *args, **options):
    """The releases under which the launch fails."""
    return [each for each in RELEASES if launch(kernel, *args, version=each, **options).errors]


def copy(x):
    return store(load(x))


def test_the_version_and_the_names_are_those_of_the_release():
    with held_to("0.3"):
        assert nki.__version__ == "0.3.0"
        assert hasattr(nl, "load")
        assert not hasattr(nl, "fori_loop")
        assert "fori_loop" not in nl.__all__
        assert not hasattr(nl.tile_size, "sbuf_fmax")
    assert nki.__version__ == "0.6.0"
    assert hasattr(nl, "fori_loop")
    assert hasattr(nl, "if_else")


@pytest.mark.parametrize(("module", "release"), [("nki.lnc", "0.7"), ("neuronxcc.nki.isa", "0.8")])
def test_a_module_that_the_release_lacks_does_not_import(module, release):
    with provided_modules(even_over_sdk=True):
        before = importlib.import_module(module)
        with held_to(release), pytest.raises(ModuleNotFoundError, match=f"NKI {release} does not"):
            importlib.import_module(module)
        assert importlib.import_module(module) is before


def test_the_table_names_only_what_the_emulator_has():
    def look_up(path):
        top, *names = path.split(".")
        return functools.reduce(getattr, names, importlib.import_module(top))

    with provided_modules(even_over_sdk=True):
        for name in NAMES:
            owner, _, attribute = name.rpartition(".")
            assert attribute in dir(look_up(owner)) or "tensor_copy_dynamic" in name
        for name in PARAMETERS:
            function, _, parameter = name.rpartition(".")
            assert parameter in inspect.signature(look_up(function)).parameters, name


def test_a_newer_name_is_the_kernels_error():
    def kernel(x):
        return store(load(x).permute((0, 1)))

    diagnostic = failure(kernel, X, version="0.4")
    assert diagnostic.code == "unsupported-in-version"
    assert "NkiTensor.permute, which exists since NKI 0.5" in diagnostic.message
    assert "permute" in line_of(diagnostic)
    assert refusing(kernel, X) == ["0.2", "0.3", "0.4"]


def test_a_removed_name_says_what_replaced_it():
    def kernel():
        return nisa.tensor_copy_dynamic_src

    diagnostic = failure(kernel)
    assert (diagnostic.code, diagnostic.phase) == ("unsupported-in-version", "compile")
    assert "until NKI 0.3" in diagnostic.message
    assert "scalar_offset" in diagnostic.help[0]
    assert failure(kernel, version="0.3").code == "not-emulated"


def test_a_newer_parameter_is_refused_and_can_be_waived():
    def kernel(x):
        tile = nl.ndarray(x.shape, x.dtype)
        nisa.dma_copy(tile, x, priority=None)
        return store(tile)

    assert refusing(kernel, X) == ["0.2", "0.3"]
    assert "`priority`, which exists since NKI 0.4" in failure(kernel, X, version="0.3").message
    np.testing.assert_array_equal(
        run(kernel, X, version="0.3", allow=["unsupported-in-version"]), X
    )


def positional_oob_mode(x):
    tile = nl.ndarray(x.shape, x.dtype)
    nisa.dma_copy(tile, x, nisa.oob_mode.error)
    return store(tile)


def scales_before_operator(x):
    total = nl.ndarray(x.shape, x.dtype)
    nisa.dma_compute(total, [x, x], [1.0, 1.0], nl.add)
    return store(total)


def adds_on_arrival(x):
    tile = load(x)
    nisa.dma_copy(tile, x, dst_rmw_op=nl.add)
    return store(tile)


def moves_a_constant(x):
    nisa.register_move(nisa.register_alloc(0), imm=3)
    return copy(x)


def marks_the_partitions(x):
    tile = nl.ndarray((nl.par_dim(4), 8), x.dtype)
    nisa.dma_copy(tile, x)
    return store(tile)


def loops_in_python(x):
    tile = load(x)
    for _ in nl.dynamic_range(1):
        nisa.tensor_tensor(tile, tile, tile, nl.add)
    return store(tile)


def waits_on_a_register(x):
    register = nisa.register_alloc(0)
    while register:
        pass
    return copy(x)


@nki.jit(platform_target="trn2")
def names_its_target(x):
    return copy(x)


@pytest.mark.parametrize(
    ("kernel", "last_release", "factor"),
    [
        (positional_oob_mode, "0.3", 1),
        (scales_before_operator, "0.2", 2),
        (adds_on_arrival, "0.2", 2),
        (moves_a_constant, "0.2", 1),
        (marks_the_partitions, "0.2", 1),
        (names_its_target, "0.2", 1),
        (loops_in_python, "0.6", 2),
        (waits_on_a_register, "0.6", 1),
    ],
)
def test_an_outdated_form_runs_then_fails_and_with_no_version_warns(kernel, last_release, factor):
    following = RELEASES[RELEASES.index(last_release) + 1]
    assert found(kernel, X, version=last_release) == []
    np.testing.assert_array_equal(run(kernel, X, version=last_release), X * factor)
    assert found(kernel, X, version=following) == [("error", "unsupported-in-version")]
    (warning,) = launch(kernel, X).diagnostics
    assert (warning.severity, warning.code) == ("warning", "unsupported-in-version")
    assert f"since NKI {following}" in warning.message
    np.testing.assert_array_equal(run(kernel, X), X * factor)


def returns_private_hbm(x):
    output = nl.ndarray(x.shape, x.dtype, nl.hbm)
    nisa.dma_copy(output, x)
    return output


def stores_from_psum(x):
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nisa.dma_copy(output, load(x, nl.psum))
    return output


def names_its_buffer(x):
    tile = nl.ndarray(x.shape, x.dtype, "sbuf")
    nisa.dma_copy(tile, x)
    return store(tile)


def fills_integers_with_a_float(x):
    nisa.memset(nl.ndarray((4, 8), nl.int32), 2.0)
    return copy(x)


def converts_by_hardware(x):
    nisa.dma_copy(nl.ndarray(x.shape, nl.float16), x, dge_mode=nisa.dge_mode.hwdge)
    return copy(x)


@pytest.mark.parametrize(
    "kernel",
    [returns_private_hbm, stores_from_psum, names_its_buffer, converts_by_hardware],
)
def test_a_rule_of_0_3_says_so_and_spares_0_2(kernel):
    np.testing.assert_array_equal(run(kernel, X, version="0.2"), X)
    assert refusing(kernel, X) == list(RELEASES[1:])
    assert "since NKI 0.3" in str(failure(kernel, X))


def test_a_float_fills_an_integer_tile_only_in_0_2():
    assert refusing(fills_integers_with_a_float, X)[0] == "0.3"


def test_a_register_is_an_index_from_0_7():
    def kernel(x):
        return copy(x[nl.ds(nisa.register_alloc(1), 2), :])

    assert refusing(kernel, X) == ["0.2", "0.3", "0.4", "0.5", "0.6"]
    np.testing.assert_array_equal(run(kernel, X), X[1:3])


def test_a_list_is_no_argument_from_0_3():
    def kernel(x, sizes):
        return copy(x)

    assert refusing(kernel, X, [1]) == ["0.3", "0.4", "0.5", "0.6", "0.7"]
    assert refusing(kernel, X, (1,)) == []


def divides(x, y):
    return store(nl.divide(load(x), load(y)))


def adds(x, y):
    return store(nl.add(load(x), load(y)))


def multiplies_matrices(x, y):
    return store(nl.matmul(load(x), load(y)))


def copies_from_psum(x):
    return store(nl.copy(load(x, nl.psum)))


def takes_a_root_from_psum(x):
    return store(nl.rsqrt(load(x, nl.psum)))


@pytest.mark.parametrize(
    ("kernel", "args", "releases", "with_no_version"),
    [
        (divides, (X, X + 1), "0.3 0.4 0.5 0.6 0.7 0.8", ["warning"]),
        (adds, (X, COLUMN), "0.3 0.4 0.5 0.6", []),
        (multiplies_matrices, (X, X.T.copy()), "0.3 0.4 0.5 0.6 0.7", ["warning"]),
        (copies_from_psum, (X,), "0.3 0.4 0.5", []),
        (takes_a_root_from_psum, (X + 1,), "0.5 0.6 0.7 0.8", ["error"]),
    ],
)
def test_a_known_issue_is_an_error_under_the_releases_that_have_it(
    kernel, args, releases, with_no_version
):
    assert [each for each in refusing(kernel, *args) if each != "0.2"] == releases.split()
    assert [severity for severity, _ in found(kernel, *args)] == with_no_version


def test_copy_rounds_integers_until_0_5():
    def kernel(x):
        return store(nl.copy(load(x)))

    large = np.full((1, 1), 2**24 + 1, np.int32)
    assert run(kernel, large, version="0.5").item() == 2**24
    assert run(kernel, large, version="0.6").item() == run(kernel, large).item() == 2**24 + 1


class Size(nl.NKIObject):
    rows: int


@dataclasses.dataclass
class DataSize(nl.NKIObject):
    rows: int


def test_only_dataclasses_compare_by_fields_from_0_7():
    def kernel():
        return Size(1) == Size(1), DataSize(1) == DataSize(1)

    assert run(kernel, version="0.6") == run(kernel) == (True, True)
    assert run(kernel, version="0.7") == (False, True)


def sizes_of(x):
    return [size for size in x.shape]  # noqa: C416


def test_the_subset_is_checked_until_0_6_in_code_that_never_runs():
    def kernel(x):
        if x.shape[0] > 100:
            sizes_of(x)
        return copy(x)

    assert refusing(kernel, X) == ["0.2", "0.3", "0.4", "0.5", "0.6"]
    assert found(kernel, X) == []
    diagnostic = failure(kernel, X, version="0.6")
    assert (diagnostic.code, diagnostic.location.function) == ("python-subset", "sizes_of")
    assert "in kernel" in diagnostic.notes[0]
    assert "until NKI 0.6" in diagnostic.notes[-1]
    assert found(kernel, X, version="0.6", allow=["python-subset"]) == []
