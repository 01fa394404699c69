"""Finds NaN on the host, since the runtime's own flag depends on its version and can stick."""

import numpy as np

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import describe_tensor, is_float
from pytest_nki.core.nesting import named_leaves


def nan_in(outputs: object) -> Diagnostic | None:
    for name, leaf in named_leaves(outputs, "output"):
        if isinstance(leaf, np.ndarray) and is_float(leaf.dtype) and (nan := np.isnan(leaf)).any():
            first = [int(index) for index in np.unravel_index(nan.argmax(), nan.shape)]
            return Diagnostic.of(
                "NRT_EXEC_COMPLETED_WITH_NUM_ERR",
                "the kernel produced NaN",
                evidence=[
                    f"`{name}` ({describe_tensor(leaf.shape, leaf.dtype)}) holds "
                    f"{np.count_nonzero(nan):,} NaN, the first at {first}"
                ],
                notes=["found by checking the outputs on the host"],
            )
    return None
