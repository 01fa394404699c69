import hashlib
import io
import os
import subprocess
import sys

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.neuron.cache import DEFAULT_FOLDER, NeffCache
from pytest_nki.cli.main import main

WORKER = """
import pathlib, sys, time
from pytest_nki.backends.neuron.cache import NeffCache
folder = pathlib.Path(sys.argv[1])
print(flush=True)
sys.stdin.readline()
with NeffCache(folder / "cache").entry("a" * 64) as entry:
    if entry.hit is None:
        print("compiling", flush=True)
        time.sleep(float(sys.argv[2]))
        (folder / "kernel.neff").write_bytes(b"neff")
        entry.store(folder / "kernel.neff")
    else:
        print(entry.hit.neff.decode())
"""


def key(name):
    return hashlib.sha256(name.encode()).hexdigest()


@pytest.fixture
def cache(tmp_path):
    return NeffCache(tmp_path / DEFAULT_FOLDER)


@pytest.fixture
def compiled(cache, tmp_path):
    """Returns whether a compile was needed."""

    def get(name, data=b"neff"):
        with cache.entry(key(name)) as entry:
            if entry.hit is None:
                (tmp_path / "kernel.neff").write_bytes(data)
                entry.store(tmp_path / "kernel.neff", {"name": name})
                return True
            assert (entry.hit.neff, entry.hit.metadata) == (data, {"name": name})
            return False

    return get


def start_workers(folder, count, seconds):
    command = [sys.executable, "-c", WORKER, folder, str(seconds)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    return workers


def test_a_second_use_compiles_nothing(compiled, tmp_path):
    assert [compiled(name, b"\nne\nff") for name in "aba"] == [True, True, False]
    assert (tmp_path / ".pytest_cache/.gitignore").read_text() == "*\n"


def test_eight_workers_compile_once(tmp_path):
    outputs = [worker.communicate()[0] for worker in start_workers(tmp_path, 8, 0.3)]
    assert sorted(outputs) == ["compiling\n"] + ["neff\n"] * 7


def test_a_waiter_is_told_and_takes_over_from_a_dead_holder(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_nki.backends.neuron.cache._QUIET_WAIT_S", 0.01)
    (worker,) = start_workers(tmp_path, 1, 60)
    with worker:
        assert worker.stdout.readline() == "compiling\n"
        cache = NeffCache(tmp_path / "cache")
        with cache.entry("a" * 64, on_wait=lambda message: worker.kill()) as entry:
            assert (entry.hit, entry.problem) == (None, "")
    assert worker.returncode == -9


def test_a_failure_or_an_empty_neff_is_not_stored(cache, compiled):
    with pytest.raises(RuntimeError), cache.entry(key("a")):
        raise RuntimeError
    assert [compiled("a", b""), compiled("a"), compiled("a")] == [True, True, False]


def test_a_damaged_or_misplaced_entry_is_rebuilt(cache, compiled):
    compiled("other")
    other = cache.entries()[0].path.read_bytes()
    compiled("a")
    (path,) = (each.path for each in cache.entries() if key("a") in each.path.name)
    whole = path.read_bytes()
    for damage in (b"", whole[:-1], whole + b"x", whole.replace(b'"a"', b'"b"'), other):
        path.write_bytes(damage)
        assert [compiled("a"), compiled("a")] == [True, False]


def test_the_least_recently_used_go_first(cache, compiled):
    cache.max_bytes = 3500
    for name in "abc":
        compiled(name, bytes(1000))
    for entry in cache.entries():
        os.utime(entry.path, (0, [key(name) for name in "abc"].index(entry.path.stem)))
    compiled("a", bytes(1000))
    compiled("d", bytes(1000))
    assert {entry.path.stem for entry in cache.entries()} == set(map(key, "acd"))


def test_a_cache_that_cannot_take_a_neff_says_so(tmp_path):
    neff = tmp_path / "kernel.neff"
    neff.write_bytes(bytes(100))
    for cache, cause in ((NeffCache(neff / "x"), "cannot write"), (NeffCache(tmp_path, 9), "9 B")):
        with cache.entry(key("a")) as entry:
            entry.store(neff)
        assert cause in entry.problem
        assert cache.entries() == []


def test_the_limit_comes_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_NKI_CACHE_SIZE", "1.5 GiB")
    assert NeffCache(tmp_path).max_bytes == 1536 * 1024**2
    monkeypatch.setenv("PYTEST_NKI_CACHE_SIZE", "-1")
    with pytest.raises(NkiSetupError, match="PYTEST_NKI_CACHE_SIZE must be a size"):
        NeffCache(tmp_path)


def test_the_command_names_a_folder_that_the_terminal_cannot_encode(tmp_path, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["cache", f"--cache-dir={tmp_path}/caf\xe9"]) == 0
    assert b"caf\\xe9: 0 NEFFs" in terminal.buffer.getvalue()


def test_the_command_shows_prunes_and_clears(cache, compiled, tmp_path, monkeypatch, capsys):
    def command(*words):
        return main(["cache", *words]), "".join(capsys.readouterr())

    for name in "abc":
        compiled(name, bytes(1000))
    theirs = [cache.folder / "notes.txt", cache.entries()[0].path.with_name("mine.neff")]
    for path in theirs:
        path.touch()
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")
    assert ": 3 NEFFs" in command()[1]
    assert command("prune", "--max-size=2.5K")[1].startswith("removed 1 NEFF,")
    assert command("prune", "--max-size=lots")[0] == command("clear", "--max-size=1")[0] == 2
    assert command("clear", f"--cache-dir={cache.folder}")[1].startswith("removed 2 NEFFs,")
    left = {path for path in cache.folder.rglob("*.*") if path.name != ".gitignore"}
    assert left == set(theirs)
    assert ": 0 NEFFs" in command("--cache-dir=nowhere")[1]
    assert not (tmp_path / "tests/nowhere").exists()
