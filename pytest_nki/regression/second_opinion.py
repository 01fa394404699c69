"""When output from hardware is wrong, the emulator says which side to suspect."""

from collections.abc import Callable

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiError
from pytest_nki.core.launcher import Mismatch
from pytest_nki.regression.comparison import compare


def second_opinion(mismatch: Mismatch, emulate: Callable[[], Array]) -> str:
    try:
        emulated = np.atleast_1d(emulate())
    except NkiError as error:
        cause = error.diagnostics[0]
        where = f" at {cause.location}" if cause.location else ""
        if error.phase == "setup":
            return f"none, as the emulator cannot replay this launch ({cause.headline})"
        return f"the emulator finds a fault{where} ({cause.headline}): suspect the kernel"

    def agrees(left: Array, right: Array, equal_nan: bool) -> bool:
        left, right = np.atleast_1d(left), np.atleast_1d(right)
        rtol, atol = mismatch.rtol, mismatch.atol
        return compare(left, right, rtol=rtol, atol=atol, equal_nan=equal_nan).passed

    with_reference = agrees(emulated, mismatch.expected, mismatch.equal_nan)
    with_device = agrees(mismatch.actual, emulated, equal_nan=True)
    if with_reference and with_device:
        return "the emulator is close to both the device and the reference: suspect rounding"
    if with_reference:
        return "the emulator agrees with the reference: suspect the compiler or the device"
    if with_device:
        return "the emulator agrees with the device: suspect the kernel, or the reference"
    return (
        "the emulator agrees with neither the device nor the reference: "
        "suspect a kernel that is sensitive to rounding, or a tolerance that is too tight"
    )
