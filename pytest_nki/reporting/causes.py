"""The summary's view by cause: which lines failed how many tests, and what was waived."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.text import plural
from pytest_nki.core.waivers import narrowest_waiver
from pytest_nki.reporting.run_record import FAILING, RunRecord, cause_of

_Cause = tuple[str, SourceLine | None]


def cause_lines(runs: Sequence[RunRecord], root: Path, limit: int | None) -> Iterator[str]:
    """The most common first. Records give paths from ``root``."""
    failures: Counter[_Cause] = Counter()
    unwaivable: set[_Cause] = set()
    waived: Counter[_Cause] = Counter()
    for test in (test for run in runs for test in run.tests):
        if test.outcome in FAILING and (cause := cause_of(test)):
            key = _key(cause.code or f"{cause.phase} error", cause.location, root)
            failures[key] += 1
            if cause.ends_launch or cause.code not in WAIVABLE_CODES:
                unwaivable.add(key)
        waived.update({_key(each.code, each.location, root) for each in test.waived})
    for key, count in failures.most_common(limit):
        yield f"{plural(count, 'test')} failed with {_describe(*key)}"
        if key not in unwaivable:
            yield f"  to waive it: --nki-allow={shlex.quote(narrowest_waiver(*key))}"
    yield from _rest(failures, limit, "cause")
    for key, count in waived.most_common(limit):
        yield f"waived in {plural(count, 'test')}: {_describe(*key)}"
    yield from _rest(waived, limit, "waived finding")


def _key(code: str, where: SourceLine | None, root: Path) -> _Cause:
    return code, where and replace(where, path=os.path.join(root, where.path), text="")


def _describe(code: str, where: SourceLine | None) -> str:
    if where is None:
        return code
    return f"{code} at {where}" + (f" in {where.function}" if where.function else "")


def _rest(counts: Counter[_Cause], limit: int | None, noun: str) -> Iterator[str]:
    if limit is not None and len(counts) > limit:
        yield f"... and {plural(len(counts) - limit, f'more {noun}')}"
