"""``pytest-nki run SCRIPT``: a plain script of either NKI API, on the emulator."""

import argparse
import os
import runpy
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from pytest_nki.backends.caller import Caller, Watcher
from pytest_nki.backends.import_hook import held_to, provided_modules
from pytest_nki.backends.installed_release import with_default_release
from pytest_nki.backends.runner import Runner
from pytest_nki.core.device import DEFAULT_DEVICE, parse_device
from pytest_nki.core.errors import NkiError, NkiSetupError, setup_error
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.launcher import launching_with
from pytest_nki.core.releases import parse_release
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import plural
from pytest_nki.core.values import seconds
from pytest_nki.core.waivers import Waived, parse_waivers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default=DEFAULT_DEVICE, help="inf2, trn1, trn2 or trn3")
    parser.add_argument("--nki-version", metavar="RELEASE", help="an NKI release, 0.2 to 0.8")
    parser.add_argument("--timeout", metavar="SECONDS", help="limit for one launch")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="CODE[:PATH[:LINE]]", help="waive a code"
    )
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")


class _Tally(Watcher):
    def __init__(self) -> None:
        self.launches = 0
        self.failures = 0
        self.waived: set[Waived] = set()

    def perform(self, launch: Launch, run: Callable[[Launch], LaunchResult]) -> LaunchResult:
        self.launches += 1
        return run(launch)

    def note_error(self, error: NkiError, result: LaunchResult) -> None:
        self.failures += 1

    def note_waived(self, finding: Waived) -> None:
        self.waived.add(finding)


def run(arguments: argparse.Namespace) -> int:
    script: Path = arguments.script
    if not script.is_file():
        raise setup_error("bad-argument", f"there is no script at {script}")
    if not os.access(script, os.R_OK):
        raise setup_error("bad-argument", f"{script} cannot be read: Permission denied")
    settings = Settings(
        devices=(parse_device(arguments.device),),
        backend="emulator",
        nki_version=None if arguments.nki_version is None else parse_release(arguments.nki_version),
        timeout=None if arguments.timeout is None else seconds(arguments.timeout),
        allow=parse_waivers(arguments.allow, [Path.cwd()]),
    )
    settings = with_default_release(settings)
    # The process is ours, and the script was handed to it to be emulated, so no SDK is loaded.
    with (
        provided_modules(even_over_sdk=True),
        held_to(settings.nki_version),
        closing(Runner(settings)) as runner,
        tempfile.TemporaryDirectory(prefix="pytest-nki-") as scratch,
    ):
        tally = _Tally()
        caller = Caller(runner, runner.device(), lambda: Path(scratch), tally)
        failure = None
        try:
            with launching_with(caller):
                failure = _run_script(script, arguments.arguments)
        finally:
            launches = plural(tally.launches, "launch", "launches")
            summary = f"{launches} on the emulator (not hardware), as {caller.device.name}"
            if tally.failures and failure is None:
                summary += f"; the script caught {plural(tally.failures, 'launch error')}"
            if tally.waived:
                summary += f"; {plural(len(tally.waived), 'finding')} waived"
            sys.stdout.flush()
            print(f"pytest-nki: {summary}", file=sys.stderr)
    return _report(failure)


def _run_script(script: Path, script_arguments: list[str]) -> Exception | None:
    argv, path = sys.argv, sys.path[:]
    sys.argv = [str(script), *script_arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception as failure:
        return failure
    finally:
        sys.argv, sys.path[:] = argv, path
    return None


def _report(failure: Exception | None) -> int:
    if failure is None:
        return 0
    if isinstance(failure, NkiError):
        print(failure, file=sys.stderr)
        return 2 if isinstance(failure, NkiSetupError) else 1
    frames = failure.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    traceback.print_exception(type(failure), failure, frames)
    return 1
