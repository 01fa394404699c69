"""What a trace of attention over 4,096 tokens costs, beside a plain run."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.attention import attention, attention_inputs
from benchmarks.harness import Figure, cpu_seconds, peak_bytes, ratio
from pytest_nki.backends.caller import Caller
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.backends.runner import Runner
from pytest_nki.backends.trace import trace_of
from pytest_nki.core.settings import Settings

_SHAPE = 4, 4096, 128


def _caller() -> Caller:
    runner = Runner(Settings(devices=("trn2",), backend="emulator"))
    return Caller(runner, runner.device(), Path)


def _peak_mebibytes() -> float:
    """Of a process that makes two traces, and asks each kind of question."""
    caller, (q, k, v) = _caller(), attention_inputs(*_SHAPE)
    good, other = (trace_of(caller, attention, (q, k, each), {}) for each in (v, v[:, ::-1].copy()))
    answers = good.why((0, -1, 0))[0].values, good.unrounded, good.values("total")
    assert other.first_divergence(good), answers
    return peak_bytes() / 2**20


def measure() -> Iterator[Figure]:
    name = "a trace of attention over 4,096 tokens"
    with provided_modules(even_over_sdk=True):
        caller, inputs = _caller(), attention_inputs(*_SHAPE)
        slowdown = ratio(
            lambda: trace_of(caller, attention, inputs, {}),
            lambda: caller.launch(attention, inputs, {}),
            rounds=3,
            clock=cpu_seconds,
        )
    yield Figure(f"{name}, against a plain run", slowdown, 3)
    peak = subprocess.check_output([sys.executable, "-m", __name__], text=True)
    yield Figure(f"peak memory of {name}, with every question asked", float(peak), 1024, "MiB")


if __name__ == "__main__":
    with provided_modules(even_over_sdk=True):
        print(_peak_mebibytes())
