"""Which LNC a launch has: the kernel's brackets, else the test's, else the environment's."""

import os
from dataclasses import replace

from pytest_nki.core.device import Device
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.settings import LaunchOptions

UNCHOSEN_LNC = 0  # in a test's options, until a marker sets one
VARIABLE = "NEURON_LOGICAL_NC_CONFIG"


def with_lnc(options: LaunchOptions, kernel: Kernel | None, device: Device) -> LaunchOptions:
    lnc = (kernel and kernel.lnc) or options.lnc or _default(options, kernel, device)
    return options if lnc == options.lnc else replace(options, lnc=lnc)


def _default(options: LaunchOptions, kernel: Kernel | None, device: Device) -> int:
    text = options.env.get(VARIABLE, os.environ.get(VARIABLE, "")).strip() or "1"
    if text not in ("1", "2"):
        raise setup_error("bad-setting", f"{VARIABLE} must be 1 or 2, not {text!r:.40}")
    # A legacy kernel's grid says how many cores it is written for.
    return 1 if kernel is None or kernel.legacy else min(int(text), device.max_lnc)
