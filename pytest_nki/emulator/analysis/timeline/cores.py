"""The waits between the two cores of LNC 2: messages and barriers."""

from collections import defaultdict

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.analysis.timeline.stream import Stream
from pytest_nki.emulator.machine.costs import Transfer
from pytest_nki.emulator.memory.storage import SHARED_HBM

Edges = tuple[Array, Array]  # the earlier instructions, and the later ones


def waits_between_cores(stream: Stream) -> list[Edges]:
    return [_messages(stream), *_barriers(stream)] if stream.cores > 1 else []


def _messages(stream: Stream) -> Edges:
    """A pipe's nth receipt waits for its nth message."""
    sent: defaultdict[object, list[int]] = defaultdict(list)
    received: defaultdict[object, list[int]] = defaultdict(list)
    routes = [
        each.cost.sends if isinstance(each.cost, Transfer) else each.wait and each.wait.receives
        for each in stream.prices
    ]
    for at in np.flatnonzero(
        np.array([bool(each) for each in routes], bool)[stream.price]
    ).tolist():
        core, price = int(stream.core[at]), stream.price[at]
        peer, pipe = routes[price] or (0, 0)
        if stream.prices[price].wait:
            received[peer, core, pipe].append(at)
        else:
            sent[core, peer, pipe].append(at)
    pairs = [pair for pipe in sent for pair in zip(sent[pipe], received[pipe], strict=False)]
    earlier, later = np.array(pairs, np.int64).reshape(-1, 2).T
    return earlier, later


def _barriers(stream: Stream) -> list[Edges]:
    """What either core does to shared data before a barrier precedes what both do after it.

    Other work passes a barrier, since it blocks only one engine. Source: ``nki.isa.core_barrier``.
    """
    is_barrier = [each.wait is not None and not each.wait.receives for each in stream.prices]
    barriers = np.flatnonzero(np.array(is_barrier, bool)[stream.price])
    of_core = [barriers[stream.core[barriers] == core] for core in range(stream.cores)]
    # The first core's instruction stands for the meeting of all.
    meetings = of_core[0][: min(map(len, of_core))]
    is_shared = np.array([form.buffer is SHARED_HBM for form in stream.forms], bool)[stream.form]
    is_written = np.bincount(stream.slot, stream.writes)[stream.slot] > 0
    users = stream.instruction[is_shared & is_written]
    edges = [(meetings[:-1], meetings[1:])]
    for core, own in enumerate(of_core):
        mine = users[stream.core[users] == core]
        passed = np.searchsorted(own[: len(meetings)], mine)
        before, after = passed < len(meetings), passed > 0
        edges.append((mine[before], meetings[passed[before]]))
        edges.append((meetings[passed[after] - 1], mine[after]))
    return edges
