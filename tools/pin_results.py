"""A pytest plugin that shows whether a change to the emulator moved any result.

    pytest -p tools.pin_results --pin=before.json tests/emulator tests/legacy

The first run writes the outputs' hashes, the diagnostics and the counts of every launch to the
file. A later run compares with the file, and fails if a launch ends differently.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.nesting import named_leaves
from pytest_nki.emulator import execute

_FOLDERS_AND_ADDRESSES = re.compile(r"[\w./-]*/(?=[\w-]+\.py)|0x[0-9a-f]{8,}")


def summary_of(result: LaunchResult) -> dict[str, Any]:
    """What must not change, in a form that does not depend on where the checkout is."""
    outputs = [
        hashlib.sha256(np.ascontiguousarray(leaf).tobytes()).hexdigest()[:16]
        for _, leaf in named_leaves(result.outputs)
        if isinstance(leaf, np.ndarray)
    ]
    diagnostics = [
        f"{each.severity} {each.code} x{each.count} at {each.location}: {each.message} "
        f"{each.evidence} {each.notes} {each.help}"
        for each in result.diagnostics
    ]
    return {
        "outputs": outputs,
        "diagnostics": [_FOLDERS_AND_ADDRESSES.sub("", each) for each in diagnostics],
        "counts": _FOLDERS_AND_ADDRESSES.sub("", repr(result.counts)),
    }


def _ordered_like(pinned: list[Any], found: list[Any]) -> list[Any]:
    """Launches in several threads end in any order."""
    is_same = sorted(pinned, key=repr) == sorted(found, key=repr)
    return pinned if is_same else found


class _Pins:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._execute = execute.execute

    def execute(self, launch: Launch) -> LaunchResult:
        counting = replace(launch, mode="benchmark") if launch.mode == "run" else launch
        result = self._execute(counting)
        self._found[os.environ.get("PYTEST_CURRENT_TEST", "")].append(summary_of(result))
        if counting is launch:
            return result
        return replace(result, counts=None, cost=result.cost if launch.settings.cost else None)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._path.exists():
            self._path.write_text(json.dumps(self._found, indent=1))
            return
        pinned = json.loads(self._path.read_text())
        pairs = [
            (test, before, after)
            for test, launches in self._found.items()
            for before, after in zip(
                pinned.get(test, ()), _ordered_like(pinned.get(test, []), launches), strict=False
            )
        ]
        moved = [pair for pair in pairs if pair[1] != pair[2]]
        for test, before, after in moved:
            for part in (part for part in before if before[part] != after[part]):
                print(f"\nMOVED {test}: {part}\n  was {before[part]}\n  now {after[part]}")
        print(f"\n{len(moved)} of {len(pairs)} pinned launches moved")
        if moved or not pairs:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--pin", required=True, type=Path, help="the file of pinned results")


def pytest_configure(config: pytest.Config) -> None:
    pins = _Pins(config.getoption("--pin"))
    vars(execute)["execute"] = pins.execute
    config.pluginmanager.register(pins)
