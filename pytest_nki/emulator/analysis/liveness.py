"""How much of a buffer is live at once, and ``sbuf-pressure``: more than SBUF holds.

A tile is live from its first write to its last use, in program order. The compiler may reorder or
spill, so this is a warning.
"""

from collections import Counter

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.memory.storage import SBUF, Label, MemoryRegion
from pytest_nki.emulator.sanitizers.capacity import capacity_of, quadrant_share
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import Core

_MOST_LISTED = 5


def peak_bytes(core: Core, buffer: MemoryRegion) -> int:
    return int(_peak(core, _sizes(core, buffer, stacked=False))[0])


def spills(core: Core) -> bool:
    capacity = capacity_of(core, SBUF)
    if core.allocated_bytes <= capacity:
        return False
    peak, live = _peak(core, _sizes(core, SBUF, stacked=True))
    return peak > capacity and len(live) > 1


def check_pressure(core: Core) -> None:
    if not spills(core):
        return
    capacity, sizes = capacity_of(core, SBUF), _sizes(core, SBUF, stacked=True)
    peak, live = _peak(core, sizes)
    totals: Counter[Label] = Counter()
    copies: Counter[Label] = Counter()
    for slot in live:
        label = core.run.labels[slot]._replace(name="")
        totals[label] += int(sizes[slot])
        copies[label] += 1
    largest = totals.most_common(_MOST_LISTED)
    report(
        "sbuf-pressure",
        f"the live tiles need {peak:,.0f} bytes of each partition, "
        f"but sbuf has {capacity:,} on {core.device.name}",
        "the compiler must spill to HBM, or fail: keep fewer or smaller tiles live at once",
        evidence=[
            f"{total:,} bytes: {copies[label]} x {label}, allocated at {label.site}"
            for label, total in largest
        ],
        severity="warning",
        site=largest[0][0].site,
    )


def _sizes(core: Core, buffer: MemoryRegion, stacked: bool) -> Array:
    """For each slot, the bytes of a partition that the compiler must find room for."""
    run = core.run
    # A loop allocates under one label, so each is weighed once.
    identities = list(map(id, run.labels))
    weights = {
        identity: label.row_bytes * (quadrant_share(label) if stacked else 1)
        if label is not None and label.buffer is buffer
        else 0
        for identity, label in dict(zip(identities, run.labels, strict=True)).items()
    }
    sizes = np.fromiter(map(weights.__getitem__, identities), np.float64, len(identities))
    sizes[[*run.addresses, *run.never_held]] = 0
    return sizes


def _peak(core: Core, sizes: Array) -> tuple[float, Array]:
    """The most bytes live at once, and the tiles that are live then."""
    first, last = core.log.lifetimes(len(sizes))
    sizes = np.where(first > 0, sizes, 0)
    ticks = int(last.max()) + 2
    in_use = np.cumsum(np.bincount(first, sizes, ticks) - np.bincount(last + 1, sizes, ticks))
    tick = in_use.argmax()
    return float(in_use[tick]), np.flatnonzero((first <= tick) & (tick <= last) & (sizes > 0))
