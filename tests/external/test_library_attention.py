"""nki-library: attention, its masks, and the blocks built on it."""

import inspect

import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiSanitizerError
from tests.external.values import BF16, F32, assert_matches, at_lnc_2, check, run_reference

pytestmark = at_lnc_2

MASKS = "core.attention.gen_mask_tkg"
BLOCK = "experimental.transformer.attention_block_tkg"


def _causal_mask(batch, heads, active):
    """``[key, batch, head, query]``: which of the new tokens each new token sees."""
    visible = np.triu(np.ones((active, active), np.uint8))
    return np.broadcast_to(visible[:, None, None], (active, batch, heads, active)).copy()


def _cache_mask(lengths, context, heads, active):
    """The same over a whole cache, whose last slots stand for the new tokens."""
    filled = np.arange(context)[:, None] < np.asarray(lengths)
    mask = np.broadcast_to(filled[:, :, None, None], (*filled.shape, heads, active)).astype("u1")
    mask[-active:] = _causal_mask(len(lengths), heads, active)
    return np.ascontiguousarray(mask)


def _positions(lengths, active):
    return (np.asarray(lengths)[:, None] + np.arange(active)).astype(F32)


@pytest.mark.parametrize("strided", [True, False])
def test_gen_mask_tkg(nki_run, library, strided):
    generate = library(f"{MASKS}.gen_mask_tkg")
    reference = library(f"{MASKS}_torch.gen_mask_tkg_torch_ref")
    shape = (128, 2, 2, 3, 4)
    options = {"bs": 2, "q_head": 3, "s_active": 4, "strided_mm1": strided}
    options |= {"is_s_prior_sharded": True, "s_prior_per_shard": 256}
    positions = _positions([100, 391], 4).reshape(1, -1).repeat(128, axis=0)

    def kernel(positions):
        masks = nl.ndarray((2, *shape), nl.float32, buffer=nl.shared_hbm)
        tile = nl.ndarray(shape, nl.float32, buffer=nl.sbuf)
        generate(nl.load(positions), tile, **options)
        nisa.dma_copy(masks[nl.program_id(0)], tile)
        return masks

    expected = []
    for core in range(2):
        reference.shard_id = core
        blank = np.zeros(shape, F32)
        expected.append(run_reference(reference[2], pos_ids=positions, mask_out=blank, **options))
    assert_matches(list(nki_run(kernel, positions)), expected)


@pytest.mark.parametrize(("context", "block"), [(256, 0), (1024, 0), (4096, 16)])
def test_gen_mask_tkg_hbm(nki_run, library, context, block):
    check(
        nki_run,
        library(f"{MASKS}.gen_mask_tkg_hbm"),
        library(f"{MASKS}_torch.gen_mask_tkg_hbm_torch_ref")[2],
        pos_ids_hbm=_positions([100, context - 30], 4).reshape(1, -1),
        bs=2,
        q_head=3,
        s_active=4,
        s_prior=context,
        block_len=block,
    )


@pytest.mark.parametrize(
    ("batch", "length", "options"),
    [
        (2, 256, {"causal_mask": False}),
        (2, 640, {"causal_mask": True}),
        (1, 1024, {"causal_mask": True, "sliding_window": 200, "tp_out": True}),
        (3, 256, {"causal_mask": True, "cache_softmax": True}),
    ],
)
def test_attention_cte(nki_run, library, random, batch, length, options):
    check(
        nki_run,
        library("core.attention.attention_cte.attention_cte"),
        library("core.attention.attention_cte_torch.attention_cte_torch_ref"),
        q=random.weights(batch, length, 64, fan_in=64),
        k=random.normal(batch, 64, length),
        v=random.normal(batch, length, 64),
        **options,
    )


def test_attention_cte_with_a_cached_prefix_and_a_sink(nki_run, library, random):
    check(
        nki_run,
        library("core.attention.attention_cte.attention_cte"),
        library("core.attention.attention_cte_torch.attention_cte_torch_ref"),
        q=random.weights(2, 256, 128, fan_in=128),
        k=random.normal(1, 256, 128),
        v=random.normal(1, 256, 128),
        k_prior=random.normal(1, 512, 128),
        v_prior=random.normal(1, 512, 128),
        prior_used_len=np.array([300], np.int32),
        sink=random.normal(2, 1, dtype=F32),
        tp_k=True,
    )


@pytest.mark.parametrize(
    "options", [{}, {"use_causal_mask": True}, {"use_causal_mask": True, "sliding_window": 128}]
)
def test_attention_bwd(nki_run, library, random, options):
    q, dy = random.normal(2, 1, 4, 64, 512)
    k, v = random.normal(2, 1, 2, 64, 512)
    output, log_sums, _ = run_reference(
        library("core.attention.attention_bwd_torch.compute_o_lse"),
        q=q,
        k=k,
        v=v,
        **{"use_causal_mask": False} | options,
    )
    check(
        nki_run,
        library("core.attention.attention_bwd.attention_bwd"),
        library("core.attention.attention_bwd_torch.attention_bwd_torch_ref"),
        q_ref=q,
        k_ref=k,
        v_ref=v,
        o_ref=output.numpy().astype(BF16),
        dy_ref=dy,
        lse_ref=log_sums.contiguous().numpy(),
        mixed_precision=True,
        **options,
    )


def _check_attention_tkg(nki_run, library, config, inputs):
    attend = library("core.attention.attention_tkg.attention_tkg")
    manager = library("core.utils.allocator.SbufManager")
    shape = (config.bs, config.q_head, config.d_head, config.s_active)

    def kernel(q, k_active, **tensors):
        sbuf = manager(0, 160 * 1024)
        sbuf.open_scope()
        if config.qk_in_sb:
            tiles = [sbuf.alloc_stack(each.shape, each.dtype) for each in (q, k_active)]
            nisa.dma_copy(tiles[0], q)
            nisa.dma_copy(tiles[1], k_active)
            q, k_active = tiles
        out = nl.ndarray(shape, q.dtype, buffer=nl.shared_hbm)
        return attend(q, k_active, out=out, cfg=config, sbm=sbuf, **tensors)[0]

    reference = library("core.attention.attention_tkg_torch.attention_tkg_torch_ref")[2]
    expected, _ = run_reference(reference, out=np.zeros(shape, F32), cfg=config, sbm=None, **inputs)
    assert_matches(nki_run(kernel, **inputs), expected)


@pytest.mark.parametrize(
    ("context", "options"),
    [
        (128, {}),
        (1024, {"tp_k_prior": True, "strided_mm1": False}),
        (1024, {"use_pos_id": True}),
        (4096, {"use_pos_id": True, "block_len": 16, "tp_k_prior": True, "strided_mm1": False}),
    ],
)
def test_attention_tkg(nki_run, library, random, context, options):
    batch, heads, active, size = 2, 4, 3, 128
    config = library("core.attention.attention_tkg_utils.AttnTKGConfig")(
        batch, heads, active, context, context, size, qk_in_sb=True, **options
    )
    lengths = [context // 3, context - 20]
    k_prior, v_prior = random.normal(2, batch, 1, context, size)
    inputs = {
        "q": random.weights(size, batch * heads * active, fan_in=size),
        "k_active": random.normal(size, batch * active),
        "v_active": random.normal(batch, 1, active, size),
        "k_prior": k_prior if config.tp_k_prior else k_prior.swapaxes(2, 3).copy(),
        "v_prior": v_prior,
        "mask": _cache_mask(lengths, context, heads, active),
    }
    if config.use_pos_id:
        inputs["mask"] = _causal_mask(batch, heads, active)
        inputs["rope_pos_ids"] = _positions(lengths, active)
    if config.block_len:
        for name in ("k_prior", "v_prior"):
            inputs[name] = inputs[name].reshape(-1, config.block_len, size)
        blocks = random.rng.permutation(len(inputs["k_prior"]))
        inputs["active_blocks_table"] = blocks.reshape(batch, -1).astype(np.uint32)
    _check_attention_tkg(nki_run, library, config, inputs)


def _with_the_rest_off(function, arguments):
    """These functions have no defaults for the features that a case leaves out."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: None for each in parameters if each.default is each.empty} | arguments


def _check_attention_block(nki_run, library, random, lengths, context, update_cache):
    batch, active, hidden, heads, size = len(lengths), 2, 1024, 4, 128
    unquantized = library("core.utils.common_types.QuantizationType").NONE
    angles = random.normal(size // 2, batch, active, dtype=F32)
    arguments = {
        "X": random.normal(batch, active, hidden),
        "rmsnorm_X_enabled": True,
        "rmsnorm_X_eps": 1e-6,
        "rmsnorm_X_gamma": random.normal(1, hidden),
        "W_qkv": random.weights(hidden, size * (heads + 2), fan_in=hidden),
        "quantization_type_qkv": unquantized,
        "cos": np.cos(angles).astype(BF16),
        "sin": np.sin(angles).astype(BF16),
        "rope_contiguous_layout": True,
        "K_cache_transposed": True,
        "K_cache": random.normal(batch, 1, size, context),
        "V_cache": random.normal(batch, 1, context, size),
        "attention_mask": _cache_mask(lengths, context, heads, active),
        "update_cache": update_cache,
        "kv_cache_update_idx": np.array(lengths, np.uint32)[:, None],
        "W_out": random.weights(heads * size, hidden, fan_in=heads * size),
        "quantization_type_out": unquantized,
        "transposed_out": False,
        "out_in_sb": False,
    }
    kernel = library(f"{BLOCK}.attention_block_tkg")
    reference = library(f"{BLOCK}_torch.AttentionBlockTkgTorchRef")(lnc=2).forward
    expected = run_reference(reference, **_with_the_rest_off(reference, arguments))
    if not update_cache:  # The reference leaves out the axis of the single KV head.
        expected["V_tkg"] = expected["V_tkg"][:, None]
    assert_matches(nki_run(kernel, **_with_the_rest_off(kernel, arguments)), expected)


@pytest.mark.parametrize("update_cache", [False, True])
def test_attention_block_tkg(nki_run, library, random, update_cache):
    _check_attention_block(nki_run, library, random, [9, 200], 256, update_cache)


def test_attention_block_tkg_races_on_its_cache_when_attention_is_not_sharded(
    nki_run, library, random
):
    with pytest.raises(NkiSanitizerError, match=r"core-race: one core reads `[KV]_cache`"):
        _check_attention_block(nki_run, library, random, [9], 128, update_cache=True)


def test_transformer_tkg_on_one_rank(nki_run, library, random):
    hidden, inner, heads, size, context = 1024, 512, 2, 128, 256
    angles = random.normal(size // 2, 1, 1, dtype=F32)

    def per_layer(*shape, fan_in=1):
        return list(random.weights(2, *shape, fan_in=fan_in))

    arguments = {
        "X": random.normal(1, 1, hidden),
        "W_qkvs": per_layer(hidden, size * (heads + 2), fan_in=hidden),
        "W_outs": per_layer(heads * size, hidden, fan_in=heads * size),
        "W_gates": per_layer(hidden, inner, fan_in=hidden),
        "W_ups": per_layer(hidden, inner, fan_in=hidden),
        "W_downs": per_layer(inner, hidden, fan_in=inner),
        "W_gamma_qkvs": per_layer(1, hidden),
        "W_gamma_mlps": per_layer(1, hidden),
        "K_caches": per_layer(1, 1, size, context),
        "V_caches": per_layer(1, 1, context, size),
        "RoPE_cos": np.cos(angles).astype(BF16),
        "RoPE_sin": np.sin(angles).astype(BF16),
        # The reference reshapes the mask where it should transpose it, so only a full one agrees.
        "mask_cache": np.ones((context, 1, heads, 1), np.uint8),
        "mask_active": np.ones((1, 1, heads, 1), np.uint8),
        "position_ids": np.array([[context - 1]], np.uint32),
        "num_layers": 2,
    }
    module = "experimental.transformer.transformer_tkg"
    reference = library(f"{module}_torch.llama3_transformer_fwd_tkg_torch")
    plain = {"replica_groups": [[0]], "mlp_down_proj_layout_enabled": False}
    expected = run_reference(reference, **_with_the_rest_off(reference, arguments | plain))
    # The reference takes lists, which are no arguments for a kernel.
    given = {name: tuple(each) if type(each) is list else each for name, each in arguments.items()}
    assert_matches(nki_run(library(f"{module}.transformer_tkg"), **given), expected)
