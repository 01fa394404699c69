"""``pytest-nki replay FOLDER``: reproduce a kept fault or mismatch, without pytest."""

import argparse
import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_nki.artifacts.kept_format import SOURCE_FOLDER, SOURCE_SUFFIX
from pytest_nki.artifacts.reading import KeptFolder
from pytest_nki.backends.import_hook import held_to, provided_modules, sdk_installed
from pytest_nki.backends.runner import Runner
from pytest_nki.cli.printing import print_safely
from pytest_nki.cli.replaying.launches import Replayer
from pytest_nki.cli.replaying.verdict import (
    Finding,
    Outcome,
    Replayed,
    judge_comparisons,
    judge_launch,
)
from pytest_nki.core.device import parse_device
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error
from pytest_nki.core.releases import parse_release
from pytest_nki.core.revision import Revision
from pytest_nki.core.settings import Settings
from pytest_nki.core.text import plural

_CONCLUSIONS = {
    Outcome.CLEAN: (0, "clean"),
    Outcome.FAILS: (1, "reproduced"),
    Outcome.FAILS_OTHERWISE: (1, "fails, but in another way"),
    Outcome.UNKNOWN: (2, "cannot tell"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, help="a test's kept folder; replay runs the code in it"
    )
    parser.add_argument(
        "--backend",
        help="emulator, simulator, neuron or auto "
        "(default: auto, but the emulator if it ran the test)",
    )
    parser.add_argument(
        "--source",
        choices=("kept", "current"),
        default="kept",
        help="the kernel as it was, or as the project in this folder has it now (default: kept)",
    )
    parser.add_argument(
        "--nki-version",
        metavar="RELEASE",
        help="the NKI release to hold the emulator to (default: that of the first run)",
    )
    parser.add_argument(
        "--against",
        metavar="REV",
        help="on a mismatch, name the first line that diverges from this git revision's kernel",
    )
    parser.add_argument("--pdb", action="store_true", help="debug the kernel on the emulator")
    for option, package in (("--compiler-python", "nki"), ("--runtime-python", "nrtpy")):
        parser.add_argument(
            option, default=sys.executable, metavar="EXE", help=f"an interpreter that has {package}"
        )


def run(arguments: argparse.Namespace) -> int:
    folder = KeptFolder(arguments.folder)
    test = folder.test
    if not test.launches:
        message = f"{display_path(folder.path)} has no launch to replay: the test ran no kernel"
        raise setup_error("bad-stored-file", message)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pytest-nki-")))
        runner = stack.enter_context(contextlib.closing(Runner(_settings(arguments, folder))))
        runner.check_backend_name(runner.settings.backend, also=("auto",))
        device = runner.device(parse_device(test.launches[-1].device))
        if device.backend == "emulator":
            stack.enter_context(provided_modules(even_over_sdk=True))
        elif not sdk_installed():
            stack.enter_context(provided_modules())
        stack.enter_context(held_to(runner.settings.nki_version))
        current_root = runner.settings.root if arguments.source == "current" else None
        replayer = Replayer(folder, runner, scratch, current_root)
        place = "the emulator (not hardware)" if device.backend == "emulator" else device.backend
        print_safely(f"replaying {test.test_id} on {place}, as {device.name}")
        print_safely(f"source: {arguments.source}; first run on: {test.launches[-1].backend}")
        return _replay(replayer, debug=arguments.pdb)


def _settings(arguments: argparse.Namespace, folder: KeptFolder) -> Settings:
    last = folder.test.launches[-1]
    asked = arguments.backend and arguments.backend.lower()
    if arguments.pdb and asked not in (None, "emulator"):
        raise setup_error("bad-setting", "--pdb needs the emulator, which runs in this process")
    only_compiler_failed = (folder.test.used_compiler or last.backend == "neuron") and any(
        each.severity == "error" and each.phase == "compile" for each in last.diagnostics
    )
    root, release = _project_root(folder), arguments.nki_version
    if release is None:
        release = folder.test.settings.get("nki_version")
    return Settings(
        nki_version=None if release is None else parse_release(release),
        backend=asked or ("emulator" if arguments.pdb or last.backend == "emulator" else "auto"),
        # A compile error needs no device.
        compile_only=asked == "neuron" and only_compiler_failed,
        compiler_python=arguments.compiler_python,
        runtime_python=arguments.runtime_python,
        no_cache=True,
        root=root,
        against=None if arguments.against is None else Revision.find(arguments.against, root),
    )


def _project_root(folder: KeptFolder) -> Path:
    """The nearest folder that has the kept files, from here or from the kept folder upwards."""
    sources = folder.path / SOURCE_FOLDER
    names = [
        file.relative_to(sources).with_suffix("") for file in sources.rglob(f"*{SOURCE_SUFFIX}")
    ]
    here = Path.cwd()
    candidates = (here, *here.parents, *folder.path.parents)
    return next((each for each in candidates if any((each / n).is_file() for n in names)), here)


def _replay(replayer: Replayer, *, debug: bool) -> int:
    test = replayer.folder.test
    if test.dropped_launches:
        print(f"not kept: {plural(test.dropped_launches, 'earlier launch', 'earlier launches')}")
    outcomes = []
    launches: list[Replayed] = []
    for kept in test.launches:
        launches.append(replayer.replay(kept))
        outcomes.append(_show(judge_launch(launches[-1], replayer.could_recur)))
    outcomes += map(_show, judge_comparisons(replayer.folder, launches, replayer.producer))
    if max(outcomes) is Outcome.CLEAN and test.failed and not _shows_the_failure(replayer):
        first = test.launches[-1].backend
        summary = f"the test failed on {first}, and here it passes even with the kept source"
        outcomes.append(_show(Finding(Outcome.UNKNOWN, f"{summary}; try --backend={first}")))
    if debug and (runnable := [each for each in launches if not _cannot_run(each)]):
        replayer.debug(next((each for each in runnable if each.errors), runnable[-1]))
    status, word = _CONCLUSIONS[max(outcomes)]
    print(f"\nreplay: {'cannot run' if all(map(_cannot_run, launches)) else word}")
    return status


def _shows_the_failure(replayer: Replayer) -> bool:
    """Whether a pass would prove a fix: on another back end, the old kernel must fail too."""
    kept = replayer.folder.test.launches
    if all(replayer.runner.device(each.device).backend == each.backend for each in kept):
        return True
    if replayer.current_root is None:
        return False
    launches = list(map(replace(replayer, current_root=None).replay, kept))
    findings = [judge_launch(launch, replayer.could_recur) for launch in launches]
    findings += judge_comparisons(replayer.folder, launches)
    return any(finding.outcome is Outcome.FAILS for finding in findings)


def _cannot_run(launch: Replayed) -> bool:
    return any(error.phase == "setup" for error in launch.errors)


def _show(finding: Finding) -> Outcome:
    print_safely(f"\n{finding.summary}" + (f"\n{finding.detail}" if finding.detail else ""))
    return finding.outcome
