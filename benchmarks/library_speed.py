"""The emulator's CPU time on nki-library's kernels at LNC 2, against plain NumPy.

It needs NKI_LIBRARY_CHECKOUT, as tests/external does. Each baseline starts from the same bfloat16
arrays, computes in float32 and rounds once.
"""

import contextlib
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.emulator_workloads import emulate
from benchmarks.harness import Figure, cpu_seconds, ratio
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.dtypes import dtype_named

BF16, F32 = dtype_named("bfloat16"), np.float32
_DRAWS = itertools.count()

# A kernel, its arguments, and the same computation in NumPy.
Case = tuple[Any, dict[str, Any], Callable[[], Any]]


def from_library(dotted_name: str) -> Any:
    module, _, name = dotted_name.rpartition(".")
    return getattr(import_module(f"nkilib_src.nkilib.{module}"), name)


def draw(*shape: int, fan_in: int = 1) -> Any:
    rng = np.random.default_rng([*shape, fan_in, next(_DRAWS)])
    return ((rng.random(shape, F32) - 0.5) * (12 / fan_in) ** 0.5).astype(BF16)


def gated(x: Any, gate: Any, up: Any, down: Any) -> Any:
    """A SiLU feed-forward layer."""
    inner = x @ gate.astype(F32)
    return (inner / (1 + np.exp(-inner)) * (x @ up.astype(F32))) @ down.astype(F32)


def prefill_attention(heads: int = 4, length: int = 4096, width: int = 128) -> Case:
    """Four heads of causal attention over 4,096 tokens."""
    attention_cte = from_library("core.attention.attention_cte.attention_cte")

    q = draw(heads, length, width, fan_in=width)
    k, v = draw(heads, width, length), draw(heads, length, width)

    def plain() -> Any:
        hidden = np.triu(np.full((length, length), -np.inf, F32), 1)
        result = np.empty(v.shape, BF16)
        for head in range(heads):
            scores = q[head].astype(F32) @ k[head].astype(F32)
            scores += hidden
            scores -= scores.max(axis=1, keepdims=True)
            np.exp(scores, out=scores)
            result[head] = scores @ v[head].astype(F32) / scores.sum(axis=1, keepdims=True)
        return result

    return attention_cte, {"q": q, "k": k, "v": v, "causal_mask": True}, plain


def prefill_mlp(tokens: int = 256, hidden: int = 8192, inner: int = 896) -> Case:
    """One of 32 shards of a 70B model's feed-forward layer, with its RMS norm."""
    mlp = from_library("core.mlp.mlp.mlp")
    norm_type = from_library("core.utils.common_types.NormType")

    x, gamma = draw(1, tokens, hidden), draw(1, hidden)
    gate, up = draw(hidden, inner, fan_in=hidden), draw(hidden, inner, fan_in=hidden)
    down = draw(inner, hidden, fan_in=inner)

    def plain() -> Any:
        rows = x.astype(F32)
        rows *= gamma.astype(F32) / np.sqrt((rows * rows).mean(axis=-1, keepdims=True) + 1e-6)
        return gated(rows, gate, up, down).astype(BF16)

    arguments = {
        "hidden_tensor": x,
        "gate_proj_weights_tensor": gate,
        "up_proj_weights_tensor": up,
        "down_proj_weights_tensor": down,
        "normalization_weights_tensor": gamma,
        "normalization_type": norm_type.RMS_NORM,
    }
    return mlp, arguments, plain


def decode_experts(
    tokens: int = 8, experts: int = 16, chosen: int = 4, hidden: int = 3072, inner: int = 384
) -> Case:
    """Eight tokens, each routed to four of 16 experts."""
    moe_tkg = from_library("core.moe.moe_tkg.moe_tkg.moe_tkg")
    scale_mode = from_library("core.utils.common_types.ExpertAffinityScaleMode")

    rng = np.random.default_rng(0)
    x = draw(tokens, hidden)
    gate_up = draw(experts, hidden, 2, inner, fan_in=hidden)
    down = draw(experts, inner, hidden, fan_in=inner)
    routes = rng.random((tokens, experts)).argsort(axis=1)[:, :chosen]
    shares = np.zeros((tokens, experts), F32)
    np.put_along_axis(shares, routes, rng.uniform(0.2, 1, routes.shape), axis=1)

    def plain() -> Any:
        result = np.zeros(x.shape, F32)
        for expert in np.unique(routes):
            rows = np.flatnonzero(shares[:, expert])
            weights = gate_up[expert, :, 0], gate_up[expert, :, 1], down[expert]
            result[rows] += shares[rows, expert, None] * gated(x[rows].astype(F32), *weights)
        return result.astype(BF16)

    arguments = {
        "hidden_input": x,
        "expert_gate_up_weights": gate_up,
        "expert_down_weights": down,
        "expert_affinities": shares,
        "expert_index": routes.astype(np.uint32),
        "is_all_expert": False,
        "expert_affinities_scaling_mode": scale_mode.POST_SCALE,
    }
    return moe_tkg, arguments, plain


def _slowdown(case: Callable[[], Case]) -> float:
    with provided_modules(even_over_sdk=True), contextlib.redirect_stdout(io.StringIO()):
        kernel, arguments, plain = case()
        emulated = partial(emulate, kernel, lnc=2, **arguments)
        actual, expected = emulated(), plain().astype(F32)
        actual = (actual[0] if isinstance(actual, list | tuple) else actual).astype(F32)
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)
        return ratio(emulated, plain, 5, cpu_seconds)


def measure() -> Iterator[Figure]:
    checkout = os.environ.get("NKI_LIBRARY_CHECKOUT")
    if not checkout:
        print("skip  nki-library's kernels: set NKI_LIBRARY_CHECKOUT to a checkout of it")
        return
    sys.path.append(str(Path(checkout).expanduser() / "src"))
    for name, case, limit in (
        ("attention_cte, 4 heads of 4,096 tokens", prefill_attention, 1.5),
        ("mlp, 256 x 8,192 x 896", prefill_mlp, 4),
        ("moe_tkg, 8 tokens", decode_experts, 12),
    ):
        yield Figure(f"{name}, against NumPy", _slowdown(case), limit)
