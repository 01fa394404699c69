"""Decides whether a test's folder is kept, and tells the reader of its report where."""

import shlex

import pytest

from pytest_nki.artifacts.array_store import no_room
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.text import plural
from pytest_nki.plugin.item_state import ItemState


def announce_folder(state: ItemState, error: NkiError | None) -> list[str]:
    """Write the folder into the error's report; or, if there is none, return the lines."""
    if not _worth_keeping(state):
        return []
    places = dict.fromkeys(
        f"{each.backend}, {each.device}, LNC {each.lnc}" for each in state.record.launches
    )
    lines = [
        f"ran on: {'; '.join(places)} ({plural(len(state.record.launches), 'launch', 'launches')})"
    ]
    try:
        folder = display_path(state.log.recorder.folder)
    except NkiError:
        return [] if error else lines
    contents = state.log.recorder.contents()
    kept = f"{folder}/" + (f" ({contents})" if contents else "")
    replay = f"pytest-nki replay {shlex.quote(folder)}"
    if error is None:
        replayable = [f"replay: {replay}"] if state.record.mismatches else []
        return [*lines, f"kept:   {kept}", *replayable]
    error.diagnostics[0].kept = kept
    if error.phase != "setup":
        error.diagnostics[0].replay = replay
    return []


def keep_or_discard(state: ItemState, report: pytest.TestReport) -> None:
    record, recorder = state.record, state.log.recorder
    if report.when == "call" and (state.errors.last or not report.passed):
        state.run.garbage_bytes += recorder.size
    on_request = (
        report.when == "teardown" and state.settings.keep_artifacts and state.record.launches
    )
    if (report.failed and _worth_keeping(state)) or (on_request and not record.artifacts):
        text = report.longreprtext if report.failed else f"{record.outcome} {record.reason}"
        try:
            record.artifacts = display_path(recorder.keep(text, failed=report.failed))
        except NkiError as error:
            state.notice(error.diagnostics[0].headline)
        if recorder.ran_out_of_room:
            state.notice(f"arrays were left out of some kept folders, as {no_room()}")
    elif report.when == "teardown" and not record.artifacts:
        recorder.discard()


def _worth_keeping(state: ItemState) -> bool:
    """Neither a mutant nor a call that no back end tried leaves anything to debug."""
    if state.settings.alteration is not None:
        return False
    refused = [each for each in state.record.diagnostics if each.phase == "setup"]
    return len(state.record.launches) > sum(each.code != "not-emulated" for each in refused)
