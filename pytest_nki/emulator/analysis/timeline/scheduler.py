"""Runs a graph of instructions on engines that each do one at a time.

The compiler may reorder instructions that do not depend on one another, so an engine never idles
while one of its instructions is ready. Of several, it takes the first in program order.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush

import numpy as np

from pytest_nki.core.dtypes import Array


def start_times(lane: Array, duration: Array, delay: Array, earlier: Array, later: Array) -> Array:
    """When each instruction starts. The edges are distinct, and sorted by ``earlier``.

    ``delay`` passes between the end of the last instruction that one waits for and its start.
    An instruction without a duration needs no lane.
    """
    count = len(lane)
    unmet_counts = np.bincount(later, minlength=count)
    bounds = np.searchsorted(earlier, np.arange(count + 1)).tolist()
    lanes, unmet = lane.tolist(), unmet_counts.tolist()
    # These are read about once each, so lists of them would cost more than they save.
    durations: Sequence[float] = duration.data
    delays: Sequence[float] = delay.data
    successors: Sequence[int] = later.data
    times = [0.0] * count  # when its inputs are ready, and later when it starts
    free_at = [0.0] * (int(lane.max(initial=0)) + 1)
    queues: list[list[int]] = [[] for _ in free_at]
    # An event is an instruction that becomes ready, or `count` plus a lane that becomes free.
    events = [(delays[each], each) for each in np.flatnonzero(unmet_counts == 0).tolist()]
    heapify(events)
    while events:
        now, current = heappop(events)
        if current >= count:
            event, own_lane = current, current - count
            queue = queues[own_lane]
            current = heappop(queue)
            free_at[own_lane] = end = now + durations[current]
            if queue:
                heappush(events, (end, event))
        elif length := durations[current]:
            own_lane = lanes[current]
            queue = queues[own_lane]
            if queue or free_at[own_lane] > now:
                if not queue:
                    heappush(events, (free_at[own_lane], count + own_lane))
                heappush(queue, current)
                continue
            free_at[own_lane] = end = now + length
        else:
            end = now
        times[current] = now
        for successor in successors[bounds[current] : bounds[current + 1]]:
            if times[successor] < end:
                times[successor] = end
            unmet[successor] = left = unmet[successor] - 1
            if not left:
                heappush(events, (times[successor] + delays[successor], successor))
    assert not any(unmet), "the instructions wait for one another"
    return np.array(times)
