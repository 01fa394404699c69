"""The routes to a NEFF, the isolation of each compile, and why one fails."""

import ml_dtypes
import numpy as np
import pytest

from pytest_nki.backends.neuron import progress
from pytest_nki.diagnostics.neff import read_neff
from tests.neuron.bench import X, is_alive
from tests.neuron.kernels import copy, picky, victim


def test_a_compile_is_isolated_from_the_users_variables(cold, monkeypatch):
    for name, value in {
        "NKI_SIMULATOR": "1",
        "NKI_ARTIFACTS_DIR": "relative",
        "NKI_ENABLE_TRACE_CACHE": "1",
        "NKI_COMPILE_CACHE_URL": "/shared",
        "NEURON_PLATFORM_TARGET_OVERRIDE": "trn3",
        "NEURON_CC_FLAGS": "--verbose=35 --target inf2",
    }.items():
        monkeypatch.setenv(name, value)
    cold.host.change(missing=["device", "libnrt"])
    result = cold.passes(copy, X, mode="compile", device="inf2", cc_flags=("-O1",))
    assert result.neff.read_bytes() == (cold.folder / "compiler/kernel.neff").read_bytes()
    (compiled,) = cold.host.events("compile")
    variables = compiled["variables"]
    assert (compiled["target"], compiled["flags"]) == ("inf2", ["--verbose=35", "-O1"])
    assert variables["NKI_ARTIFACTS_DIR"] == str(cold.folder / "compiler")
    assert variables["NKI_ENABLE_TRACE_CACHE"] == "0"
    assert variables["NKI_COMPILE_CACHE_URL"] != "/shared"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cc_flags": ("--target=trn1",)}, "--target trn1 contradicts this launch"),
        ({"cc_flags": ("--lnc", "2")}, "--lnc 2 contradicts this launch"),
        ({"cc_flags": ("--name='open",)}, "cannot read the compiler flags"),
        ({"env": {"NKI_SIMULATOR": "1"}}, "env= cannot set NKI_SIMULATOR"),
    ],
)
def test_settings_that_contradict_the_launch_are_refused(bench, options, complaint):
    error = bench.fails(copy, X, mode="compile", **options)
    assert error.code == "bad-setting"
    assert complaint in error.message


def test_a_changed_private_interface_falls_back_to_the_documented_route(cold):
    cold.host.change(private_interface="changed", compile={"copy": "other-name"})
    assert cold.passes(copy, X, mode="compile").neff.stat().st_size
    assert not cold.host.events("init")


def test_a_private_interface_that_loses_the_lnc_is_not_trusted(cold):
    cold.host.change(private_interface="forgets the LNC")
    assert read_neff(cold.passes(copy, X, mode="compile", lnc=2).neff).lnc == 2


def test_an_sdk_that_cannot_compile_without_a_core_gets_a_leased_one(cold):
    cold.host.change(private_interface="absent", runtime_before_compiling=True)
    np.testing.assert_array_equal(cold.passes(copy, X).outputs, X)
    assert [started["cores"] for started in cold.host.events("init")] == [[0], [0]]
    error = cold.fails(copy, X, mode="compile", device="trn3")
    assert error.message.startswith("this SDK compiles only where it can run")


def test_a_neff_in_a_format_that_we_cannot_read_still_runs(cold):
    cold.host.change(private_interface="absent", compile={"copy": "new-format"})
    tiny = X.astype(ml_dtypes.float8_e4m3)  # which the runtime calls int8
    result = cold.passes(copy, tiny)
    assert (result.outputs.dtype, result.outputs.tobytes()) == (tiny.dtype, tiny.tobytes())


def test_a_code_found_only_in_the_compilers_log_is_reported_and_never_cached(cold):
    cold.host.change(compile={"victim": "[NCC_ITEN406] Too many partition dimensions detected"})
    error = cold.fails(victim, X, mode="compile")
    assert (error.code, error.phase) == ("NCC_ITEN406", "compile")
    assert not error.blames_host
    assert "exit code 70" in (cold.folder / "compile.log").read_text()
    cold.host.change(compile={})
    assert cold.passes(victim, X, mode="compile").neff_cached is False


def test_the_kernels_own_exception_keeps_its_text_and_line(bench):
    error = bench.fails(picky, X, mode="compile")
    assert (error.code, error.phase) == ("kernel-exception", "compile")
    assert "needs 128 rows" in error.message
    assert error.location.path.endswith("tests/neuron/kernels.py")
    assert error.location.text.strip().startswith("assert source.shape[0] == 128")


def test_a_lost_kernel_file_gets_one_clean_retry(cold):
    cold.host.change(compile={"copy": "lose-file-once", "victim": "lose-file"})
    assert "NCC_EVRF059" in cold.passes(copy, X, mode="compile").notices[0]
    error = cold.fails(victim, X, mode="compile")
    assert cold.host.compiled() == ["copy", "copy", "victim", "victim"]
    assert (error.code, error.blames_host) == ("NCC_EVRF059", True)
    assert f"at {cold.folder}/compiler-2/71adab98/kernel_artifact, " in str(error)
    assert "at 71adab98/kernel_artifact below" in str(error)


def test_a_crash_of_the_front_end_is_no_compile_error(cold):
    cold.host.change(trace={"victim": "crash"})
    error = cold.fails(victim, X, mode="compile")
    assert (error.code, error.phase) == ("worker-crash", "runtime")
    assert "SIGSEGV" in error.message
    assert error.blames_host
    assert cold.launch(victim, X).executed is False


@pytest.mark.parametrize(
    ("behaviour", "code"),
    [
        ({"victim": "crash"}, "worker-crash"),
        ({"victim": "[F137] neuronx-cc was forcibly killed"}, "F137"),
        ({"victim": "[NCC_INLA001] write failed: Disk quota exceeded"}, "NCC_INLA001"),
        ({"victim": "exit:1:OSError: [Errno 28] No space left on device"}, "artifacts-unwritable"),
        ({"victim": "exit:127:"}, "backend-unavailable"),
        (
            {"victim": "exit:70:libarchive.so.13: cannot open shared object file"},
            "backend-unavailable",
        ),
        ({"*": "exit:70:"}, "backend-unavailable"),
    ],
)
def test_a_fault_of_the_host_is_not_the_kernels(cold, behaviour, code):
    cold.host.change(compile=behaviour)
    error = cold.fails(victim, X, mode="compile")
    assert (error.code, error.blames_host) == (code, True)


def test_a_silent_refusal_is_the_kernels_if_another_kernel_compiles(cold):
    cold.host.change(compile={"victim": "exit:70:"})
    error = cold.fails(victim, X, mode="compile")
    assert (error.phase, error.blames_host) == ("compile", False)


def test_a_long_compile_shows_progress_and_an_endless_one_is_stopped(cold, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_AFTER_S", 1)
    cold.host.change(compile={"victim": "hang"})
    cold.configure(compile_timeout=4)
    error = cold.fails(victim, X, mode="compile")
    assert (error.code, error.phase) == ("compile-timeout", "setup")
    assert cold.said == ["compiling victim for trn2, 1 s so far"]
    assert not any(is_alive(event["pid"]) for event in cold.host.events("hanging"))


def test_what_changes_the_neff_misses_the_cache_and_nothing_else_does(cold, monkeypatch):
    def new_run(**changes):
        cold.host.change(**changes)
        cold.backend.close()
        cold.backend = type(cold.backend)()

    def is_cached(*args, **options):
        return cold.passes(copy, *args, mode="compile", **options).neff_cached

    assert not is_cached(X)
    monkeypatch.setenv("NEURON_RT_VISIBLE_CORES", "0")
    new_run()
    assert is_cached(X + 1, timeout=5, fail_on_nan=True)
    assert not is_cached(X, lnc=2)
    assert not is_cached(X, device="trn3")
    assert not is_cached(X, env={"NKI_DEBUG_INFO": "True"})
    new_run(compiler_version="2.28.0.0")
    assert not is_cached(X)
    new_run(nki_version="")
    assert not is_cached(X)
    assert not is_cached(X)
