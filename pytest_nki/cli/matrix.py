"""Merge the JSON reports of separate runs into one table, page or report."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_nki.cli.printing import print_safely
from pytest_nki.core.device import DEVICES, parse_device
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.reporting import terminal
from pytest_nki.reporting.causes import cause_lines
from pytest_nki.reporting.destinations import check_destinations, write_report
from pytest_nki.reporting.html_page import render_html
from pytest_nki.reporting.json_report import is_other_json, read_runs, render_json, written_by_a_run
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutant_lines, mutants_in
from pytest_nki.reporting.run_record import RunRecord
from pytest_nki.reporting.step_summary import append_step_summary
from pytest_nki.reporting.summary import hardware_devices, launch_lines, notices_of, verdict_of

_MOST_ROWS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 if every run succeeded; 1 if a test or a run failed, or there are no "
        "results; 2 if a report cannot be read or written."
    )
    parser.add_argument(
        "reports",
        nargs="+",
        type=Path,
        metavar="REPORT",
        help="a file written by --nki-json, or a folder of them",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the matrix as a page")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write one merged report")
    parser.add_argument(
        "--require-hardware",
        action="append",
        default=[],
        metavar="DEVICES",
        help="fail unless kernels ran on the hardware of each of these (a comma list, or all)",
    )
    parser.add_argument(
        "--all", action="store_true", help=f"print every test, not only the first {_MOST_ROWS}"
    )


def run(arguments: argparse.Namespace) -> int:
    required = _devices_in(arguments.require_hardware)
    paths = [path for given in arguments.reports for path in _reports_at(given, arguments.json)]
    _check_outputs(arguments.json, arguments.html, paths)
    runs: list[RunRecord] = []
    for path in paths:
        for each in read_runs(path):
            if each not in runs:  # a report may be given both alone and inside an earlier merge
                runs.append(each)
    problems = [
        f"no report has a kernel that ran on {device} hardware"
        for device in sorted(required - hardware_devices(runs))
    ]
    if not any(each.tests for each in runs):
        problems.append("the reports hold no kernel test")
    matrix = Matrix(runs, problems)
    if arguments.json:
        write_report("--json", arguments.json, render_json(runs, merged=True))
    if arguments.html:
        write_report("--html", arguments.html, render_html(matrix))
    for line in _lines(matrix, None if arguments.all else _MOST_ROWS):
        print_safely("".join(piece.text for piece in line).rstrip())
    try:
        append_step_summary(matrix)
    except NkiError as error:
        print(error, file=sys.stderr)
    return int(matrix.failed)


def _devices_in(lists: list[str]) -> set[str]:
    names = {name.strip() for each in lists for name in each.split(",")}
    devices = {parse_device(name) for name in names - {"all"}}
    return set(DEVICES) if "all" in names else devices


def _reports_at(path: Path, output: Path | None) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    reports = list(_reports_below(path, set()))
    # An earlier merge that is about to be replaced may hold runs that have since been repeated.
    found = [each for each in reports if not _same_file(each, output)]
    if not found:
        raise setup_error("bad-stored-file", f"the folder {path} holds no .json file")
    return found


def _reports_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """CI downloads each job's files into a subfolder, where other JSON may lie beside a report."""
    is_top = not visited
    visited.add(folder.resolve())
    # Not glob, which takes a folder that cannot be read for an empty one.
    for each in sorted(folder.iterdir()):
        if each.is_dir():
            if not each.name.startswith(".") and each.resolve() not in visited:
                yield from _reports_below(each, visited)
        elif each.suffix.lower() == ".json" and (is_top or not is_other_json(each)):
            yield each


def _check_outputs(json: Path | None, html: Path | None, inputs: list[Path]) -> None:
    """``--json *.json`` takes the first report for the output's name."""
    check_destinations({"--json": json, "--html": html})
    if html and (html.suffix == ".json" or written_by_a_run(html)):
        problem = f"--html: {html} is the name of a JSON report"
        raise setup_error("bad-setting", problem, "give the page a name: --html=matrix.html")
    if json and not any(_same_file(each, json) for each in inputs) and written_by_a_run(json):
        problem = f"--json: {json} is the report of a run, which the merge would replace"
        raise setup_error("bad-setting", problem, "give the merge a name: --json=matrix.json")


def _same_file(path: Path, other: Path | None) -> bool:
    return other is not None and os.path.realpath(path) == os.path.realpath(other)


def _lines(matrix: Matrix, limit: int | None) -> Iterator[terminal.Line]:
    if matrix.rows:
        yield from terminal.table_lines(matrix, limit, "--all prints them")
        yield []
    yield from map(terminal.plain_line, launch_lines(matrix.runs) + notices_of(matrix.runs))
    if mutants := mutants_in(matrix.runs):
        yield from mutant_lines(mutants, limit, "--all prints them")
    yield from terminal.failure_lines(matrix, limit)
    yield from map(terminal.plain_line, cause_lines(matrix.runs, Path.cwd(), limit))
    yield from terminal.problem_lines(matrix.problems, limit)
    yield terminal.plain_line(f"{'FAILED' if matrix.failed else 'OK'}: {verdict_of(matrix)}")
