"""Seeded random kernels of common instructions on 128x8 float32 tiles, against NumPy by hand.

Each loads a tile, applies an activation and up to three other steps, and stores the result. The
loop by hand has the same allocations and subscripts, and one assignment for each instruction.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.emulator_workloads import emulate, nisa, nl
from benchmarks.harness import Figure, cpu_seconds, ratio

KERNELS = 60
LIMIT = 3


class Step(NamedTuple):
    """Source text, in which ``d`` is the result, ``a`` the latest tile and ``b`` an earlier one."""

    in_isa: str
    in_language: str  # an expression
    by_hand: str


def _activation(name: str, formula: str) -> Step:
    in_isa = f"nisa.activation(dst={{d}}, op=nl.{name}, data={{a}})"
    return Step(in_isa, f"nl.{name}({{a}})", f"{{into}} = {formula}")


ACTIVATIONS = [
    _activation("exp", "np.exp({a})"),
    _activation("relu", "np.maximum({a}, F32(0))"),
    _activation("rsqrt", "1 / np.sqrt({a})"),
    _activation("sigmoid", "1 / (1 + np.exp(-{a}))"),
    _activation("silu", "{a} * (1 / (1 + np.exp(-{a})))"),
    _activation("sqrt", "np.sqrt({a})"),
    _activation("square", "np.square({a})"),
    Step(
        "nisa.activation({d}, nl.tanh, {a}, bias=column, scale=0.5)",
        "nl.tanh(nl.add(nl.multiply({a}, 0.5), column))",
        "{into} = np.tanh({a} * F32(0.5) + column)",
    ),
]
OTHERS = [
    Step("nisa.tensor_copy(dst={d}, src={a})", "nl.copy({a})", "{into} = {a}"),
    Step("nisa.tensor_tensor({d}, {a}, {b}, nl.add)", "nl.add({a}, {b})", "{into} = {a} + {b}"),
    Step(
        "nisa.tensor_scalar(dst={d}, data={a}, op0=nl.multiply, operand0=0.5)",
        "nl.multiply({a}, 0.5)",
        "{into} = {a} * F32(0.5)",
    ),
    Step(
        "nisa.memset({d}, 0.25); nisa.tensor_tensor(dst={d}, data1={d}, data2={a}, op=nl.maximum)",
        "nl.maximum(nl.full((128, 8), 0.25, nl.float32), {a})",
        "{into} = 0.25; {into} = np.maximum({d}, {a})",
    ),
    Step(
        "nisa.tensor_reduce(column, nl.add, {a}, 1); "
        "nisa.tensor_scalar({d}, {a}, nl.minimum, column)",
        "nl.minimum({a}, column := nl.sum({a}, 1, keepdims=True))",
        "column[:, 0] = np.add.reduce({a}, -1); {into} = np.minimum({a}, column)",
    ),
    Step(
        "nisa.tensor_copy({d}.reshape((128, 2, 4)), {a}.reshape((128, 2, 4)))",
        "nl.copy({a}.reshape((128, 2, 4))).reshape((128, 8))",
        "{d}.reshape((128, 2, 4))[...] = {a}.reshape((128, 2, 4))",
    ),
    Step(
        "p = nl.ndarray((128, 8), nl.float32, nl.psum); nisa.nc_matmul(p, weights, {a}); "
        "nisa.tensor_copy({d}, p)",
        "nl.copy(nl.matmul(weights, {a}, transpose_x=True))",
        "p = np.empty((128, 8), F32); p[...] = weights.T @ {a}; {into} = p",
    ),
]
# How every tile is written as an operand. None: the kernel uses nki.language instead.
SUBSCRIPTS = ["", "", "[...]", "[:, :]", "[0:128, 0:8]", None]
# How the kernel, and the loop by hand, take a tile's columns of a tensor in HBM.
COLUMNS = [
    ("[:, i : i + 8]", "[:, i : i + 8]"),
    ("[0:128, i : i + 8]", "[0:128, i : i + 8]"),
    ("[:, nl.ds(i, 8)]", "[:, i : i + 8]"),
    (".ap(pattern=[[3200, 128], [1, 8]], offset=i)", "[0:128, i : i + 8]"),
]

_SOURCE = """
def kernel(x):
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    column, weights = nl.ones((128, 1), nl.float32), nl.full((128, 128), 1 / 128, nl.float32)
    for i in range(0, x.shape[1], 8):
        {kernel}
    return out

def by_hand(x):
    out = np.empty(x.shape, F32)
    column, weights = np.ones((128, 1), F32), np.full((128, 128), 1 / 128, F32)
    for i in range(0, x.shape[1], 8):
        {by_hand}
    return out
"""


def source_of(seed: int) -> str:
    rng = random.Random(seed)
    steps = rng.choices(OTHERS, k=rng.randint(0, 3))
    steps.insert(rng.randint(0, len(steps)), rng.choice(ACTIVATIONS))
    subscript, (columns, sliced) = SUBSCRIPTS[seed % len(SUBSCRIPTS)], rng.choice(COLUMNS)
    tiles = [f"t{number}{subscript or ''}" for number in range(len(steps) + 1)]
    load = Step(
        f"nisa.dma_copy({{d}}, x{columns})", f"nl.load(x{columns})", f"{{into}} = x{sliced}"
    )
    kernel, by_hand = [], []
    for number, step in enumerate([load, *steps]):
        names = {"d": tiles[number], "a": tiles[number - 1], "b": rng.choice(tiles[: number or 1])}
        if subscript is None:
            kernel.append(f"t{number} = {step.in_language.format(**names)}")
        else:
            kernel.append(f"t{number} = nl.ndarray((128, 8), dtype=nl.float32, buffer=nl.sbuf)")
            kernel.append(step.in_isa.format(**names))
        by_hand.append(f"t{number} = np.empty((128, 8), F32)")
        by_hand.append(step.by_hand.format(into=f"t{number}{subscript or '[...]'}", **names))
    store = "nl.store" if subscript is None else "nisa.dma_copy"
    kernel.append(f"{store}(out{columns}, {tiles[-1]})")
    by_hand.append(f"out{sliced} = {tiles[-1]}")
    return _SOURCE.format(kernel="\n        ".join(kernel), by_hand="\n        ".join(by_hand))


def functions_of(seed: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The kernel, and the loop by hand."""
    names: dict[str, Any] = {"__name__": __name__, "nisa": nisa, "nl": nl, "np": np}
    names["F32"] = np.float32
    exec(compile(source_of(seed), f"<short kernel {seed}>", "exec"), names)
    return names["kernel"], names["by_hand"]


def slowdown(seed: int) -> float:
    x = np.random.default_rng(seed).uniform(0.01, 0.5, (128, 3200)).astype(np.float32)
    kernel, by_hand = functions_of(seed)
    np.testing.assert_array_equal(emulate(kernel, x), by_hand(x))
    return ratio(partial(emulate, kernel, x), partial(by_hand, x), 15, cpu_seconds)


def measure() -> Iterator[Figure]:
    slowdowns = [slowdown(seed) for seed in range(KERNELS)]
    name = f"of {KERNELS} random short kernels, against NumPy"
    yield Figure(f"the median {name}", statistics.median(slowdowns), LIMIT)
    yield Figure(f"the slowest {name}", max(slowdowns), LIMIT)
    yield Figure(f"those over the limit {name}", sum(each > LIMIT for each in slowdowns), 0, "")
