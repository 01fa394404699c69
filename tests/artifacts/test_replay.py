import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pytest_nki.artifacts import array_store
from pytest_nki.cli.main import main

KERNELS = """\
import dataclasses, enum
import nki, nki.isa as nisa, nki.language as nl

SHIFT = 1000
FACTOR = 3.0

class Mode(enum.Enum):
    scaled = 1

def stored(tile):
    result = nl.ndarray(tile.shape, dtype=tile.dtype, buffer=nl.shared_hbm)
    nl.store(result, tile)
    return result

@nki.jit
def gather(table, rows):
    index = nl.load(rows)
    nisa.tensor_scalar(dst=index, data=index, op0=nl.add, operand0=SHIFT)
    tile = nl.ndarray((2, 4), dtype=table.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=table.ap([[4, 2], [1, 4]], vector_offset=index, indirect_dim=0))
    return stored(tile)

@nki.jit
def double(x, mode=Mode.scaled, in_place=False):
    assert mode is Mode.scaled
    tile = nl.load(x)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=FACTOR)
    if in_place:
        nl.store(x, tile)
    return stored(tile)
"""
HEADER = """\
import numpy as np, pytest, kernels
from kernels import *
from pytest_nki import assert_close
X = np.arange(32, dtype=np.float32).reshape(8, 4)
def test_it(nki_run, monkeypatch):
"""
FAULT = "nki_run(gather, X, np.array([[3], [0]], np.int32))"
MISMATCH = "assert_close(nki_run(double, X, Mode.scaled), 2 * X)"


@pytest.fixture
def keep(pytester):
    def run(body, *options):
        pytester.makepyfile(kernels=KERNELS)
        pytester.makepyfile(test_it=HEADER + textwrap.indent(textwrap.dedent(body), "    "))
        pytester.runpytest("--nki-device=trn2", "--nki-backend=emulator", *options)
        return pytester.path / "nki-artifacts/run-1/test_it"

    return run


@pytest.fixture
def replay(capsys, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(folder, *options):
        capsys.readouterr()
        status = main(["replay", str(folder), *options])
        for name in ("kernels", "test_it"):
            sys.modules.pop(name, None)
        return status, "".join(capsys.readouterr())

    return run


def fix(pytester):
    fixed = KERNELS.replace("SHIFT = 1000", "\n\nSHIFT = 1").replace("FACTOR = 3.0", "FACTOR = 2.0")
    pytester.makepyfile(kernels=fixed)


def test_a_fault_is_reproduced_elsewhere_with_the_project_gone(keep, pytester, tmp_path):
    moved = shutil.move(keep(FAULT), tmp_path / "from ci")
    for file in pytester.path.glob("*.py"):
        file.unlink()
    script = (
        "import runpy, sys; sys.modules['pytest'] = None\n"
        "runpy.run_module('pytest_nki', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "replay", moved]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "NRT_EXEC_OOB (1006)" in done.stdout
    assert "kernels.py:20 in gather\n   20 |     nisa.dma_copy(dst=tile, src=table" in done.stdout
    assert "the emulator (not hardware)" in done.stdout
    assert list(tmp_path.iterdir()) == [moved]


@pytest.mark.parametrize(
    "body",
    [
        FAULT,
        MISMATCH,
        "assert_close(nki_run(double, X)[2:, ::2].T, 2 * X[2:, ::2].T)",
        "x = X.copy(); nki_run(double, x, in_place=True); assert_close(x, 2 * X)",
        "assert_close(double(X).astype(np.float64), 2 * X)",
        """
        offset = 0
        def local(x):
            return double(x[offset:, :])
        assert_close(nki_run(local, X), 2 * X)
        """,
    ],
)
def test_the_kept_source_fails_and_the_fixed_source_is_clean(keep, replay, pytester, body):
    folder = keep(body)
    assert replay(folder, "--source=current")[0] == 1
    fix(pytester)
    status, output = replay(folder)
    assert (status, output.splitlines()[-1]) == (1, "replay: reproduced")
    status, output = replay(folder, "--source=current")
    assert (status, output.splitlines()[-1]) == (0, "replay: clean")


@pytest.mark.parametrize(
    "body",
    [
        "assert np.allclose(nki_run(double, X), 2 * X)",
        "nki_run(double, X); assert_close(None, X)",
        "assert_close(nki_run(double, X), (X, X))",
        "assert_close({'y': nki_run(double, X)}, {'y': 2 * X, 'absent': X})",
        f"with pytest.raises(Exception): {FAULT}\nassert False",
        f"with pytest.raises(AssertionError): {MISMATCH}\nassert False",
    ],
)
def test_a_failure_that_replay_does_not_check_is_never_clean(keep, replay, pytester, body):
    folder = keep(body)
    fix(pytester)
    status, output = replay(folder, "--source=current")
    assert (status, output.splitlines()[-1]) == (2, "replay: cannot tell")
    assert "failed in its own code, which replay does not run" in output


@pytest.mark.parametrize(
    ("dtype", "words"),
    [("tile.dtype", "x (written) has changed too"), ("nl.bfloat16", "dtype of output has changed")],
)
def test_a_fix_that_may_break_the_rest_of_the_comparison_is_not_clean(
    keep, replay, pytester, dtype, words
):
    folder = keep("x = X.copy(); assert_close((double(x, in_place=True), x), (2 * X, 3 * X))")
    fixed = KERNELS.replace("FACTOR = 3.0", "FACTOR = 2.0").replace("tile.dtype", dtype)
    pytester.makepyfile(kernels=fixed)
    status, output = replay(folder, "--source=current")
    assert (status, words in output) == (2, True)


def test_a_pass_against_a_reference_that_has_changed_is_not_clean(keep, replay, pytester):
    folder = keep("assert_close(nki_run(double, X), nki_run(double, 2 * X) / 3)")
    fix(pytester)
    status, output = replay(folder, "--source=current")
    assert (status, "launch 2 gives other outputs" in output) == (2, True)


@pytest.mark.parametrize(("body", "status"), [(MISMATCH, 0), ("double(X, Mode.scaled)", 2)])
def test_a_fix_shows_on_another_back_end_only_if_the_failure_does(
    keep, replay, pytester, body, status
):
    folder = keep(body, "--nki-keep-artifacts")
    record = json.loads((folder / "test.json").read_text()) | {"failed": True}
    fault = [{"code": "NRT_EXEC_OOB", "message": "on the device"}] * (body != MISMATCH)
    record["launches"][0] |= {"backend": "neuron", "diagnostics": fault}
    (folder / "test.json").write_text(json.dumps(record))
    assert replay(folder, "--backend=emulator")[0] != 0
    fix(pytester)
    assert replay(folder, "--backend=emulator", "--source=current")[0] == status


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(array_store, "SMALLEST_SHARED", 100_000)
    monkeypatch.setattr(array_store, "MAX_RUN_BYTES", 1024**2)


def keep_ten(pytester, table, *options):
    pytester.makepyfile(kernels=KERNELS)
    pytester.makepyfile(
        test_it=f"""
        import numpy as np, pytest, kernels

        @pytest.mark.parametrize("n", range(10))
        def test_it(n):
            kernels.gather({table}, np.int32([[n], [10**6]]))
        """
    )
    result = pytester.runpytest("--nki-device=trn2", "--nki-backend=emulator", *options)
    folders = sorted(pytester.path.glob("nki-artifacts/run-1/test_it*"))
    files = {each.stat().st_ino: each.stat().st_size for each in folders[0].parent.rglob("*.npz")}
    return result, folders, sum(files.values())


def test_a_large_array_is_stored_once_and_each_folder_is_whole(
    small_limits, pytester, replay, tmp_path
):
    _, folders, size = keep_ten(pytester, "np.ones((16384, 4), np.float32)")
    assert 256 * 1024 < size < 2 * 256 * 1024
    alone = shutil.copytree(folders[7], tmp_path / "alone", symlinks=True)
    assert not (folders[0].parent / ".arrays").exists()
    shutil.rmtree(folders[0].parent)
    status, output = replay(alone)
    assert (status, "float32[16384, 4]" in output) == (1, True)


def test_a_run_past_its_limit_says_what_it_left_out(small_limits, pytester, replay):
    result, folders, size = keep_ten(pytester, "np.full((16384, 4), n, np.float32)")
    assert size < 1024**2
    result.stdout.fnmatch_lines(["*left out*limit of 1 MiB; --nki-keep-artifacts lifts*"])
    assert "not kept: the arrays of launch 1" in (folders[9] / "report.txt").read_text()
    assert [replay(folders[n])[0] for n in (0, 9)] == [1, 2]


def test_asking_to_keep_everything_lifts_the_limit(small_limits, pytester):
    table = "np.full((16384, 4), n, np.float32)"
    assert keep_ten(pytester, table, "--nki-keep-artifacts")[2] > 10 * 256 * 1024


def test_a_value_that_the_test_computed_is_judged_by_the_outputs(keep, replay, pytester):
    folder = keep("assert_close(nki_run(double, X).sum(0), 2 * X.sum(0))")
    status, output = replay(folder)
    assert (status, "bit for bit what it was" in output) == (1, True)
    fix(pytester)
    status, output = replay(folder, "--source=current")
    assert (status, "run the test to find out" in output) == (2, True)


def test_a_fix_to_an_earlier_launch_is_not_called_a_failure(keep, replay, pytester):
    folder = keep("assert_close(nki_run(double, nki_run(double, X)), 4 * X)")
    fix(pytester)
    status, output = replay(folder, "--source=current")
    assert (status, "an earlier launch now gives other outputs" in output) == (2, True)


def test_globals_are_kept_as_they_were_at_the_launch(keep, replay):
    folder = keep(
        """
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "FACTOR", 5.0)
            y = nki_run(double, X)
        assert_close(y, 3 * X)
        """
    )
    status, output = replay(folder)
    assert (status, "fails, with the same values" in output) == (1, True)


def test_a_passing_test_replays_clean(keep, replay):
    folder = keep("assert_close(nki_run(double, X), 3 * X)", "--nki-keep-artifacts")
    assert replay(folder)[0] == replay(folder / "launch-1")[0] == 0


def test_a_fault_that_the_emulator_cannot_see_is_not_called_clean(keep, replay):
    folder = keep("nki_run(double, X)", "--nki-keep-artifacts")
    record = json.loads((folder / "test.json").read_text())
    crash = {"code": "NRT_EXEC_HW_ERR_HBM_UE", "message": "memory error"}
    record["launches"][0] |= {"backend": "neuron", "diagnostics": [crash]}
    (folder / "test.json").write_text(json.dumps(record))
    status, output = replay(folder, "--backend=emulator")
    assert (status, "this back end cannot report" in output) == (2, True)


def test_kept_folders_are_never_collected(keep, pytester):
    keep("def local(x): raise ValueError\nnki_run(local, X)")
    (pytester.path / "test_it.py").unlink()
    (pytester.path / "kernels.py").unlink()
    result = pytester.runpytest("-p", "no:nki", "--doctest-modules")
    assert result.ret == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(
    ("body", "line"), [(FAULT, "nisa.dma_copy(dst=tile"), (MISMATCH, "assert mode is Mode.scaled")]
)
def test_pdb_stops_in_the_kernel(keep, pytester, body, line):
    folder = keep(body)
    (pytester.path / "kernels.py").unlink()
    command = [sys.executable, "-m", "pytest_nki", "replay", folder, "--pdb"]
    result = pytester.run(*command, stdin=b"p 'shift', 999 + 1, len(locals()) > 1\nquit\n")
    assert f"-> {line}" in result.stdout.str()
    assert "('shift', 1000, True)" in result.stdout.str()
    assert (result.ret, result.errlines) == (1, [])


def test_what_cannot_be_replayed_gets_one_clear_message(keep, replay):
    folder = keep(FAULT)

    def refusal(*words):
        status, output = replay(*words)
        assert (status, "Traceback" in output) == (2, False)
        return output

    assert "no such folder" in refusal(folder / "nowhere")
    assert "pytest-nki replay nki-artifacts/run-1/test_it" in refusal(folder.parent)
    assert "the back ends are" in refusal(folder, "--backend=emulater")
    for file in sorted(folder.rglob("*.*")):
        if file.name in ("test.json", "call.json", "inputs.npz", "kernels.py.src"):
            whole = file.read_bytes()
            for damage in (b"", whole[: len(whole) // 2], b"[]", b"\xff"):
                file.write_bytes(damage)
                assert "bad-stored-file" in refusal(folder)
            file.unlink()
            assert file.name in refusal(folder)
            file.write_bytes(whole)
    record = folder / "test.json"
    record.write_text(record.read_text().replace('"version": 1', '"version": 2'))
    assert "upgrade pytest-nki" in refusal(folder)


def test_a_folder_whose_text_files_were_resaved_still_replays(keep, replay):
    folder = keep(FAULT)
    for file in (folder / "test.json", *folder.rglob("*.src")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert replay(folder)[0] == 1


def test_a_folder_in_format_1_opens_whole(replay):
    """Never regenerate kept_v1: users have folders like it."""
    status, output = replay(Path(__file__).with_name("kept_v1"))
    assert status == 1
    assert "launch 1 (gather) fails with NRT_EXEC_OOB, as it did" in output
    assert "--> /project/kernels.py:20 in gather" in output
    assert "the comparison of output fails, with the same values" in output
