"""What the plugin adds to a pytest run: when unused, per test, and as the suite grows."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points
from pathlib import Path

from benchmarks.harness import Figure, ratio

_COMMON = """
import numpy as np
import pytest

X = np.random.default_rng(0).standard_normal((128, 64), dtype=np.float32)
"""
_IN_NUMPY = """
@pytest.mark.parametrize("case", range({count}))
def test_double(case):
    tile = X.copy()
    np.multiply(tile, np.float32(2), out=tile)
    np.testing.assert_allclose(tile.copy(), 2 * X, rtol=1e-4)
"""
_AS_KERNEL = """
import nki
import nki.isa as nisa
import nki.language as nl
from pytest_nki import assert_close

@nki.jit
def double(x):
    tile = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=x)
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=2.0)
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result

@pytest.mark.parametrize("case", range({count}))
def test_double(nki_run, case):
    assert_close(nki_run(double, X), 2 * X)
"""


def _suite(root: Path, source: str, *options: str) -> Callable[[], object]:
    folder = Path(tempfile.mkdtemp(dir=root))
    (folder / "test_it.py").write_text(source)
    # Other plugins would pad both sides of each ratio; bytecode is cached as users have it.
    others = [f"-pno:{each.name}" for each in entry_points(group="pytest11") if each.name != "nki"]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "pytest", "-q", *others, *options]
    return lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def measure() -> Iterator[Figure]:
    emulated = ("--nki-device=trn2", "--nki-backend=emulator")
    with tempfile.TemporaryDirectory() as scratch:
        root, empty = Path(scratch), "def test_nothing(): pass"
        yield Figure(
            "an empty run, against -p no:nki",
            ratio(_suite(root, empty), _suite(root, empty, "-p", "no:nki"), rounds=61),
            1.04,
        )
        kernels = _suite(root, _COMMON + _AS_KERNEL.format(count=1000), *emulated)
        plain = _suite(root, _COMMON + _IN_NUMPY.format(count=1000), "-p", "no:nki")
        yield Figure("1,000 one-tile tests, against the same in NumPy", ratio(kernels, plain), 2)
        tenfold = _suite(root, _COMMON + _AS_KERNEL.format(count=10_000), *emulated)
        growth = ratio(tenfold, kernels, rounds=3) / 10
        yield Figure("time per test at 10,000 tests, against 1,000", growth, 1.2)
