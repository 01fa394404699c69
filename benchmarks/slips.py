"""How often ``first_divergence`` names the line of a seeded slip.

The slips are the mutations of ``--nki-mutate``. One counts if the kernel still runs clean and its
outputs change. nki-library's kernels are included if NKI_LIBRARY_CHECKOUT names a checkout.
"""

import ast
import contextlib
import functools
import io
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.attention import attention, attention_inputs
from benchmarks.emulator_workloads import random_array
from benchmarks.harness import Figure
from pytest_nki.backends.emulating import emulate_here
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.device import DEVICES
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.dtypes import Array, dtype_named
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.mutants import Alteration
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.core.traces import Budget

_MOST_SLIPS = 40  # of one kernel
_TIME_LIMIT = 60.0

Case = tuple[Any, tuple[Any, ...], int]  # a kernel, its arguments and its LNC


def _narrow(*shape: int, seed: int = 0, scale: float = 1.0) -> Array:
    return (random_array(shape, seed) * scale).astype(dtype_named("bfloat16"))


def _named(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(import_module(module), name)


def _examples() -> Iterator[Case]:
    x, gain = _narrow(300, 96), _narrow(1, 96, seed=1)
    rows = np.random.default_rng(0).integers(-20, 320, (100, 1), np.int32)
    cases = {
        "softmax.softmax": ((x,), 1),
        "rmsnorm.rmsnorm": ((x, gain), 2),
        "layernorm.layernorm": ((x, gain), 1),
        "matmul.matmul": ((_narrow(300, 200), _narrow(300, 600, seed=1)), 1),
        "gather.gather_rows_or_zeros": ((x, rows), 1),
        "row_sums.row_sums": ((x[:128],), 2),
    }
    for name, (arguments, lnc) in cases.items():
        yield _named(f"example_kernels.{name}"), arguments, lnc
    yield _named("example_kernels.legacy_layernorm.layernorm")[3], (x, gain), 1
    yield attention, attention_inputs(2, 384, 64), 2


def _library() -> Iterator[Case]:
    core = "nkilib_src.nkilib.core"
    inputs = (
        _narrow(2, 640, 64, scale=1 / 8),
        _narrow(2, 64, 640, seed=1),
        _narrow(2, 640, 64, seed=2),
    )
    yield _named(f"{core}.attention.attention_cte.attention_cte"), inputs, 2
    yield _named(f"{core}.cumsum.cumsum.cumsum"), (random_array((130, 2500)),), 2
    inputs = _narrow(128, 2, 4, 8), _narrow(64, 2, 8, seed=1), _narrow(64, 2, 8, seed=2)
    yield _named(f"{core}.embeddings.rope.RoPE"), inputs, 2


def _verdicts(case: Case) -> Iterator[bool]:
    kernel, arguments, lnc = case
    launch = Launch(
        resolve_kernel(kernel),
        arguments,
        {},
        DEVICES["trn2"],
        Path,
        LaunchOptions(lnc),
        trace=Budget(),
    )

    def run(alteration: Alteration | None) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            return emulate_here(replace(launch, settings=Settings(alteration=alteration)))

    good = run(None).recording
    slips = [each for each in run(Alteration()).sightings if each.exposure == "active"]
    random.Random(0).shuffle(slips)
    counted = 0
    for slip in slips:
        result = run(Alteration(slip.location.path, slip.key, _TIME_LIMIT))
        found = None if result.errors else result.recording.divergence(good)
        if found is None:
            continue
        named = [each.location for each in (found.step, found.missing) if each]
        is_traced = any(_names(line, slip.location) for line in named)
        if not is_traced:
            print(f"     {slip.location}: {slip.change}; traced to {named[0]}", flush=True)
        yield is_traced
        if (counted := counted + 1) == _MOST_SLIPS:
            break


def _names(named: SourceLine, slip: SourceLine) -> bool:
    """The slip's own statement, or one that uses the variable which that assigns.

    A line that allocates a tile, or works out an offset, is no step, so it cannot be named.
    """
    if not os.path.samefile(named.path, slip.path):
        return False
    ours, theirs = _statement_at(slip), _statement_at(named)
    assigned = {each.id for each in _names_in(ours) if isinstance(each.ctx, ast.Store)}
    is_a_step = isinstance(ours, ast.Expr)
    return ours is theirs or (
        not is_a_step and any(each.id in assigned for each in _names_in(theirs))
    )


def _names_in(statement: ast.stmt) -> list[ast.Name]:
    header = statement.target if isinstance(statement, ast.For) else statement
    return [each for each in ast.walk(header) if isinstance(each, ast.Name)]


def _statement_at(place: SourceLine) -> ast.stmt:
    statements = (
        each
        for each in ast.walk(_tree(os.path.abspath(place.path)))
        if isinstance(each, ast.stmt) and each.lineno <= place.line <= (each.end_lineno or 0)
    )
    return max(statements, key=lambda each: each.lineno)


@functools.cache
def _tree(path: str) -> ast.Module:
    return ast.parse(Path(path).read_bytes())


def measure() -> Iterator[Figure]:
    groups = {"the example kernels": _examples}
    if checkout := os.environ.get("NKI_LIBRARY_CHECKOUT"):
        sys.path.append(os.path.join(checkout, "src"))
        groups["three of nki-library's kernels"] = _library
    with provided_modules(even_over_sdk=True):
        for name, cases in groups.items():
            verdicts = [each for case in cases() for each in _verdicts(case)]
            title = f"slips traced to their line in {name}: {sum(verdicts)} of {len(verdicts)}"
            yield Figure(title, 100 * sum(verdicts) / len(verdicts), 90, "%", at_least=True)
