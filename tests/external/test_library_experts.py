"""nki-library: routing and mixtures of experts."""

import importlib

import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiCompileError, NkiSanitizerError, NkiWarning
from tests.external.reference_imports import Sharding
from tests.external.values import (
    BF16,
    F32,
    assert_matches,
    at_lnc_2,
    check,
    needs_mx,
    run_reference,
)
from tests.mx_values import quantize_by_loop, random_mx

pytestmark = at_lnc_2

TYPES = "core.utils.common_types"
# The kernel rounds activations to bfloat16 and then to FP8, and the reference only to FP8, so
# some of them land on neighbouring FP8 values. This is one step of FP8's mantissa.
FP8_RTOL = 2**-3
# The reference of moe_cte rounds each expert's result to bfloat16, whatever the kernel's dtype.
BF16_RTOL = 1.6e-2


def _routing(random, tokens, experts, k):
    chosen = np.argsort(random.normal(tokens, experts, dtype=F32), axis=1)[:, :k]
    affinities = np.zeros((tokens, experts), F32)
    np.put_along_axis(affinities, chosen, random.rng.uniform(0.2, 1, chosen.shape), axis=1)
    return chosen.astype(np.uint32), affinities


def _expert_weights(random, experts, hidden, inner, dtype=BF16):
    gate_up = random.weights(experts, hidden, 2, inner, fan_in=hidden, dtype=dtype)
    return gate_up, random.weights(experts, inner, hidden, fan_in=inner, dtype=dtype)


@pytest.mark.parametrize(
    ("tokens", "activation", "options"),
    [
        (2, "SOFTMAX", {"router_pre_norm": False}),
        (16, "SOFTMAX", {"norm_topk_prob": True, "use_column_tiling": True}),
        (
            256,
            "SIGMOID",
            {"router_pre_norm": False, "use_indirect_dma_scatter": True, "shard_on_tokens": True},
        ),
    ],
)
def test_router_topk(nki_run, library, random, tokens, activation, options):
    route = library("core.router_topk.router_topk.router_topk")
    act_fn = library(f"{TYPES}.RouterActFnType")[activation]
    options = {"act_fn": act_fn, "k": 4, "x_hbm_layout": 0, "x_sb_layout": 0, **options}

    def kernel(x, w, w_bias):
        logits = nl.ndarray((tokens, 32), nl.float32, buffer=nl.shared_hbm)
        affinities = nl.ndarray((tokens, 32), nl.float32, buffer=nl.shared_hbm)
        index = nl.ndarray((tokens, 4), nl.uint32, buffer=nl.shared_hbm)
        return route(x, w, w_bias, logits, affinities, index, **options)

    inputs = {
        "x": random.normal(1024, tokens, dtype=F32),
        "w": random.weights(1024, 32, fan_in=1024, dtype=F32),
        "w_bias": random.normal(1, 32, dtype=F32),
    }
    reference = library("core.router_topk.router_topk_torch.router_topk_torch_ref")
    unused = dict.fromkeys(["router_logits", "expert_affinities", "expert_index"])
    expected = run_reference(reference, **inputs, **unused, **options)
    assert_matches(nki_run(kernel, **inputs), expected)


def _check_moe_tkg(nki_run, library, random, all_experts, views=(), **arguments):
    moe_tkg = library("core.moe.moe_tkg.moe_tkg.moe_tkg")
    view = library("core.utils.tensor_view.TensorView")

    def kernel(**given):
        return moe_tkg(**given | {name: view(given[name]) for name in views})

    chosen, affinities = _routing(random, len(arguments["hidden_input"]), experts=4, k=2)
    check(
        nki_run,
        kernel,
        library("core.moe.moe_tkg.moe_tkg_torch.moe_tkg_torch_ref"),
        expert_affinities=affinities,
        expert_index=chosen,
        is_all_expert=all_experts,
        rank_id=np.zeros((1, 1), np.uint32) if all_experts else None,
        expert_affinities_scaling_mode=library(f"{TYPES}.ExpertAffinityScaleMode").POST_SCALE,
        **arguments,
    )


@pytest.mark.parametrize("all_experts", [False, True])
def test_moe_tkg(nki_run, library, random, all_experts):
    gate_up, down = _expert_weights(random, experts=4, hidden=512, inner=192)
    _check_moe_tkg(
        nki_run,
        library,
        random,
        all_experts,
        hidden_input=random.normal(4, 512),
        expert_gate_up_weights=gate_up,
        expert_down_weights=down,
    )


@pytest.fixture
def mx_arguments(library, random, monkeypatch):
    # The reference has the block scale of NKI 0.3, and NKI 0.5 doubled it.
    for user in (
        "moe.moe_tkg.moe_tkg_torch.moe_tkg_torch_ref",
        "mlp.mlp_tkg.mlp_proj_mxfp4_torch.down_proj_mxfp4_torch_ref",
    ):
        if importlib.import_module("nki").__version__ >= "0.5":
            names = library(f"core.{user}").__globals__
            monkeypatch.setitem(names, "quantize_to_mx", quantize_by_loop)

    def per_expert(*shape, exponent):
        drawn = [random_mx(random.rng, shape, "float4_e2m1fn_x4", exponent) for _ in range(4)]
        return [np.stack(each) for each in zip(*drawn, strict=True)][:2]

    gate_up, gate_up_scales = per_expert(128, 2, 2, 512, exponent=-5)
    down, down_scales = per_expert(128, 1, 1024, exponent=-6)
    return {
        "views": ["expert_gate_up_weights", "expert_down_weights"],
        "hidden_input": random.normal(32, 1024),
        "expert_gate_up_weights": gate_up,
        "expert_down_weights": down,
        "expert_gate_up_weights_scale": gate_up_scales,
        "expert_down_weights_scale": down_scales,
        "expert_gate_up_bias": random.normal(4, 128, 2, 1, 4),
        "expert_down_bias": random.normal(4, 1024),
        "gate_clamp_upper_limit": 7.0,
        "up_clamp_upper_limit": 8.0,
        "up_clamp_lower_limit": -6.0,
    }


@needs_mx
@pytest.mark.parametrize("all_experts", [False, True])
def test_moe_tkg_in_mx(nki_run, library, random, all_experts, mx_arguments):
    _check_moe_tkg(nki_run, library, random, all_experts, rtol=FP8_RTOL, **mx_arguments)


@needs_mx
def test_moe_tkg_in_mx_needs_clamps(nki_run, library, random, mx_arguments):
    change = {"gate_clamp_upper_limit": None}
    with pytest.raises(NkiCompileError, match="`op0` of tensor_scalar cannot be None"):
        _check_moe_tkg(nki_run, library, random, all_experts=False, **mx_arguments | change)


@pytest.mark.parametrize("all_experts", [False, True])
def test_moe_block_tkg(nki_run, library, random, all_experts):
    gate_up, down = _expert_weights(random, experts=8, hidden=512, inner=128)
    check(
        nki_run,
        library("core.moe_block.moe_block_tkg.moe_block_tkg"),
        library("core.moe_block.moe_block_tkg_torch.moe_block_tkg_torch_ref"),
        inp=random.normal(4, 1, 512),
        gamma=random.normal(1, 512),
        router_weights=random.weights(512, 8, fan_in=512),
        router_mm_dtype=nl.bfloat16,
        expert_gate_up_weights=gate_up,
        expert_down_weights=down,
        top_k=2,
        router_act_fn=library(f"{TYPES}.RouterActFnType").SOFTMAX,
        router_pre_norm=False,
        expert_affinities_scaling_mode=library(f"{TYPES}.ExpertAffinityScaleMode").POST_SCALE,
        is_all_expert=all_experts,
        rank_id=np.zeros((1, 1), np.uint32) if all_experts else None,
    )


def _blocks(chosen, experts, size):
    """Each expert's tokens in whole blocks, padded with the row after the last token."""
    ids, owners = [], []
    for expert in range(experts):
        tokens = np.flatnonzero((chosen == expert).any(axis=1))
        ids.append(np.pad(tokens, (0, -len(tokens) % size), constant_values=len(chosen)))
        owners += [[expert]] * (len(ids[-1]) // size)
    return np.concatenate(ids).astype(np.int32), np.array(owners, np.int32)


def _moe_cte(nki_run, library, random, implementation, k, dtype, skip_padding=False):
    """The kernel's output and the reference's."""
    tokens, experts, hidden, inner, block = 512, 4, 512, 512, 256
    module = "core.moe.moe_cte.moe_cte"
    chosen, affinities = _routing(random, tokens, experts, k)
    ids, owners = _blocks(chosen, experts, block)
    gate_up, down = _expert_weights(random, experts, hidden, inner, dtype)
    padding = ((0, 0 if skip_padding else 1), (0, 0))
    arguments = {
        "hidden_states": np.pad(random.normal(tokens, hidden, dtype=dtype), padding),
        "expert_affinities_masked": np.pad(affinities, padding).reshape(-1, 1).astype(dtype),
        "gate_up_proj_weight": gate_up,
        "down_proj_weight": down,
        "token_position_to_id": np.where(ids == tokens, -1, ids) if skip_padding else ids,
        "skip_dma": library(f"{module}.SkipMode")(skip_padding, False),
        "block_to_expert": owners,
        "block_size": block,
        "is_tensor_update_accumulating": k > 1,
        "compute_dtype": getattr(nl, np.dtype(dtype).name),
    }
    if implementation == "shard_on_i_hybrid":
        arguments["conditions"] = np.array([1] * len(owners) + [0], np.int32)
    by_block = implementation == "shard_on_block"
    sharding = Sharding.SHARD_ON_BLOCK if by_block else Sharding.SHARD_ON_INTERMEDIATE
    reference = library(f"{module}_torch.moe_cte_torch_ref")
    expected = run_reference(reference, bwmm_func=sharding, top_k=k, **arguments)["output"]
    kind = library(f"{module}.MoECTEImplementation")[implementation]
    spec = library(f"{module}.MoECTESpec")(kind)
    output = nki_run(library(f"{module}.moe_cte"), spec=spec, **arguments)
    # Sharded by block, each core has a copy, and the sum of both ends up in the first.
    return (output[:, 0], expected[:, 0]) if output.ndim == 3 else (output, expected)


@pytest.mark.parametrize(
    ("implementation", "k", "skip_padding"),
    [("shard_on_block", 1, False), ("shard_on_block", 2, True), ("shard_on_i", 2, False)],
)
def test_moe_cte(nki_run, library, random, implementation, k, skip_padding):
    dtype = BF16 if k > 1 else F32  # the last test of this file shows why
    outputs = _moe_cte(nki_run, library, random, implementation, k, dtype, skip_padding)
    assert_matches(*outputs, BF16_RTOL)


def test_moe_cte_with_a_dynamic_loop_puts_a_barrier_on_a_tile(nki_run, library, random):
    with pytest.warns(NkiWarning, match="`data` of core_barrier should be in shared HBM"):
        outputs = _moe_cte(nki_run, library, random, "shard_on_i_hybrid", 2, BF16)
    assert_matches(*outputs, BF16_RTOL)


def test_moe_cte_does_not_clear_a_padding_row_that_is_alone_in_its_tile(nki_run, library, random):
    with pytest.raises(NkiSanitizerError, match=r"(?s)uninitialized-read.*\[512:513, "):
        _moe_cte(nki_run, library, random, "shard_on_block", 2, F32)


def test_moe_cte_for_one_expert_a_token_scales_by_a_bfloat16_operand(nki_run, library, random):
    with pytest.raises(NkiCompileError, match="`operand0` of tensor_scalar is bfloat16"):
        _moe_cte(nki_run, library, random, "shard_on_block", 1, BF16)
