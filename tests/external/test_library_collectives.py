"""nki-library: kernels that run on several ranks."""

import numpy as np
import pytest
from nki.collectives import ReplicaGroup

from pytest_nki import assert_close
from tests.external.test_library_attention import BLOCK, _cache_mask, _with_the_rest_off
from tests.external.values import BF16, F32, assert_matches, at_lnc_2, run_reference, to_torch

pytestmark = at_lnc_2

COLLECTIVES = "experimental.collectives"


def everyone(ranks):
    return ReplicaGroup([list(range(ranks))])


@pytest.mark.parametrize(
    ("name", "rows", "ranks", "lnc"),
    [
        ("allgather_sb2sb", 96, 16, 1),
        ("allgather_sb2sb", 128, 64, 1),
        ("allgather_sb2sb_tiled", 128, 4, 2),
        ("allgather_sb2sb_tiled", 512, 8, 2),
    ],
)
def test_allgather_in_sbuf(nki_run_ranks, library, random, name, rows, ranks, lnc):
    shares = random.normal(ranks, rows, 64)
    kernel = library(f"{COLLECTIVES}.sb2sb_allgather.{name}")[lnc]
    per_rank = [(share,) for share in shares]
    results = nki_run_ranks(kernel, per_rank, replica_groups=everyone(ranks), tp_degree=ranks)
    assert_close(results, [np.hstack(shares)] * ranks, rtol=0, atol=0)


RINGS = [(4, 2, False), (4, 2, True), (4, 1, False), (8, 2, True)]


@pytest.mark.parametrize(("ranks", "lnc", "in_hbm"), RINGS)
def test_fine_grained_allgather(nki_run_ranks, library, random, ranks, lnc, in_hbm):
    whole = random.normal(ranks * 256, 1024)
    results = nki_run_ranks(
        library(f"{COLLECTIVES}.fg_allgather.fine_grained_allgather")[lnc],
        [(share,) for share in np.vsplit(whole, ranks)],
        tp_degree=ranks,
        num_groups=1,
        force_hbm_cc=in_hbm,
    )
    assert_close([each.reshape(whole.shape) for each in results], [whole] * ranks, rtol=0, atol=0)


@pytest.mark.parametrize(("ranks", "lnc", "in_hbm"), RINGS)
def test_allgather_compute_matmul(nki_run_ranks, library, random, ranks, lnc, in_hbm):
    left, right = random.normal(ranks * 256, 1024), random.weights(1024, 1024, fan_in=1024)
    results = nki_run_ranks(
        library(f"{COLLECTIVES}.fgcc.allgather_compute_matmul")[lnc],
        zip(np.vsplit(left, ranks), np.hsplit(right, ranks), strict=True),
        tp_degree=ranks,
        num_groups=1,
        force_hbm_cc=in_hbm,
    )
    expected = np.hsplit(left.astype(F32) @ right.astype(F32), ranks)
    assert_matches([each.reshape(len(left), -1) for each in results], expected)


@pytest.mark.parametrize("heads", [1, 2])
def test_attention_block_tkg_with_its_cache_sharded(nki_run_ranks, library, random, heads):
    """Each rank has some heads and some of the cache's batch, and gives a term of the result."""
    ranks, lengths, context = 4, [9, 200, 77, 130, 5, 250, 31, 64], 256
    batch, active, hidden, size = len(lengths), 1, 1024, 128
    unquantized = library("core.utils.common_types.QuantizationType").NONE
    angles = random.normal(size // 2, batch, active, dtype=F32)
    shared = {
        "X": random.normal(batch, active, hidden),
        "quantization_type_qkv": unquantized,
        "cos": np.cos(angles).astype(BF16),
        "sin": np.sin(angles).astype(BF16),
        "rope_contiguous_layout": True,
        "K_cache_transposed": True,
        "update_cache": False,
        "quantization_type_out": unquantized,
        "transposed_out": False,
        "out_in_sb": False,
    }
    keys, values = random.normal(batch, 1, size, context), random.normal(batch, 1, context, size)
    mask = _cache_mask(lengths, context, ranks * heads, active)
    key_and_value = random.weights(hidden, 2 * size, fan_in=hidden)
    kernel = library(f"{BLOCK}.attention_block_tkg")
    reference = library(f"{BLOCK}_torch.AttentionBlockTkgTorchRef")(lnc=2).forward
    per_rank, expected = [], []
    for own in np.split(np.arange(batch), ranks):
        weights = {
            "W_qkv": np.hstack(
                [random.weights(hidden, heads * size, fan_in=hidden), key_and_value]
            ),
            "W_out": random.weights(heads * size, hidden, fan_in=heads * size),
        }
        whole = {"K_cache": keys, "V_cache": values, "attention_mask": mask[:, :, :heads]}
        unsharded = _with_the_rest_off(reference, shared | weights | whole)
        expected.append(next(iter(run_reference(reference, **unsharded).values())))
        share = {"K_cache": keys[own], "V_cache": values[own], "attention_mask": mask[:, own]}
        per_rank.append(_with_the_rest_off(kernel, shared | weights | share))
    results = nki_run_ranks(kernel, per_rank, KVDP=ranks, KVDP_replica_group=everyone(ranks))
    assert_matches([result[0] for result in results], expected)


def test_transformer_tkg_on_four_ranks(nki_run_ranks, library, random):
    """The reference multiplies one rank's terms by four, so all ranks have the same weights."""
    ranks, hidden, inner, heads, size, context = 4, 1024, 512, 2, 128, 256
    angles = random.normal(size // 2, 1, 1, dtype=F32)

    def per_layer(*shape, fan_in=1):
        return tuple(random.weights(2, *shape, fan_in=fan_in))

    shared = {
        "X": random.normal(1, 1, hidden),
        "W_qkvs": per_layer(hidden, size * (heads + 2), fan_in=hidden),
        "W_outs": per_layer(heads * size, hidden, fan_in=heads * size * ranks),
        "W_gates": per_layer(hidden, inner, fan_in=hidden),
        "W_ups": per_layer(hidden, inner, fan_in=hidden),
        "W_downs": per_layer(inner, hidden, fan_in=inner * ranks**2),
        "W_gamma_qkvs": per_layer(1, hidden),
        "W_gamma_mlps": per_layer(1, hidden),
        "RoPE_cos": np.cos(angles).astype(BF16),
        "RoPE_sin": np.sin(angles).astype(BF16),
        "mask_cache": np.ones((context, 1, heads, 1), np.uint8),
        "mask_active": np.ones((1, 1, heads, 1), np.uint8),
        "position_ids": np.array([[context - 1]], np.uint32),
        "num_layers": 2,
        "replica_groups": (tuple(range(ranks)),),
    }
    caches = {
        "K_caches": per_layer(1, 1, size, context),
        "V_caches": per_layer(1, 1, context, size),
    }
    module = "experimental.transformer.transformer_tkg"
    reference = library(f"{module}_torch.llama3_transformer_fwd_tkg_torch")
    arguments = {
        name: to_torch(list(value) if isinstance(value, tuple) else value)
        for name, value in (shared | caches | {"mlp_down_proj_layout_enabled": False}).items()
    }
    expected = reference(**_with_the_rest_off(reference, arguments))
    per_rank = [
        {name: tuple(layer.copy() for layer in layers) for name, layers in caches.items()}
        for _ in range(ranks)
    ]
    kernel = library(f"{module}.transformer_tkg")
    for result in nki_run_ranks(kernel, per_rank, **shared):
        assert_matches(result, expected)
