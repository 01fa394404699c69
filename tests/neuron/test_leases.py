"""Sharing cores between workers, runs and programs that know nothing of leases."""

import fcntl
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.neuron import leases
from pytest_nki.backends.neuron.cores import Slot
from tests.neuron.bench import X, is_alive, wait_until
from tests.neuron.kernels import copy

FIRST, SECOND = Slot("nd0:nc0", 0, ("nd0:nc0",)), Slot("nd0:nc1", 1, ("nd0:nc1",))
BOTH = Slot("nd0:nc0", 0, ("nd0:nc0", "nd0:nc1"))
HOLD = """
import sys
from pytest_nki.backends.neuron.cores import Slot
from pytest_nki.backends.neuron.leases import acquire
acquire([Slot("nd0:nc0", 0, ("nd0:nc0",))], "test_slow.py::test_slow", print)
print(flush=True)
sys.stdin.read()
"""


def acquire(*slots):
    return leases.acquire(slots, "test", lambda seconds, holders: None)


def queue_length():
    return len(list(leases.lock_folder().glob("*.ticket")))


def test_a_wait_is_bounded_and_names_the_holder_whose_death_frees_the_core(host, monkeypatch):
    monkeypatch.setenv(leases.WAIT_VARIABLE, "0.1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes, umask=0o077) as holder:
        holder.stdout.readline()
        with pytest.raises(NkiSetupError, match=rf"pid {holder.pid} .*test_slow\) holds nd0:nc0"):
            acquire(BOTH)
        assert queue_length() == 0
        holder.kill()
    acquire(BOTH).release()
    folder = leases.lock_folder()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "nd0-nc0.lock")]
    assert modes == [0o1777, 0o666]  # for other users, whatever the umask


def test_a_waiter_for_two_cores_is_not_overtaken_by_those_who_want_one(host):
    held = acquire(FIRST)
    with ThreadPoolExecutor() as pool:
        wide = pool.submit(acquire, BOTH)
        wait_until(lambda: queue_length() == 1)
        narrow = pool.submit(acquire, FIRST, SECOND)
        wait_until(lambda: queue_length() == 2)
        held.release()
        lease = wide.result(30)
        assert not narrow.done()
        lease.release()
        narrow.result(30).release()


def test_one_waiter_sends_only_one_holder_away(host):
    first, second = acquire(FIRST), acquire(SECOND)
    folder = leases.lock_folder()
    assert not leases.is_wanted(folder, SECOND.cores)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(acquire, FIRST, SECOND)
        wait_until(lambda: leases.is_wanted(folder, SECOND.cores))
        assert not leases.is_wanted(folder, FIRST.cores)
        second.release()
        assert waiter.result(30).slot == SECOND
    waiter.result().release()
    first.release()


def test_litter_in_the_folder_holds_nobody_back(host, monkeypatch):
    acquire(FIRST).release()
    monkeypatch.setenv(leases.WAIT_VARIABLE, "0")
    abandoned = leases.lock_folder() / "0-abandoned.ticket"
    abandoned.write_text('[["nd0:nc0"]]')
    os.utime(abandoned, (0, 0))
    (leases.lock_folder() / "0-torn.ticket").write_text('[["nd0')
    acquire(FIRST).release()
    assert not abandoned.exists()


def test_a_link_in_place_of_a_lock_is_not_written_through(host, tmp_path):
    acquire(SECOND).release()
    (tmp_path / "precious").write_text("kept")
    (leases.lock_folder() / "nd0-nc0.lock").symlink_to(tmp_path / "precious")
    with pytest.raises(NkiSetupError, match=leases.FOLDER_VARIABLE):
        acquire(FIRST)
    assert (tmp_path / "precious").read_text() == "kept"


def test_an_idle_worker_gives_way_and_its_run_carries_on(bench):
    bench.passes(copy, X)
    lease = acquire(BOTH)
    assert not is_alive(bench.host.events("init")[0]["pid"])
    assert len(bench.host.events("close")) == 1
    lease.release()
    bench.passes(copy, X)


def test_a_core_taken_without_a_lease_is_passed_over_and_its_user_named(bench):
    def occupy(core, pid):
        lock = (bench.host.folder / f"core-{core}").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(pid, file=lock, flush=True)
        return lock

    with occupy(0, 4242):
        assert bench.passes(copy, X).core == "nd0:nc1"
        error = bench.fails(copy, X, lnc=2)
    assert error.code == "backend-unavailable"
    assert "in use by pid 4242 (python serve.py)" in error.message
    assert bench.passes(copy, X, lnc=2).core == "nd0:nc0"
