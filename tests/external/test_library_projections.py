"""nki-library: projections and convolution."""

import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from tests.external.values import (
    BF16,
    F32,
    FP8,
    assert_matches,
    at_lnc_2,
    check,
    needs_mx,
    run_reference,
)
from tests.mx_values import random_mx

pytestmark = at_lnc_2

TYPES = "core.utils.common_types"
CTE = "core.output_projection.output_projection_cte.output_projection_cte"
MX_REFERENCES = "core.mlp.mlp_tkg.mlp_proj_mxfp4_torch"


def _scale(value, columns=1):
    return np.full((128, columns), value, F32)


def _check_output_projection_tkg(nki_run, library, **arguments):
    module = "core.output_projection.output_projection_tkg"
    kernel = library(f"{module}.output_projection_tkg")
    reference = library(f"{module}_torch.output_projection_tkg_torch_ref")
    check(nki_run, kernel, reference, **arguments)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("head_size", [64, 128])
def test_output_projection_tkg(nki_run, library, random, head_size, transposed):
    _check_output_projection_tkg(
        nki_run,
        library,
        attention=random.normal(head_size, 2, 4, 3),
        weight=random.weights(4 * head_size, 1024, fan_in=4 * head_size),
        bias=random.normal(1, 1024),
        TRANSPOSE_OUT=transposed,
    )


def test_output_projection_tkg_in_fp8(nki_run, library, random):
    _check_output_projection_tkg(
        nki_run,
        library,
        # The reference does not round its input to FP8, so the input is FP8 already.
        attention=random.normal(128, 16, 4, 4, dtype=FP8).astype(nl.bfloat16),
        weight=random.normal(512, 1024, dtype=FP8),
        quantization_type=library(f"{TYPES}.QuantizationType").STATIC,
        weight_scale=_scale(1 / 16),
        input_scale=_scale(1 / 2),
    )


@pytest.mark.parametrize(("heads", "head_size"), [(2, 128), (3, 64)])
def test_output_projection_cte(nki_run, library, random, heads, head_size):
    check(
        nki_run,
        library(f"{CTE}.output_projection_cte"),
        library(f"{CTE}_torch.output_projection_cte_torch_ref"),
        attention=random.normal(1, heads, head_size, 600),
        weight=random.weights(heads * head_size, 1024, fan_in=heads * head_size),
        bias=random.normal(1, 1024),
    )


def test_output_projection_cte_in_fp8(nki_run, library, random):
    check(
        nki_run,
        library(f"{CTE}.output_projection_cte"),
        library(f"{CTE}_torch.output_projection_cte_torch_ref"),
        attention=random.normal(1, 2, 128, 512, dtype=FP8).astype(nl.bfloat16),
        weight=random.normal(256, 1024, dtype=FP8),
        quantization_type=library(f"{TYPES}.QuantizationType").STATIC,
        weight_scales=_scale(1 / 16),
        input_scales=_scale(1 / 2),
    )


@needs_mx
def test_output_projection_cte_in_mx(nki_run, library, random):
    weight, scales, _ = random_mx(random.rng, (128, 1024), "float4_e2m1fn_x4", exponent=-5)
    check(
        nki_run,
        library(f"{CTE}.output_projection_cte"),
        library(f"{CTE}_torch.output_projection_cte_mx_torch_ref"),
        attention=random.exact_in_mx(1, 4, 128, 512),
        weight=weight,
        bias=random.normal(1, 1024),
        quantization_type=library(f"{TYPES}.QuantizationType").MX,
        weight_scales=scales,
    )


@pytest.mark.parametrize(
    ("norm", "fused_add", "layout", "dtype"),
    [
        ("NO_NORM", False, "BSD", BF16),
        ("RMS_NORM", True, "NBSd", BF16),
        ("LAYER_NORM", False, "BSD", BF16),
    ],
)
def test_qkv_tkg(nki_run, library, random, norm, fused_add, layout, dtype):
    hidden, from_mlp, from_attention = random.normal(3, 2, 3, 1024, dtype=dtype)
    gamma, beta = random.normal(2, 1, 1024, dtype=dtype)
    check(
        nki_run,
        library("core.qkv.qkv_tkg.qkv_tkg"),
        library("core.qkv.qkv_tkg_torch.qkv_tkg_torch_ref"),
        hidden=hidden,
        qkv_w=random.weights(1024, 640, fan_in=1024, dtype=dtype),
        qkv_bias=random.normal(1, 640, dtype=dtype),
        norm_w=None if norm == "NO_NORM" else gamma,
        norm_bias=beta if norm == "LAYER_NORM" else None,
        norm_type=library(f"{TYPES}.NormType")[norm],
        output_layout=library(f"{TYPES}.QKVOutputLayout")[layout],
        d_head=128,
        fused_add=fused_add,
        **({"mlp_prev": from_mlp, "attn_prev": from_attention} if fused_add else {}),
    )


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (16, {}),
        (48, {"stride": 2, "padding": (2, 1), "lnc_shard": True}),
        (160, {"dilation": 2, "padding": (3, 3), "lnc_shard": True}),
    ],
)
def test_conv1d(nki_run, library, random, channels, options):
    check(
        nki_run,
        library("experimental.conv.conv1d.conv1d"),
        library("experimental.conv.conv1d_torch.conv1d_torch_ref"),
        x_in=random.normal(2, channels, 70),
        filters=random.weights(5, channels, 32, fan_in=5 * channels),
        bias=random.normal(32),
        activation_fn=library(f"{TYPES}.ActFnType").GELU,
        **options,
    )


def _in_sbuf(tensor):
    tile = nl.ndarray(tensor.shape, tensor.dtype, buffer=nl.sbuf)
    nisa.dma_copy(tile, tensor)
    return tile


def _from_core_0(tile):
    output = nl.ndarray(tile.shape, tile.dtype, buffer=nl.shared_hbm)
    if nl.program_id(0) == 0:
        nisa.dma_copy(output, tile)
    return output


@needs_mx
def test_gate_up_projection_mx(nki_run, library, random):
    module = "core.mlp.mlp_tkg.gate_up_projection_mx_shard_H"
    project = library(f"{module}.gate_up_projection_mx_tp_shard_H")
    config, view = library(f"{module}.ProjConfig"), library(f"{module}.TensorView")
    sizes = {"H": 2048, "I": 512, "BxS": 4}

    def kernel(hidden_qtz, hidden_scale, weight_qtz, weight_scale, bias):
        core = nl.program_id(0)
        mine = nl.ds(2 * core, 2)
        scales = nl.ndarray((128, 2, 4), nl.uint8, buffer=nl.sbuf)
        for quadrant in range(4):
            rows = hidden_scale[nl.ds(4 * quadrant, 4), mine]
            nisa.dma_copy(scales[nl.ds(32 * quadrant, 4)], rows)
        tensors = _in_sbuf(hidden_qtz[:, mine]), scales, weight_qtz, weight_scale, _in_sbuf(bias)
        return _from_core_0(project(*map(view, tensors), config(**sizes, n_prgs=2, prg_id=core)))

    inputs = {"bias": random.normal(128, 1, 4)}
    inputs["hidden_qtz"], inputs["hidden_scale"], _ = random_mx(
        random.rng, (128, 4, 4), "float8_e5m2_x4"
    )
    inputs["weight_qtz"], inputs["weight_scale"], _ = random_mx(
        random.rng, (128, 4, 512), "float4_e2m1fn_x4", exponent=-6
    )
    reference = library(f"{MX_REFERENCES}.gate_up_proj_mxfp4_torch_ref")
    assert_matches(nki_run(kernel, **inputs), run_reference(reference, **inputs, **sizes))


@needs_mx
def test_down_projection_mx(nki_run, library, random):
    module = "core.mlp.mlp_tkg.down_projection_mx_shard_H"
    project = library(f"{module}.down_projection_mx_shard_H")
    config = library(f"{module}.ProjConfig")
    sizes = {"H": 2048, "I": 1024, "BxS": 4}

    def kernel(inter, weight_qtz, weight_scale, bias):
        core = nl.program_id(0)
        my_bias = _in_sbuf(bias[:, nl.ds(1024 * core, 1024)])
        settings = config(**sizes, n_prgs=2, prg_id=core)
        result = project(_in_sbuf(inter), weight_qtz, weight_scale, my_bias, settings)
        return _from_core_0(result[:4, 0])

    inputs = {"inter": random.exact_in_mx(128, 2, 4, 4), "bias": random.normal(1, 2048)}
    inputs["weight_qtz"], inputs["weight_scale"], _ = random_mx(
        random.rng, (128, 2, 2048), "float4_e2m1fn_x4", exponent=-5
    )
    reference = library(f"{MX_REFERENCES}.down_proj_mxfp4_torch_ref")
    assert_matches(nki_run(kernel, **inputs), run_reference(reference, **inputs, **sizes))
