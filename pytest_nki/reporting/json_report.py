"""The JSON report: one format for a single run and for a merge of many."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.records import TestRecord
from pytest_nki.core.text import byte_size
from pytest_nki.reporting.run_record import RunRecord

FORMAT = "pytest-nki-report"
VERSION = 1
LARGEST_REPORT = 1024**3

_WRITE_ONE = "give a file written by pytest --nki-json=FILE"
_WRITE_AGAIN = "download it again, or repeat the run that wrote it"


def render_json(runs: Sequence[RunRecord], *, merged: bool = False) -> str:
    document = {"format": FORMAT, "version": VERSION, "merged": merged, "runs": list(runs)}
    return json.dumps(to_plain(document)) + "\n"


def written_by_a_run(path: Path) -> bool:
    """Whether the file is a run's own report, which unlike a merge cannot be made again."""
    try:
        document = _read_document(path)
    except NkiSetupError:
        return False
    is_report = isinstance(document, dict) and document.get("format") == FORMAT
    return is_report and not document.get("merged")


def is_other_json(path: Path) -> bool:
    """Whether the file is whole, and no report. A damaged one may have been a report."""
    try:
        document = _read_document(path)
    except NkiSetupError:
        return False
    return not (isinstance(document, dict) and document.get("format") == FORMAT)


def read_runs(path: Path) -> list[RunRecord]:
    document = _read_document(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _refusal(path, "is JSON, but not a pytest-nki report", _WRITE_ONE)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _refusal(path, f"is damaged: its version is {version!r:.40}", _WRITE_AGAIN)
    if version > VERSION:
        raise _refusal(
            path,
            f"has format version {version}, but this pytest-nki reads up to {VERSION}",
            "upgrade pytest-nki to the release that wrote it",
        )
    runs = document.get("runs")
    if not isinstance(runs, list) or not runs:
        raise _refusal(path, "is damaged: it lists no runs", _WRITE_AGAIN)
    try:
        return [_rebuild_run(run) for run in runs]
    except (ValueError, OverflowError) as error:
        raise _refusal(path, f"is damaged: {error}", _WRITE_AGAIN) from None


def _rebuild_run(data: Any) -> RunRecord:
    run = from_plain(RunRecord, data)
    for test in data["tests"]:
        if "outcome" not in test:  # the record's default would make it a pass
            raise ValueError(f"{test['nodeid']} has no outcome")
    for test, stored in zip(run.tests, data["tests"], strict=True):
        if "cause" not in stored:
            _infer_later_fields(test)
    return run


def _infer_later_fields(test: TestRecord) -> None:
    """The first release stored neither a test's cause nor why a launch did not run."""
    idle = [launch for launch in test.launches if not launch.executed]
    for launch in idle[: sum(each.phase == "setup" for each in test.diagnostics)]:
        launch.stopped = True
    errors = [at for at, each in enumerate(test.diagnostics) if each.severity == "error"]
    quoted = [
        at for at in errors if test.diagnostics[at].headline.partition("\n")[0][:80] in test.reason
    ]
    failed_a_check = test.mismatches or test.reason.startswith(("assert ", "AssertionError"))
    test.cause = next(iter(quoted or ([] if failed_a_check else errors)), None)


def _read_document(path: Path) -> Any:
    try:
        size = path.stat().st_size
        if size > LARGEST_REPORT:
            limit = byte_size(LARGEST_REPORT)
            raise _refusal(path, f"holds {byte_size(size)}; the limit is {limit}", _WRITE_ONE)
        content = path.read_bytes()
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}", _WRITE_ONE) from None
    if content.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise _refusal(path, "is an archive", "unpack it, and give the JSON files inside")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        problem = f"is not text in UTF-8 or UTF-16 (see byte {error.start:,})"
        raise _refusal(path, problem, _WRITE_ONE) from None
    if not text.strip():
        raise _refusal(path, "is empty", _WRITE_AGAIN)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if f'"{FORMAT}"' in text:
            raise _refusal(path, f"is damaged or cut short: {error}", _WRITE_AGAIN) from None
        raise _refusal(path, f"is not JSON: {error}", _WRITE_ONE) from None


def _refusal(path: Path, problem: str, help: str) -> NkiSetupError:
    return setup_error("bad-stored-file", f"{path} {problem}", help)
