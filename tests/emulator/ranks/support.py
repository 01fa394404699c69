"""Run kernels on several ranks of the emulator, without the plugin."""

import numpy as np

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.errors import error_for
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.ranks import on_ranks
from tests.emulator.support import launch, nisa, nl

with provided_modules(even_over_sdk=True):
    import nki.collectives as ncc

__all__ = ["copied", "everyone", "ncc", "on_each", "results", "scratch", "shares"]


def shares(ranks, *shape, dtype=np.float32):
    """Whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(ranks).integers(1, 30, (ranks, *shape)).astype(dtype)


def everyone(ranks):
    return ncc.ReplicaGroup([list(range(ranks))])


def on_each(kernel, *arrays, **options):
    """The LaunchResult. Rank r gets item r of each array."""
    calls = [(args, {}) for args in zip(*arrays, strict=True)]
    ranked, keywords = on_ranks(resolve_kernel(kernel), calls)
    return launch(ranked, kwargs=keywords, **options)


def results(kernel, *arrays, **options):
    result = on_each(kernel, *arrays, **options)
    if result.diagnostics:
        raise error_for(result.diagnostics) from result.exception
    return result.outputs


def scratch(shape, dtype=nl.float32, buffer=nl.private_hbm):
    return nl.ndarray(shape, dtype, buffer)


def copied(source, buffer=nl.private_hbm):
    copy = nl.ndarray(source.shape, source.dtype, buffer)
    nisa.dma_copy(copy, source)
    return copy
