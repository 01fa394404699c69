"""Estimates kernels that work on tiles which nothing wrote, so that no load hides their cost."""

import json
from pathlib import Path

from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.device import DEVICES
from pytest_nki.core.errors import error_for
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.emulator.execute import execute
from tests.emulator.support import nl

LAUNCH_US = 10
DMA_START_US = 1.3
_WAIVED = frozenset(WAIVABLE_CODES) & {"uninitialized-read", "unwritten-output", "tile-overlap"}


def tile(columns=1024, dtype=nl.float32, buffer=nl.sbuf, partitions=128, **options):
    return nl.ndarray((partitions, columns), dtype, buffer, **options)


def hbm(*shape, dtype=nl.float32, buffer=nl.private_hbm):
    return nl.ndarray(shape, dtype, buffer)


def costed(kernel, *args, device="trn2", lnc=1):
    options, settings = LaunchOptions(lnc=lnc, allow=_WAIVED), Settings(cost=True)
    result = execute(
        Launch(resolve_kernel(kernel), args, {}, DEVICES[device], Path, options, settings)
    )
    if result.errors:
        raise error_for(result.errors) from result.exception
    return result


def estimate(kernel, *args, **options):
    return costed(kernel, *args, **options).cost.estimate


def slices(kernel, *args, **options):
    """For each instruction, by core and then by its line: its start and end in microseconds."""
    events = json.loads(costed(kernel, *args, **options).chrome_trace)["traceEvents"]
    events = [each for each in events if each["ph"] == "X"]
    events.sort(key=lambda each: (each["pid"], each["args"]["line"]))
    return [(each["ts"], round(each["ts"] + each["dur"], 3)) for each in events]
