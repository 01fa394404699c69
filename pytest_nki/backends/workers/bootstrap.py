"""The script that starts every worker: see ``process.Worker`` for its arguments.

It forks. The child loads this package by path, and nothing else from beside it, and serves
requests. The parent is its guard: a process that runs no SDK code, and so can always stop the
worker and its children, also when the worker is stuck in C code or pytest has been killed.
"""

import contextlib
import fcntl
import importlib.util
import os
import select
import shutil
import signal
import sys
import time

TERMINATE_GRACE_S = 3.0
_KILL_GRACE_S = 5.0
_PARENT_CHECK_S = 0.25
_OLDEST_PYTHON = (3, 10)


def _work(module: str, channel: int) -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = os.path.dirname(os.path.dirname(here))
    spec = importlib.util.spec_from_file_location(
        "pytest_nki", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules["pytest_nki"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pytest_nki"])
    importlib.import_module(module).main(channel)


class _Guard:
    def __init__(self, worker: int) -> None:
        self.worker = worker
        self.exit_code: int | None = None
        self.parent = os.getppid()
        self.told_to_stop = self.orphaned = False
        self.wakeups, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "told_to_stop", True))

    def worker_ended(self) -> bool:
        if self.exit_code is None:
            ended, status = os.waitpid(self.worker, os.WNOHANG)
            if ended:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return self.exit_code is not None

    def sleep(self, seconds: float, *watched: int) -> bool:
        """Until a signal arrives or, giving True, something watched can be read."""
        readable = select.select([self.wakeups, *watched], [], [], max(seconds, 0))[0]
        if self.wakeups in readable:
            os.read(self.wakeups, 1024)
        return any(each in readable for each in watched)

    def await_order(self, lifeline: int) -> "list[bytes]":
        while not self.worker_ended() and not self.told_to_stop and not self.orphaned:
            # A fork of the parent can keep the lifeline open, so its end is not the only sign.
            self.orphaned = os.getppid() != self.parent
            if self.sleep(0 if self.orphaned else _PARENT_CHECK_S, lifeline):
                break
        if not self.sleep(0, lifeline):
            return []
        try:
            order = os.read(lifeline, 64).split()
        except OSError:
            order = []
        self.orphaned = not order
        return order

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.worker_ended() and time.monotonic() < deadline:
            self.sleep(deadline - time.monotonic())
        return self.worker_ended()

    def signal_all(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.worker, number)

    def stop(self, patience: float) -> None:
        if not self.ends_within(patience):
            self.signal_all(signal.SIGTERM)
            self.ends_within(TERMINATE_GRACE_S)
        self.signal_all(signal.SIGKILL)
        self.ends_within(_KILL_GRACE_S)


def _guard(worker: int, lifeline: int, scratch: str, leases: "list[int]") -> None:
    guard = _Guard(worker)
    with contextlib.suppress(OSError):
        os.write(lifeline, b"%d " % worker)
    order = guard.await_order(lifeline)
    guard.stop(float(order[0]) if order else 0)
    if b"keep-lease" not in order:
        for descriptor in leases:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    with contextlib.suppress(OSError):
        os.write(
            lifeline, b"%d" % (-signal.SIGKILL if guard.exit_code is None else guard.exit_code)
        )
    if guard.orphaned:
        shutil.rmtree(scratch, ignore_errors=True)


def main() -> None:
    if sys.version_info < _OLDEST_PYTHON:
        sys.exit(f"pytest-nki needs Python 3.10 or later, but this is {sys.version.split()[0]}")
    module, scratch = sys.argv[1:3]
    channel, lifeline, *leases = map(int, sys.argv[3:])
    del sys.argv[1:]
    for descriptor in (channel, lifeline, *leases):
        os.set_inheritable(descriptor, False)
    worker = os.fork()
    # Both sides make the group, since either may run first.
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    if worker == 0:
        os.close(lifeline)
        _work(module, channel)
    else:
        os.close(channel)
        _guard(worker, lifeline, scratch, leases)
        os._exit(0)


if __name__ == "__main__":
    main()
