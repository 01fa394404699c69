"""``pytest-nki explain`` on 200 MB logs whose only real failure is at the very end."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Figure

_MB = 10**6
_FAILURE = " NrtError: NRT Error NRT_EXEC_OOB(1006): Failed to execute model\n"
# A child's ru_maxrss starts at its parent's, so a small process in between takes the reading.
_REPORT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _training_line(rng: random.Random) -> str:
    stamp = f"2026-Jan-05 10:{rng.randrange(60):02}:00.{rng.randrange(10**6):06} 41:41"
    return rng.choice(
        [
            f"{stamp}  INFO   NRT:nrt_execute    model {rng.getrandbits(64):x}.neff status=0\n",
            f"{stamp} [0] net.cc:97 CCOM WARN OFI plugin initNet() failed is EFA enabled?\n",
            f"[rank{rng.randrange(32)}]: step {rng.randrange(10**5)} max error {rng.random()}\n",
            f"\x1b[32mINFO\x1b[0m GET /metrics status={rng.choice([200, 404])} in 5 ms\n",
        ]
    )


def _timeout_line(rng: random.Random) -> str:
    stamp = f"2026-Jan-05 10:00:00.{rng.randrange(10**6):06} 41:{rng.randrange(99)} ERROR"
    return rng.choice(
        [
            f"{stamp}  TDRV:exec_wait  [ND 0][NC 1] execution timeout (30000 ms) on model a.neff\n",
            f"{stamp}  TDRV:exec_wait  (NON-FATAL, Ignoring) inference timeout (9 ms) on NC 0\n",
            f"{stamp}  NMGR:dlr_infer  Inference completed with err: 5\n",
            f"{stamp}   NRT:nrt_infodump  Failure: NRT_TIMEOUT in nrt_execute()\n",
        ]
    )


def _endless_line(rng: random.Random) -> str:
    return _training_line(rng).replace("\n", " ")


def _write(path: Path, line: Callable[[random.Random], str], megabytes: int) -> None:
    rng = random.Random(0)
    block = "".join(line(rng) for _ in range(20_000)).encode()[:_MB]
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(block)
        file.write(b"." * 3000 + _FAILURE.encode())


def _explain(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    command = [sys.executable, "-m", "pytest_nki", "explain", "--json", str(path)]
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _REPORT_PEAK, *command], capture_output=True, check=True
    )
    elapsed = time.perf_counter() - start
    if (code := json.loads(done.stdout)["code"]) != "NRT_EXEC_OOB":
        raise AssertionError(f"the failure at the end of the log was read as {code}")
    return elapsed, int(done.stderr) * _MAXRSS_UNIT / _MB


def measure() -> Iterator[Figure]:
    kinds = {
        "a training log": _training_line,
        "error lines": _timeout_line,
        "one endless line": _endless_line,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "big.log")
        for name, line in kinds.items():
            _write(path, line, 50)
            quarter, _ = _explain(path)
            _write(path, line, 200)
            whole, peak = _explain(path)
            yield Figure(f"explain 200 MB of {name}", whole, 10, "s")
            yield Figure(f"explain 200 MB of {name}: peak memory", peak, 200, "MB")
            yield Figure(f"explain 200 MB of {name} / 50 MB (4 is linear)", whole / quarter, 5)
