"""Where AWS's SDK is installed, the emulator and its traces live in another process."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from pytest_nki import NkiSetupError, assert_close
from pytest_nki.backends import emulated
from pytest_nki.backends.caller import Caller
from pytest_nki.backends.runner import Runner
from pytest_nki.backends.trace import trace_of
from pytest_nki.core.settings import Settings
from tests.emulator.support import nl, store


def kernel(x, factor):
    tile = nl.load(x, dtype=nl.bfloat16)
    return store(nl.multiply(tile, factor))


def test_a_trace_answers_from_the_worker(monkeypatch):
    monkeypatch.setattr(emulated, "sdk_installed", lambda: True)
    x = np.float32([[1.001, 2.001]])
    with contextlib.closing(Runner(Settings(backend="emulator"))) as runner:
        caller = Caller(runner, runner.device(), Path)
        good, bad = (trace_of(caller, kernel, (x, factor), {}) for factor in (2.0, 3.0))
        assert_close(good.unrounded, 2 * x, rtol=1e-6)
        assert good.values("tile")[0].tolist() == good.why((0, 0))[-1].values.tolist() == [[1, 2]]
        assert "is 6 here, and 4 in the good run" in str(bad.first_divergence(good))
    with pytest.raises(NkiSetupError, match="process has ended"):
        good.why((0, 0))
