"""``pytest-nki explain``: a code, a log or a core dump becomes a cause and a next step."""

import argparse
import json
import os
import re
import stat
import sys
from typing import Any

from pytest_nki.cli.printing import print_safely
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import setup_error
from pytest_nki.core.plain_data import to_plain
from pytest_nki.core.text import did_you_mean
from pytest_nki.diagnostics.catalogue import canonical_code, known_codes
from pytest_nki.diagnostics.core_dump import CoreDump, read_dump
from pytest_nki.diagnostics.explanation import Explanation, explain_code
from pytest_nki.diagnostics.log_reader import explain_stream, explain_text

JSON_VERSION = 1
_MOST_FILES_LISTED = 40
_NOTHING_FAILED = "no Neuron failure found"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="?",
        metavar="CODE|LOG|DUMP",
        help="a code by name or number, a log file, a core dump folder, or - for standard input",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    subject = arguments.subject
    dump = None
    if subject in (None, "-"):
        explanation = _explain_standard_input(was_asked_for=subject == "-")
    elif os.path.isdir(subject):
        dump = read_dump(subject)
        explanation = _explain_dump(dump)
    elif os.path.lexists(subject):
        explanation = _explain_file(subject)
    else:
        explanation = _explain_words(subject)
    if arguments.json:
        print(json.dumps(_as_json(explanation, dump), indent=2))
    else:
        print_safely(_as_text(explanation, dump))
    return 0


def _explain_standard_input(*, was_asked_for: bool) -> Explanation:
    if sys.stdin is None or (sys.stdin.isatty() and not was_asked_for):
        raise setup_error(
            "bad-argument",
            "there is nothing to explain",
            "name a code, a log file or a core dump folder, or pass - and paste a log",
        )
    return explain_stream(sys.stdin.buffer, "standard input")


def _explain_file(path: str) -> Explanation:
    try:
        # Pipes are welcome, as in `explain <(kubectl logs pod)`, but a device never ends.
        with open(path, "rb") as stream:
            if stat.S_ISCHR(os.fstat(stream.fileno()).st_mode) and not stream.isatty():
                raise setup_error("bad-stored-file", f"{path} is a device, not a log")
            return explain_stream(stream, path)
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror or error}"
        raise setup_error("bad-stored-file", message) from None


def _explain_dump(dump: CoreDump) -> Explanation:
    if all(file.kind == "other" for file in dump.files):
        reason = "it has no log and no core state" if dump.files else dump.summary
        raise setup_error("bad-stored-file", f"{dump.folder} is not a core dump: {reason}")
    explanation = explain_text(dump.log_tail)
    if explanation.diagnostic is None:
        # The runtime writes a dump only after an error.
        explanation.fault = "unknown"
        explanation.diagnostic = Diagnostic(
            None,
            "an execution failed, but no log in the dump says why",
            help=["explain the output of the process that wrote the dump"],
        )
    return explanation


def _explain_words(words: str) -> Explanation:
    name = words.strip()
    if (code := canonical_code(name)) and "(" not in name:
        return explain_code(code)
    if re.fullmatch(r"[0-9]{1,9}", name):
        return explain_code(canonical_code(int(name)), int(name))
    if (explanation := explain_text(name)).diagnostic:
        return explanation
    if code:
        return explain_code(code)
    hint = did_you_mean(name, known_codes())
    if re.fullmatch(r"NRT_[A-Z0-9_]{2,60}", name.upper()):
        explanation = explain_code(name.upper())
        assert explanation.diagnostic is not None
        explanation.diagnostic.message += hint
        return explanation
    raise setup_error(
        "bad-argument", f"{name[:200]!r} is not a file, a folder, a code or a Neuron error{hint}"
    )


def _as_text(explanation: Explanation, dump: CoreDump | None) -> str:
    if explanation.diagnostic:
        lines = [str(explanation.diagnostic)]
    else:
        lines = [_NOTHING_FAILED]
        lines += [f"   note: {remark}" for remark in explanation.remarks]
    if dump:
        lines.append(f"core dump: {dump.summary}")
        lines += [f"   {file}" for file in dump.files[:_MOST_FILES_LISTED]]
        if len(dump.files) > _MOST_FILES_LISTED:
            lines.append("   (--json lists them all)")
    return "\n".join(lines)


def _as_json(explanation: Explanation, dump: CoreDump | None) -> dict[str, Any]:
    found = explanation.diagnostic
    is_failure = found is not None and explanation.fault != "none"
    return {
        "version": JSON_VERSION,
        "phase": found.phase if found and is_failure else "none",
        "code": found and found.code,
        "number": found and found.number,
        "message": found.message if found else _NOTHING_FAILED,
        "fault": explanation.fault,
        "location": found and to_plain(found.location),
        "core": explanation.core,
        "neff": explanation.neff,
        "versions": explanation.versions,
        "evidence": found.evidence if found else [],
        "notes": found.notes if found else explanation.remarks,
        "help": found.help if found else [],
        "url": explanation.url,
        "dump": dump and {"files": to_plain(dump.files), "problems": dump.problems},
    }
