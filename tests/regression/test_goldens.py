import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pytest_nki.core.array_files import load_arrays, save_arrays
from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, dtype_named
from pytest_nki.regression.golden_files import Golden, Origin, read_golden, write_golden

ONE = """
    def test_it(nki_run, nki_golden, nki_device):
        nki_golden(nki_run(scale, X, knob(nki_device.name, knob("FACTOR"))))
"""
THREE = """
    def test_a(nki_golden):
        nki_golden(X)
        if knob("SECOND"):
            nki_golden(X + 1, "second")

    @pytest.mark.skipif(not knob("RUN_B"), reason="not today")
    def test_b(nki_golden):
        nki_golden(X)

    if knob("HAVE_C"):
        class TestC:
            @pytest.mark.parametrize("n", [1])
            def test_c(self, nki_golden, n):
                nki_golden(X)
"""


def golden_path(project, name="test_it.npz"):
    return project.path / "nki_goldens" / "test_it" / name


def unused(result):
    lines = result.stdout.lines
    start = next((at for at, line in enumerate(lines) if "unused golden" in line), len(lines))
    return [Path(line).name for line in lines[start:] if line.startswith("  nki_goldens")]


def test_a_golden_is_missing_then_stored_then_guards_the_output(project, monkeypatch):
    project.write(ONE)
    missing = project.run()
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(
        ["E*no golden nki_goldens/test_it/test_it.npz*", "E*--nki-update*"]
    )
    assert project.goldens() == {}
    project.update().stdout.fnmatch_lines(["wrote 1 golden:", "  nki_goldens/test_it/test_it.npz"])
    project.run(device="all").assert_outcomes(passed=4)
    monkeypatch.setenv("FACTOR", "3")
    project.run().stdout.fnmatch_lines(
        ["E*expected [*] 1.5", "E*golden: *made on the emulator, as trn2", "E*--nki-update"]
    )
    project.update().assert_outcomes(passed=1)
    assert list(project.goldens()) == ["test_it.npz"]
    project.run(device="inf2").assert_outcomes(passed=1)


def test_an_update_leaves_a_golden_that_still_holds(project, monkeypatch):
    project.write(ONE)
    project.update()
    before = project.goldens()
    monkeypatch.setenv("FACTOR", "2.00001")
    project.update(device="all").stdout.no_fnmatch_line("wrote*")
    assert project.goldens() == before


@pytest.mark.parametrize("name", DEVICE_DTYPE_NAMES)
def test_every_dtype_is_stored_bit_for_bit(tmp_path, name):
    bits = np.arange(256, dtype=np.uint8) % (2 if name == "bool" else 255)
    array = bits.view(dtype_named(name)).reshape(8, -1)
    write_golden(tmp_path / "it.npz", Golden({"output": array}, Origin("t", "trn2", "emulator")))
    stored = read_golden(tmp_path / "it.npz").arrays["output"]
    assert (stored.dtype, stored.shape) == (array.dtype, array.shape)
    assert stored.tobytes() == bits.tobytes()
    with np.load(tmp_path / "it.npz", allow_pickle=False) as plain:
        assert plain["output"].tobytes() == bits.tobytes()


def test_names_numbers_structures_and_tolerances(project, monkeypatch):
    project.write("""
        def test_it(nki_golden):
            off = np.float32(knob("OFF", 0))
            nki_golden((X, {"nan": np.float32([np.nan, 1])}))
            nki_golden([1, 2, 3])
            nki_golden(X + off, "loose", atol=0.1)
            nki_golden(X, name="../../Odd name")
    """)
    project.update().assert_outcomes(passed=1)
    assert sorted(project.goldens()) == [
        "test_it,2.npz",
        "test_it.npz",
        "test_it~Odd-name+35fd5cd1.npz",
        "test_it~loose.npz",
    ]
    monkeypatch.setenv("OFF", "0.09")
    project.run().assert_outcomes(passed=1)
    monkeypatch.setenv("OFF", "0.11")
    project.run().assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("(X.astype(np.float16), X)", "the dtype is float16, but the golden's is float32"),
        ("(X,)", "output[1]: it is in the golden, but not in this output"),
        ("(X, X, X)", "output[2]: the golden holds only output[0], output[1]"),
        ("(X, X[:1])", "the shape is (1, 16), but (8, 16) is expected"),
        ("None", "there is no array in None"),
        ("X, X", "a golden's name must be text"),
    ],
)
def test_another_kind_of_output_fails(project, value, words):
    project.write("def test_it(nki_golden): nki_golden((X, X))")
    project.update()
    project.write(f"def test_it(nki_golden): nki_golden({value})")
    result = project.run()
    result.assert_outcomes(failed=1)
    assert words in result.stdout.str()


def test_one_name_for_two_different_outputs_fails_even_in_an_update(project):
    project.write("def test_it(nki_golden): nki_golden(X, 'a'); nki_golden(X + 1, 'a')")
    project.update().stdout.fnmatch_lines(["E*already used that name*"])


def test_a_device_that_differs_gets_its_own_golden(project, monkeypatch):
    project.write(ONE)
    project.update()
    shared = project.goldens()["test_it.npz"]
    monkeypatch.setenv("trn3", "5")
    project.run(device="all").assert_outcomes(passed=3, failed=1)
    project.update(device="trn3").stdout.fnmatch_lines(["*test_it@trn3.npz (for trn3 alone*"])
    assert project.goldens()["test_it.npz"] == shared
    project.run(device="all").assert_outcomes(passed=4)


@pytest.mark.parametrize(
    ("change", "files"),
    [("FACTOR", ["test_it.npz"]), ("trn2", ["test_it.npz", "test_it@trn2.npz"])],
)
def test_an_update_on_all_devices_suits_them_all(project, monkeypatch, change, files):
    project.write(ONE)
    project.update(device="all")
    assert list(project.goldens()) == ["test_it.npz"]
    monkeypatch.setenv(change, "5")
    project.update(device="all").assert_outcomes(passed=4)
    assert sorted(project.goldens()) == files
    project.run(device="all").assert_outcomes(passed=4)


def test_copies_that_an_unfinished_update_left_are_merged_by_the_next(project):
    project.write(ONE)
    project.update()
    golden_path(project).rename(golden_path(project, "test_it@trn2.npz"))
    shutil.copy(golden_path(project, "test_it@trn2.npz"), golden_path(project, "test_it@inf2.npz"))
    project.update(device="inf2,trn2").assert_outcomes(passed=2)
    assert list(project.goldens()) == ["test_it.npz"]


def test_hardware_replaces_an_emulated_golden_but_not_the_reverse(project, monkeypatch):
    project.write(ONE)
    project.update()
    project.update(backend="neuron").assert_outcomes(passed=1)
    assert read_golden(golden_path(project)).origin.backend == "neuron"
    from_hardware = project.goldens()
    project.update().assert_outcomes(passed=1)
    monkeypatch.setenv("FACTOR", "3")
    refused = project.update()
    refused.assert_outcomes(failed=1)
    refused.stdout.fnmatch_lines(["E*made on trn2 hardware", "E*does not replace a golden from*"])
    assert project.goldens() == from_hardware
    project.update(device="all").assert_outcomes(passed=3, failed=1)
    assert project.goldens()["test_it.npz"] == from_hardware["test_it.npz"]


def rewrite_metadata(path, **changes):
    stored = load_arrays(path)
    save_arrays(path, stored.arrays, stored.metadata | changes)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"\x93NUMPY") + 200] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "it is damaged"),
        (lambda path: path.write_bytes(b""), "it is damaged"),
        (flip_a_bit, "it is damaged"),
        (lambda path: rewrite_metadata(path, version=2), "version is 2*upgrade pytest-nki"),
        (lambda path: rewrite_metadata(path, backend=None), "it is damaged"),
        (lambda path: rewrite_metadata(path, format="other"), "is not a golden"),
    ],
)
def test_a_golden_that_cannot_be_read_fails_and_is_never_overwritten(project, damage, words):
    project.write(ONE)
    project.update()
    damage(golden_path(project))
    before = project.goldens()
    for result in (project.run(), project.update()):
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines([f"E*cannot read nki_goldens/test_it/test_it.npz: *{words}*"])
    assert project.goldens() == before


def test_a_folder_that_cannot_be_written_is_named(project):
    project.write(ONE)
    (project.path / "nki_goldens").write_text("in the way")
    project.update().stdout.fnmatch_lines(["E*cannot write nki_goldens/test_it/test_it.npz*"])


def test_files_of_format_version_1_still_open(project):
    shutil.copytree(Path(__file__).parent / "stored_v1", project.path, dirs_exist_ok=True)
    project.write("""
        import ml_dtypes

        @pytest.mark.parametrize("n", [3])
        def test_it(nki_golden, nki_benchmark, n):
            nki_golden({"x": np.array([1.5, n], ml_dtypes.bfloat16)}, "Name")
            nki_benchmark(scale, X)
    """)
    project.run().assert_outcomes(passed=1)


def test_parallel_updates_lose_nothing(project, monkeypatch):
    project.write("""
        @pytest.mark.parametrize("n", range(6))
        def test_it(nki_golden, nki_benchmark, nki_device, n):
            factor = n + 1.0 + (nki_device.name == "trn3" and n % 2)
            nki_golden(nki_benchmark(scale, X, factor, nki_device.generation).outputs)
    """)
    project.update("-n4", device="all").assert_outcomes(passed=24)
    assert len(project.goldens()) == 6 + 3
    result = project.run(device="all")
    result.assert_outcomes(passed=24)
    assert unused(result) == []


@pytest.mark.parametrize("fatal_write", [2, 3])
def test_an_update_killed_in_mid_write_corrupts_nothing(project, monkeypatch, fatal_write):
    project.write("""
        @pytest.mark.parametrize("n", range(2))
        def test_it(nki_golden, nki_benchmark, n):
            nki_golden(nki_benchmark(scale, X, knob("FACTOR"), int(knob("FACTOR"))).outputs)
    """)
    project.update()
    stored = sorted(project.path.glob("nki_*/test_it/*"), key=lambda path: (path.stem, path.suffix))
    in_order = [stored[1], stored[0], stored[3], stored[2]]  # a baseline, then its golden
    before = [path.read_bytes() for path in in_order]
    project.pytester.makepyfile(
        killer=f"""
        import itertools, os, signal
        writes = itertools.count(1)
        def fsync(descriptor):
            if next(writes) == {fatal_write}:
                os.ftruncate(descriptor, 50)
                os.kill(os.getpid(), signal.SIGKILL)
        os.fsync = fsync
        """
    )
    options = ["-p", "killer", "--nki-device=trn2", "--nki-backend=emulator", "--nki-update"]
    killed = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        env=os.environ | {"FACTOR": "3"},
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL
    kept = [path.read_bytes() == old for path, old in zip(in_order, before, strict=True)]
    assert kept == [number >= fatal_write for number in (1, 2, 3, 4)]
    monkeypatch.setenv("FACTOR", "3")
    project.update().assert_outcomes(passed=2)
    project.run().assert_outcomes(passed=2)


@pytest.fixture
def stale(project, monkeypatch):
    """A project in which two goldens have lost their use, and a third's test is skipped."""
    project.write(THREE)
    project.update()
    for name in ("SECOND", "RUN_B", "HAVE_C"):
        monkeypatch.setenv(name, "0")
    return project


@pytest.mark.parametrize("options", [(), ("--nki-update",), ("test_it.py",), ("-n1",)])
def test_unused_goldens_are_listed_and_kept(stale, options):
    before = stale.goldens()
    listed = unused(stale.run(*options, device="trn1,trn2"))
    assert [name.partition("+")[0] for name in listed] == ["TestC-test_c-1", "test_a~second.npz"]
    assert stale.goldens() == before


@pytest.mark.parametrize(
    "options",
    [("-k", "test_a"), ("test_it.py::test_a",), ("--deselect=test_it.py::test_b",), ("--co",)],
)
def test_a_partial_run_lists_none(stale, options):
    assert unused(stale.run(*options)) == []


def test_tests_that_a_plugin_deselects_on_a_worker_make_a_partial_run(stale):
    stale.pytester.makeconftest("""
        def pytest_collection_modifyitems(config, items):
            config.hook.pytest_deselected(items=[items.pop()])
    """)
    result = stale.run("-n1")
    result.assert_outcomes(passed=1)
    assert unused(result) == []


def test_a_test_that_fails_early_or_a_module_that_skips_keeps_its_goldens(project):
    project.write(THREE)
    project.update()
    project.write(THREE.replace("nki_golden(X)", "assert False"))
    assert unused(project.run()) == []
    project.write("pytest.importorskip('no_such_module')")
    project.write("def test_other(nki_device): pass", "test_other")
    assert unused(project.run()) == []


def test_goldens_of_a_deleted_module_are_listed_when_no_test_uses_any(project):
    project.write(ONE)
    project.update()
    (project.path / "test_it.py").unlink()
    project.write("def test_other(nki_device): pass", "test_other")
    assert unused(project.pytester.runpytest()) == ["test_it.npz"]
    assert unused(project.run("test_other.py")) == []


def test_a_golden_that_only_another_device_asks_for_is_not_unused(project):
    project.write("""
        def test_it(nki_golden, nki_device):
            if nki_device.name == "trn3":
                nki_golden(X)
    """)
    project.update(device="trn3")
    assert unused(project.run()) == []
