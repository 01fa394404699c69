import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.artifacts.recorder import Recorder
from pytest_nki.artifacts.run_folder import EARLIER_RUNS_KEPT, RunFolder


@pytest.fixture
def root(tmp_path):
    return tmp_path / "nki-artifacts"


def failed_run(root, *, on_request=False, close=True):
    run = RunFolder(root, os.urandom(8).hex(), on_request=on_request)
    recorder = Recorder(run, "test_x.py::test_x", "test_x")
    (recorder.next_launch().folder() / "kernel.neff").write_bytes(b"neff")
    folder = recorder.keep("it failed")
    if close:
        run.close()
    return run, folder


def push_out(root):
    for _ in range(EARLIER_RUNS_KEPT + 1):
        failed_run(root)


def runs(root):
    return sorted(int(path.name[4:]) for path in root.glob("run-*"))


def test_workers_of_one_run_share_a_folder_and_other_runs_do_not(root):
    folders = [RunFolder(root, f"id-{number % 3}") for number in range(12)]
    with ThreadPoolExecutor(12) as pool:
        paths = list(pool.map(lambda run: run.path, folders))
    assert paths == paths[:3] * 4
    assert runs(root) == [1, 2, 3]
    for run in folders[:-1]:
        run.close()
    assert list(root.glob("run-*")) == [paths[-1]]
    folders[-1].close()
    assert runs(root) == []


def test_awkward_names_get_safe_distinct_folders(root):
    run = RunFolder(root, "id")
    names = ["test_a", "test_a", "test_A", "../x", "a b", "a/b", "測試", "run.json", ".gitignore"]
    names += ["x" * 500, "x" * 501, "", "test_a", "\0"]
    folders = [run.new_test_folder(name, f"file.py::{name}") for name in names]
    assert folders[0].name == "test_a"
    assert len({folder.name.lower() for folder in folders}) == len(names)
    assert all(each.parent == run.path and each.is_dir() for each in folders)
    run.close()


def test_only_the_newest_runs_stay(root):
    push_out(root)
    push_out(root)
    assert runs(root) == [7, 8, 9, 10, 11, 12]


def test_a_run_kept_on_request_or_still_running_stays(root):
    _, requested = failed_run(root, on_request=True)
    run, running = failed_run(root, close=False)
    push_out(root)
    assert (requested / "launch-1/kernel.neff").exists()
    assert (running / "launch-1/kernel.neff").exists()
    run.close()
    failed_run(root)
    assert requested.exists()
    assert not running.parent.exists()


def test_a_killed_run_no_longer_counts_as_running(root):
    script = (
        "import os, pathlib, sys\n"
        "from pytest_nki.artifacts.run_folder import RunFolder\n"
        "run = RunFolder(pathlib.Path(sys.argv[1]), 'id')\n"
        "print(run.path.name, flush=True)\n"
        "os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, root], capture_output=True).stdout
    push_out(root)
    assert 1 not in runs(root)


def test_pruning_spares_every_file_that_is_not_ours(root, tmp_path):
    _, folder = failed_run(root)
    (tmp_path / "elsewhere").mkdir()
    (root / "run-2").mkdir()
    theirs = [
        root / "notes.txt",
        root / "run-2/results.csv",
        folder.parent / "notes.txt",
        folder / "launch-1/notes.txt",
        folder / "report.txt",
        tmp_path / "elsewhere/kernel.neff",
    ]
    for path in theirs:
        path.write_text("mine")
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    push_out(root)
    assert [path.read_text() for path in theirs] == ["mine"] * len(theirs)
    assert (folder / "link").is_symlink()
    assert not (folder / "launch-1/kernel.neff").exists()


def test_git_ignores_our_folders_but_not_a_folder_of_the_users(root, tmp_path):
    failed_run(root)
    assert (root / ".gitignore").read_text() == "*\n"
    (tmp_path / "kernel.py").touch()
    _, folder = failed_run(tmp_path)
    assert not (tmp_path / ".gitignore").exists()
    assert (folder.parent / ".gitignore").read_text() == "*\n"


def test_an_unwritable_folder_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()
    recorder = Recorder(RunFolder(tmp_path / "file/artifacts", "id"), "test", "test")
    for action in (recorder.next_launch().folder, lambda: recorder.keep("report")):
        with pytest.raises(NkiSetupError, match=r"artifacts-unwritable: .*file is not a folder"):
            action()
    recorder.discard()
