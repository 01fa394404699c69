import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pytest_nki
from pytest_nki.cli import stubs
from pytest_nki.cli.main import main

ROOT = Path(__file__).parents[2]

SESSION = """
import numpy as np, pytest_nki
pytest_nki.enable()
import nki, nki.isa as nisa, nki.language as nl
@nki.jit
def generation(x):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nl.store(result, nl.add(nl.load(x), int(nisa.get_nc_version())))
    return result

zero = np.zeros((1, 1), np.float32)
print(generation(zero))
pytest_nki.enable("trn3")
print(generation(zero))
generation(np.zeros((129, 1), np.float32))
"""

MISSPELT = """\
import nki
import nki.isa as nisa
import nki.language as nl

@nki.jit(mode="trace")
def kernel(x: nl.NkiTensor) -> None:
    tile = nl.ndarray((nl.tile_size.pmax, 4), dtype=nl.bfloat16, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=x, oob_mode=nisa.oob_mode.skip).depends_on()
    nisa.dma_copy(dst=tile, src=x, oob_mod=nisa.oob_mode.skip)
    nisa.tensor_cpy(dst=tile, src=x)
    nisa.memset(dst=tile.reshaped((4, 128)), value=0)

kernel[2](None)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_repl_runs_kernels_and_changes_its_device(tmp_path):
    done = python("-i", input=SESSION, cwd=tmp_path)
    assert done.stdout.split() == ["[[3.]]", "[[4.]]"]
    assert "kernels run on the emulator (not hardware), as trn3" in done.stderr
    assert "pytest_nki.NkiCompileError: tile-shape" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_script_ends_with_no_more_than_the_notice(tmp_path):
    done = python("-c", "import pytest_nki; pytest_nki.enable(); import nki", cwd=tmp_path)
    assert done.stderr == "pytest-nki: kernels run on the emulator (not hardware), as trn2\n"


def test_enable_leaves_an_sdk_in_charge(tmp_path):
    (tmp_path / "nki").mkdir()
    (tmp_path / "nki" / "__init__.py").write_text("maker = 'AWS'")
    (tmp_path / "nki" / "isa.py").touch()
    script = "import pytest_nki; pytest_nki.enable(); import nki; print(nki.maker)"
    done = python("-c", script, cwd=tmp_path)
    assert done.stdout == "AWS\n"
    assert "changes nothing" in done.stderr


def test_enable_leaves_a_pytest_run_in_charge(pytester):
    pytester.makepyfile("""
        import pytest_nki
        pytest_nki.enable("trn1")
        import nki.isa

        def test_it():
            assert nki.isa.get_nc_version() == nki.isa.nc_version.gen4
    """)
    pytester.runpytest_subprocess("--nki-device=trn3").assert_outcomes(passed=1)


def test_enable_refuses_an_unknown_device():
    with pytest.raises(pytest_nki.NkiSetupError, match="did you mean 'trn2'"):
        pytest_nki.enable("tr2")


def test_mypy_accepts_the_example_kernels_and_flags_slips(tmp_path):
    pytest.importorskip("mypy")
    assert main(["stubs", str(tmp_path / "typings")]) == 0
    kernels = ["bugs", "gather", "layernorm", "legacy_layernorm", "matmul", "rmsnorm", "softmax"]
    for name in kernels:
        shutil.copy(ROOT / "example_kernels" / f"{name}.py", tmp_path)
    (tmp_path / "misspelt.py").write_text(MISSPELT)
    files = [path.name for path in tmp_path.glob("*.py")]
    environment = os.environ | {"MYPYPATH": "typings"}
    done = python("-m", "mypy", "--strict", *files, cwd=tmp_path, env=environment)
    errors = [line for line in done.stdout.splitlines() if ": error: " in line]
    assert [line.split(": ")[0] for line in errors] == [f"misspelt.py:{n}" for n in (9, 10, 11)]
    assert 'Unexpected keyword argument "oob_mod"' in errors[0]


def test_stubs_replace_their_own_files_and_no_others(tmp_path, capsys):
    assert main(["stubs", str(tmp_path)]) == 0
    isa, outdated = tmp_path / "nki/isa/__init__.pyi", tmp_path / "nki/outdated.pyi"
    isa.rename(outdated)
    assert main(["stubs", str(tmp_path)]) == 0
    assert (isa.exists(), outdated.exists()) == (True, False)
    isa.write_text("def mine() -> None: ...")
    assert main(["stubs", str(tmp_path)]) == 2
    assert f"{isa} was not written by this command" in capsys.readouterr().err
    assert isa.read_text() == "def mine() -> None: ..."


def test_stubs_do_not_hide_an_sdk(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stubs, "sdk_installed", lambda: True)
    assert main(["stubs", str(tmp_path)]) == 2
    assert "the Neuron SDK is installed" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
