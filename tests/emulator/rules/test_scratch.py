import numpy as np
import pytest

from tests.emulator.support import launch, line_of, load, nisa, nl, store

X = np.ones((4, 8), np.float32)


@pytest.mark.parametrize(
    ("device", "buffer", "is_returned", "is_refused"),
    [
        ("trn1", nl.shared_hbm, False, True),
        ("trn1", nl.shared_hbm, True, False),
        ("trn1", nl.private_hbm, False, False),
        ("trn2", nl.shared_hbm, False, False),
    ],
)
def test_scratch_in_shared_hbm(device, buffer, is_returned, is_refused):
    def kernel(x):
        scratch = nl.ndarray(x.shape, x.dtype, buffer)
        nisa.dma_copy(scratch, x)
        return store(load(scratch)), scratch if is_returned else None

    found = [(each.code, line_of(each)) for each in launch(kernel, X, device=device).diagnostics]
    refused = [("unsupported-on-device", "scratch = nl.ndarray(x.shape, x.dtype, buffer)")]
    assert found == (refused if is_refused else [])
