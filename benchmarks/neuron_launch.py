"""What the neuron back end adds to a launch, and what its warm workers and cache save.

Both run over the stand-in SDK, whose compiler is far quicker than AWS's. The stand-in device's
time is left out of the first figure, and is on both sides of the second.
"""

import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, seconds

_LAUNCHES = 200
_TESTS = 100

_HEAD = """
import json, os, subprocess, time
import numpy as np
import pytest

def inputs(case):
    table = np.random.default_rng(case).standard_normal((128, 512), dtype=np.float32)
    return table, np.arange(64 - case % 10, dtype=np.int32).reshape(-1, 1)
"""
_WARM_LAUNCHES = f"""
from gather import gather_rows

def test_launches(nki_run):
    table, rows = inputs(0)
    times = []
    for _ in range({_LAUNCHES}):
        began = time.perf_counter()
        nki_run(gather_rows, table, rows)
        times.append(time.perf_counter() - began)
    with open("times.json", "w") as file:
        json.dump(times, file)
"""
_OUR_SUITE = f"""
from gather import gather_rows

@pytest.mark.parametrize("case", range({_TESTS}))
def test_gather(nki_run, case):
    table, rows = inputs(case)
    assert (nki_run(gather_rows, table, rows) == table[rows[:, 0]]).all()
"""
_SUITE_BY_HAND = f"""
COMPILE = '''
import numpy as np
from gather import gather_rows
try:
    gather_rows(**np.load("inputs.npz"))
except Exception:
    pass
'''
RUN = '''
import numpy as np
from nrtpy import NrtpyModel, NrtpyTensor
model = NrtpyModel.load_from_neff("neff/kernel.neff")
inputs = {{name: NrtpyTensor.from_numpy(array) for name, array in np.load("inputs.npz").items()}}
np.save("output.npy", model(inputs=inputs)["output_0"].numpy().view(np.float32))
'''

@pytest.mark.parametrize("case", range({_TESTS}))
def test_gather(case, tmp_path):
    table, rows = inputs(case)
    np.savez(tmp_path / "inputs.npz", table=table, rows=rows)
    variables = os.environ | {{
        "PYTHONPATH": os.getcwd(),
        "NKI_ARTIFACTS_DIR": str(tmp_path / "neff"),
        "NEURON_PLATFORM_TARGET_OVERRIDE": "trn2",
        "NEURON_LOGICAL_NC_CONFIG": "1",
    }}
    no_core = variables | {{"NEURON_RT_VISIBLE_CORES": "99"}}
    subprocess.run([os.environ["COMPILER"], "-c", COMPILE], cwd=tmp_path, env=no_core, check=True)
    subprocess.run([os.environ["RUNTIME"], "-c", RUN], cwd=tmp_path, env=variables, check=True)
    assert (np.load(tmp_path / "output.npy") == table[rows[:, 0]]).all()
"""


def measure() -> Iterator[Figure]:
    standins = importlib.import_module("tests.standins.host")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        host = standins.Host(folder / "host")
        compiler = standins.make_interpreters(folder).compiler
        # With ml_dtypes, the stand-in device needs no process of its own on either side.
        runtime = standins.make_interpreter(folder / "runtime", ["nrtpy"], ["numpy", "ml_dtypes"])
        variables = os.environ | host.environment | {"COMPILER": compiler, "RUNTIME": runtime}
        variables["PATH"] += os.pathsep + os.path.dirname(compiler)
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        shutil.copy(Path(__file__).parent.parent / "example_kernels" / "gather.py", folder)
        ours = [
            "-pnki",
            "--nki-require=neuron",
            f"--nki-compiler-python={compiler}",
            f"--nki-runtime-python={runtime}",
        ]

        def run_suite(name: str, tests: str, options: list[str]) -> float:
            (folder / name).write_text(_HEAD + tests)
            command = [sys.executable, "-m", "pytest", "-q", name, *options]
            return seconds(
                lambda: subprocess.run(
                    command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL
                )
            )

        run_suite("test_launches.py", _WARM_LAUNCHES, ours)
        walls = json.loads((folder / "times.json").read_text())
        on_device = [event["seconds"] for event in host.events("execute")]
        own = statistics.median(wall - busy for wall, busy in zip(walls, on_device, strict=True))
        yield Figure("our own time in a warm nki_run, 256 KiB in", own * 1000, 5, "ms")

        run_suite("test_ours.py", _OUR_SUITE, ours)
        warm = [run_suite("test_ours.py", _OUR_SUITE, ours) for _ in range(2)]
        by_hand = run_suite("test_by_hand.py", _SUITE_BY_HAND, [])
        warm.append(run_suite("test_ours.py", _OUR_SUITE, ours))
        yield Figure(
            f"{_TESTS} tests, each with a new compile and run process / with a warm cache",
            by_hand / statistics.median(warm),
            20,
            at_least=True,
        )
