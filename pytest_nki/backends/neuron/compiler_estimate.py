"""The time that the Neuron compiler predicts for its own schedule.

AWS does not document the line. Source: docs/COMPILER.md of jimburtoft/nki-homework, for SDK 2.33.
"""

import contextlib
import re
from pathlib import Path

_NANOSECONDS = re.compile(rb"Time-aware simulation time:\s*(\d{1,18})\b")


def compiler_estimate_us(artifacts: Path) -> float | None:
    """The log has a line for each core's program, and the slowest decides."""
    times: list[int] = []
    for path in artifacts.rglob("log-neuron-cc.txt"):
        with contextlib.suppress(OSError), path.open("rb") as log:
            times += (int(found[1]) for line in log if (found := _NANOSECONDS.search(line)))
    return max(times) / 1000 if times else None
