"""What one mutant costs under --nki-mutate, against the cheapest test that reaches it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure

_ROUNDS = 5
_CHEAP_TESTS = 9  # copies of one test, whose median is the time of a warm run

# The hook sees every run of a test: the ordinary ones, then the survey's, then the mutants'.
_CONFTEST = """
import json, time
import pytest

spans = []

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol():
    start = time.process_time()
    result = yield
    spans.append((start, time.process_time()))
    return result

def pytest_unconfigure():
    with open("spans.json", "w") as file:
        json.dump(spans, file)
"""
_TESTS = """
import ml_dtypes  # or the first narrowed accumulator would pay for this, once in a run
import numpy as np
import pytest
from example_kernels.{kernel} import {kernel}
from example_kernels.test_{kernel} import reference
from pytest_nki import assert_close

@pytest.mark.parametrize("scale", [4] + [1] * {cheap_tests})
def test_it(nki_run, scale):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((rows, scale * width), np.float32) for rows, width in {shapes}]
    {adjustment}
    assert_close(nki_run({kernel}, *inputs), reference(*inputs))
"""
_SUITES = {
    "a softmax of 200 x 8": ("softmax", [(200, 8)], "inputs[0] = 40 * inputs[0] + 200"),
    "a matmul of 300 x 130 x 520": ("matmul", [(300, 130), (300, 520)], ""),
}


def _cost_of_a_mutant(folder: Path) -> float:
    command = [sys.executable, "-m", "pytest", "--nki-mutate", "--nki-backend=emulator"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    subprocess.run(
        [*command, "--nki-json=run.json"], cwd=folder, env=env, check=True, capture_output=True
    )
    (run,) = json.loads((folder / "run.json").read_text())["runs"]
    spans, tests = json.loads((folder / "spans.json").read_text()), len(run["tests"])
    cheapest = statistics.median(end - start for start, end in spans[1:tests])
    after_survey = spans[-1][1] - spans[2 * tests - 1][1]
    return float(after_survey / len(run["mutants"]) / cheapest)


def measure() -> Iterator[Figure]:
    for name, (kernel, shapes, adjustment) in _SUITES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "conftest.py").write_text(_CONFTEST)
            (folder / "test_it.py").write_text(
                _TESTS.format(
                    kernel=kernel, shapes=shapes, adjustment=adjustment, cheap_tests=_CHEAP_TESTS
                )
            )
            cost = statistics.median(_cost_of_a_mutant(folder) for _ in range(_ROUNDS))
        yield Figure(f"a mutant of {name}, against its cheapest test", cost, 2)
