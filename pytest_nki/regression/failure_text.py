"""The text of a failed comparison, which traces the launch only once someone reads it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from pytest_nki.backends.producer import Producer
from pytest_nki.core.launcher import Launcher, Mismatch
from pytest_nki.regression.comparison import Comparison, traced
from pytest_nki.regression.second_opinion import second_opinion

_MOST_TRACED = 3  # outputs of one comparison
_NOT_LINKED = "no line is named, as this array is not a launch's output, or a view or cast of one"


class _Deferred(str):
    """The report without a trace. ``str()``, and so an exception's text, gives the whole one.

    A test that expects the mismatch and passes, or a search that shrinks it, pays for no trace.
    """

    whole: Callable[[], str]

    def __str__(self) -> str:
        return self.whole()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.whole(),)


def failure_text(comparison: Comparison, footer: str, launcher: Launcher | None) -> str:
    if launcher is None:
        return comparison.report + footer
    lnc, pending = launcher.last_lnc, list[tuple[Mismatch, Producer, str]]()
    for mismatch in comparison.mismatches:
        emulate = launcher.emulated_twin(mismatch.actual)
        remark = f"\n   second opinion: {second_opinion(mismatch, emulate)}" if emulate else ""
        producer = launcher.note_mismatch(mismatch)
        if producer is None:
            remark += f"\n   note: {_NOT_LINKED}" if lnc and not emulate else ""
        elif len(pending) < _MOST_TRACED:
            # The test may go on to change its arrays.
            own = replace(
                mismatch, actual=mismatch.actual.copy(), expected=mismatch.expected.copy()
            )
            pending.append((own, producer, remark))
        else:
            remark += f"\n   note: only the first {_MOST_TRACED} wrong outputs are traced"
        mismatch.record.report += remark
    if not pending:
        return comparison.report + footer

    @cache
    def whole() -> str:
        while pending:
            mismatch, producer, remark = pending.pop(0)
            vars(mismatch.record).update(vars(traced(mismatch, producer, lnc)))
            mismatch.record.report += remark
        return comparison.report + footer

    text = _Deferred(comparison.report + footer)
    text.whole = whole
    return text
