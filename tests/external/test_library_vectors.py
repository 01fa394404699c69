"""nki-library: scans, rotary embeddings, norms, selection and losses."""

import nki.language as nl
import numpy as np
import pytest

from tests.external.values import BF16, F32, assert_matches, at_lnc_2, check, run_reference

pytestmark = at_lnc_2


@pytest.mark.parametrize(("shape", "dtype"), [((1, 256), BF16), ((130, 2500), F32)])
def test_cumsum(nki_run, library, random, shape, dtype):
    kernel = library("core.cumsum.cumsum.cumsum")
    reference = library("core.cumsum.cumsum_torch.cumsum_torch_ref")
    check(nki_run, kernel, reference, x=random.normal(*shape, dtype=dtype))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lnc_shard": True},
        {"contiguous_layout": False},
        {"contiguous_layout": False, "relayout_in_sbuf": True, "lnc_shard": True},
    ],
)
def test_rope(nki_run, library, random, options):
    angles = random.normal(64, 2, 8, dtype=F32)
    check(
        nki_run,
        library("core.embeddings.rope.RoPE"),
        library("core.embeddings.rope_torch.rope_torch_ref"),
        x_in=random.normal(128, 2, 4, 8),
        cos=np.cos(angles).astype(BF16),
        sin=np.sin(angles).astype(BF16),
        **options,
    )


@pytest.mark.parametrize("backward", [False, True])
def test_rope_hf(nki_run, library, random, backward):
    q, k = random.normal(2, 4, 512, 64), random.normal(2, 2, 512, 64)
    angles = random.normal(2, 512, 64, dtype=F32)
    check(
        nki_run,
        library("core.embeddings.rope_hf.rope_hf"),
        library("core.embeddings.rope_hf_torch.rope_hf_torch_ref"),
        q=q,
        k=k,
        q_out=np.zeros_like(q),
        k_out=np.zeros_like(k),
        cos=np.cos(angles).astype(BF16),
        sin=np.sin(angles).astype(BF16),
        backward=backward,
    )


@pytest.mark.parametrize("shape", [(1, 1, 256), (8, 5, 4058), (4, 1, 16000)])
def test_cascaded_max(nki_run, library, random, shape):
    kernel = library("core.max.cascaded_max.cascaded_max")
    reference = library("core.max.cascaded_max_torch.cascaded_max_torch_ref")
    check(nki_run, kernel, reference, input_tensor=random.normal(*shape, dtype=F32))


@pytest.mark.parametrize(("rows", "width", "k"), [(2, 3168, 256), (8, 4096, 16)])
def test_rotational_topk(nki_run, library, random, rows, width, k):
    def topk(name):
        return library(f"core.topk.rotational_topk.{name}")

    x = random.normal(rows, width, dtype=F32)
    plain = topk("create_topk_config")(x.shape, nl.float32, k)
    config = topk("prepare_rotational_constants")(
        topk("create_rotational_topk_config")(x.shape, plain)
    )
    try:
        reference = library("core.topk.torch_ref.topk_torch_ref")
        check(nki_run, topk("rotational_topk"), reference, inp=x, config=config)
    finally:
        topk("cleanup_rotational_constants")()


def _check_norm(nki_run, library, name, tokens, **arguments):
    norm = library(f"core.subkernels.{name}_tkg.{name}_tkg")
    reference = library(f"core.subkernels.{name}_torch.{name}_tkg_torch_ref")

    def kernel(input, gamma, **options):
        shape = (128, tokens, input.shape[-1] // 128)
        output = nl.ndarray(shape, input.dtype, buffer=nl.shared_hbm)
        norm(input, gamma, output, **options)
        return output

    expected = run_reference(reference, output=None, **arguments)
    assert_matches(nki_run(kernel, **arguments), expected)


@pytest.mark.parametrize(
    ("tokens", "options"),
    [(1, {}), (32, {}), (4, {"hidden_dim_tp": True}), (4, {"shard_on_h": True})],
)
def test_rmsnorm_tkg(nki_run, library, random, tokens, options):
    inputs = {"input": random.normal(1, tokens, 2048), "gamma": random.normal(1, 2048)}
    _check_norm(nki_run, library, "rmsnorm", tokens, **inputs, **options)


@pytest.mark.parametrize(
    ("tokens", "dtype", "options"), [(1, BF16, {}), (32, F32, {}), (4, BF16, {"shard_on_h": True})]
)
def test_layernorm_tkg(nki_run, library, random, tokens, dtype, options):
    gamma, beta = random.normal(2, 1, 2048, dtype=dtype)
    inputs = {"input": random.normal(1, tokens, 2048, dtype=dtype), "gamma": gamma, "beta": beta}
    _check_norm(nki_run, library, "layernorm", tokens, **inputs, **options)


@pytest.mark.parametrize(
    "options", [{}, {"col_start_id": np.array([8], np.int32), "n_cols": 4, "chunk_size": 256}]
)
def test_find_nonzero_indices(nki_run, library, random, options):
    module = "core.subkernels.find_nonzero_indices"
    sparse = random.normal(512, 32, dtype=F32) * (random.integers(4, 512, 32) == 0)
    kernel = library(f"{module}.find_nonzero_indices")
    reference = library(f"{module}_torch.find_nonzero_indices_torch_ref")
    check(nki_run, kernel, reference, input_tensor=sparse, **options)


def test_indexed_flatten(nki_run, library, random):
    check(
        nki_run,
        library("core.subkernels.indexed_flatten.indexed_flatten"),
        library("core.subkernels.indexed_flatten_torch.indexed_flatten_torch_ref"),
        input_tensor=random.integers(2048, 4, 2048),
        f_len=128,
        output_len=10240,
        row_offsets=np.array([0, 17, 40, 60], np.int32),
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_cross_entropy_forward(nki_run, library, random, dtype):
    # Rows of one scale would all have nearly the same log-sum-exp.
    logits = (random.normal(40, 3000, dtype=F32) * np.linspace(0.5, 3, 40)[:, None]).astype(dtype)
    targets = random.integers(3000, 40)
    kernel = library("experimental.loss.cross_entropy.cross_entropy_forward")
    reference = library("experimental.loss.cross_entropy_torch.cross_entropy_forward_torch_ref")
    outputs = nki_run(kernel, logits, targets, 8, 2048, getattr(nl, dtype))
    assert_matches(outputs, run_reference(reference, logits=logits, targets=targets))


@pytest.mark.parametrize("inplace", [False, True])
def test_cross_entropy_backward(nki_run, library, random, inplace):
    logits, targets = random.normal(40, 3000, dtype=F32), random.integers(3000, 40)
    kernel = library("experimental.loss.cross_entropy.cross_entropy_backward")
    reference = library("experimental.loss.cross_entropy_torch.cross_entropy_backward_torch_ref")
    expected = run_reference(reference, logits=logits, targets=targets)
    log_sums = np.log(np.exp(logits).sum(axis=1))
    gradient = nki_run(kernel, logits, targets, log_sums, "mean", 8, 2048, nl.float32, inplace)
    assert_matches(gradient, expected)


def test_cross_entropy_forward_with_nothing_for_one_core(nki_run, library, random):
    logits, targets = random.normal(1, 3000, dtype=F32), random.integers(3000, 1)
    kernel = library("experimental.loss.cross_entropy.cross_entropy_forward")
    reference = library("experimental.loss.cross_entropy_torch.cross_entropy_forward_torch_ref")
    outputs = nki_run(kernel, logits, targets, 1, 2048, nl.float32)
    assert_matches(outputs, run_reference(reference, logits=logits, targets=targets))


def test_dynamic_elementwise_add(nki_run, library, random):
    module = "experimental.dynamic_shapes.dynamic_elementwise_add"
    a, b = random.normal(2, 384, 1024)
    total = nki_run(library(f"{module}.dynamic_elementwise_add"), a, b, np.array([[3]], np.int32))
    reference = library(f"{module}_torch.dynamic_elementwise_add_torch_ref")
    assert_matches(total, run_reference(reference, input_a=a, input_b=b))


def test_topk_reduce(nki_run, library, random):
    import torch

    tokens, copies, rows = 8, 4, 64
    owners = np.full(rows, -1, np.int32)
    owners[: tokens * copies] = np.arange(tokens).repeat(copies)
    packed_owners = random.rng.permutation(owners)[:, None].view(BF16)
    packed = np.concatenate([random.normal(rows, 512), packed_owners], axis=1)
    reduced = nki_run(
        library("experimental.subkernels.topk_reduce.topk_reduce"), packed, tokens, copies
    )
    # The last two columns are bit patterns, which must reach the reference unconverted.
    same_bits = torch.from_numpy(packed.view(np.int16)).view(torch.bfloat16)
    reference = library("experimental.subkernels.topk_reduce_torch.topk_reduce_torch_ref")
    assert_matches(reduced, reference(same_bits, tokens, copies).float())
