"""Starts, talks to and stops one worker process."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pytest_nki.backends.workers import wire
from pytest_nki.backends.workers.serving import Raised
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.errors import setup_error
from pytest_nki.core.plain_data import from_plain

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
_TICK_S = 0.25
_EXIT_PATIENCE_S = 5.0
_GUARD_PATIENCE_S = 15.0
_SOCKET_BUFFER_BYTES = 4 * 1024**2
_LOG_HALF_BYTES = 2 * 1024**2


class WorkerError(Exception):
    """A request got no answer, or an exception for one."""


class WorkerCrashedError(WorkerError):
    """The text says how it ended: "was killed by SIGSEGV"."""

    def __init__(self, status: int) -> None:
        super().__init__(_describe_exit(status))
        self.was_killed = status == -signal.SIGKILL


class WorkerHungError(WorkerError):
    """It is still running, and must be stopped."""


class WorkerLeftError(WorkerError):
    """It ended in good order, without having begun the request."""


class WorkerRaisedError(WorkerError):
    def __init__(self, raised: Raised) -> None:
        super().__init__(str(raised))
        self.raised = raised


class Worker:
    """A process that runs ``module.main``. It and its children end when this process does."""

    def __init__(
        self,
        python: str,
        module: str,
        environment: Callable[[Path], Mapping[str, str]],
        leases: Sequence[int] = (),
    ) -> None:
        """``environment`` is given the scratch folder. ``leases`` are unlocked when it ends."""
        self.scratch = Path(tempfile.mkdtemp(prefix="pytest-nki-", dir=_plain_temporary_folder()))
        self._ending: int | None = None
        self._channel, far_channel = socket.socketpair()
        for end in (self._channel, far_channel):
            # A tensor that fits is handed over in one step, without waking the other side twice.
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self._lifeline, far_lifeline = socket.socketpair()
        # A file, because libnrt writes to the descriptors itself and a full pipe would block it.
        self._log = (self.scratch / "output.log").open("a+b", buffering=0)
        self._log_read = 0
        descriptors = [far_channel.fileno(), far_lifeline.fileno()]
        numbers = map(str, [*descriptors, *leases])
        try:
            with far_channel, far_lifeline:
                self._guard = subprocess.Popen(
                    [python, "-u", _BOOTSTRAP, module, self.scratch, *numbers],
                    env=environment(self.scratch),
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[*descriptors, *leases],
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            self._discard()
            raise setup_error(
                "backend-unavailable",
                f"cannot start {python}: {getattr(error, 'strerror', None) or error}",
                "--nki-compiler-python and --nki-runtime-python take the path of an interpreter",
            ) from None
        self._channel.settimeout(_TICK_S)

    @property
    def running(self) -> bool:
        return self._ending is None and self._guard.poll() is None

    def ask(
        self,
        request: Message,
        timeout: float | None,
        waiting: Callable[[float], None] | None = None,
    ) -> Message:
        """The reply, or a WorkerError. ``waiting`` hears the seconds passed, now and then."""
        started = time.monotonic()

        def stalled() -> None:
            passed = time.monotonic() - started
            if timeout is not None and passed > timeout:
                raise WorkerHungError(f"did not answer within {timeout:g} s")
            if waiting:
                waiting(passed)

        try:
            # A worker that has left has said so, and that can still be read.
            with contextlib.suppress(ConnectionError):
                wire.send(self._channel, request, stalled)
            reply = wire.receive(self._channel, stalled)
        except EOFError:
            raise WorkerCrashedError(self.stop()) from None
        except WorkerHungError:
            raise
        except BaseException:
            # After Ctrl-C, the reply would be taken for that of the next request.
            self.stop(patience=0)
            raise
        if "left" in reply.data:
            raise WorkerLeftError
        if "raised" in reply.data:
            raise WorkerRaisedError(from_plain(Raised, reply.data["raised"]))
        return reply

    def new_output(self) -> str:
        """What it wrote to either descriptor since the last call; of a flood, both ends."""
        log = self._log.fileno()
        start, end = self._log_read, os.fstat(log).st_size
        self._log_read = end
        left_out = end - start - 2 * _LOG_HALF_BYTES
        if left_out <= 0:
            return os.pread(log, end - start, start).decode(errors="replace")
        head = os.pread(log, _LOG_HALF_BYTES, start).decode(errors="replace")
        tail = os.pread(log, _LOG_HALF_BYTES, end - _LOG_HALF_BYTES).decode(errors="replace")
        return f"{head}\n[{left_out:,} bytes left out]\n{tail}"

    def stop(self, patience: float = _EXIT_PATIENCE_S, *, keep_lease: bool = False) -> int:
        """Let it finish, then terminate it, then kill it. Returns its exit status."""
        if self._ending is not None:
            return self._ending
        self._ending = -signal.SIGTERM
        report = b""
        self._lifeline.settimeout(patience + _GUARD_PATIENCE_S)
        with contextlib.suppress(OSError):
            self._lifeline.sendall(b"%f %s" % (patience, b"keep-lease" if keep_lease else b""))
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            while part := self._lifeline.recv(64):
                report += part
        numbers = [int(word) for word in report.split()]
        if len(numbers) == 1:  # the guard itself was killed
            with contextlib.suppress(OSError):
                os.killpg(numbers[0], signal.SIGKILL)
        if numbers:
            self._guard.kill()
        try:
            guard_code = self._guard.wait(_GUARD_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._guard.kill()
            guard_code = self._guard.wait()
        self._ending = numbers[1] if len(numbers) == 2 else guard_code
        return self._ending

    def close(self, patience: float = _EXIT_PATIENCE_S) -> None:
        try:
            self.stop(patience)
        finally:
            self._discard()

    def _discard(self) -> None:
        self._channel.close()
        self._lifeline.close()
        self._log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _plain_temporary_folder() -> str:
    """The SDK puts paths into command lines without quoting them."""
    folder = tempfile.gettempdir()
    return folder if shlex.quote(folder) == folder else "/tmp"


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def inherited_environment(python: str) -> dict[str, str]:
    """This process's variables, as if ``python``'s environment had been activated."""
    variables = dict(os.environ)
    if python != sys.executable:
        variables.pop("PYTHONHOME", None)
    # Not resolved: a virtual environment's interpreter is a link out of it.
    scripts = os.path.dirname(os.path.abspath(shutil.which(python) or python))
    variables["PATH"] = os.pathsep.join([scripts, variables.get("PATH", os.defpath)])
    return variables


def last_lines(output: str, count: int = 12) -> list[str]:
    return [line[:400] for line in output.splitlines() if line.strip()][-count:]
