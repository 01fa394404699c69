"""Shares NeuronCores between all the pytest runs on a host, first come, first served.

A core is leased by an ``flock`` on its file, which the kernel drops when the holder dies. This
uses ``fcntl`` rather than filelock because the worker must inherit the locked descriptor: the
lease then lasts as long as the process that has the core. Whoever finds no free core puts a
ticket in the queue, which holds later comers back and asks one idle holder to leave.
"""

import contextlib
import fcntl
import json
import os
import stat
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_nki.backends.neuron.cores import Slot
from pytest_nki.core.errors import NkiSetupError, setup_error

FOLDER_VARIABLE = "PYTEST_NKI_LOCK_DIR"
WAIT_VARIABLE = "PYTEST_NKI_CORE_WAIT"

# Not TMPDIR, which differs between users and between CI jobs.
_DEFAULT_FOLDER = "/tmp/pytest-nki-cores"
_DEFAULT_WAIT_S = 600.0
_POLL_S = 0.02
_TICKET_LIFE_S = 3.0  # a waiter that is dead or suspended stops renewing its ticket
_PROMISE_LIFE_S = 10.0
_LITTER_AGE_S = 3600.0
_NOTE_BYTES = 1024


def lock_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER).absolute()


def longest_wait() -> float:
    text = os.environ.get(WAIT_VARIABLE, "").strip()
    with contextlib.suppress(ValueError):
        if (seconds := float(text or _DEFAULT_WAIT_S)) >= 0:
            return seconds
    raise setup_error("bad-setting", f"{WAIT_VARIABLE} must be a number of seconds, not {text!r}")


class Lease:
    def __init__(self, slot: Slot, descriptors: list[int]) -> None:
        self.slot = slot
        self.descriptors = descriptors

    def sign(self, test_id: str, *, dead: bool = False) -> None:
        """Tell those who wait who has the core, or that it no longer works."""
        note = {"pid": os.getpid(), "uid": os.getuid(), "test": test_id, "dead": dead}
        while len(text := json.dumps(note)) > _NOTE_BYTES:
            note["test"] = test_id = test_id[: len(test_id) // 2]
        for descriptor in self.descriptors:
            with contextlib.suppress(OSError):
                os.pwrite(descriptor, text.encode().ljust(_NOTE_BYTES), 0)

    def renew(self) -> bool:
        """Lock again what a worker's end may have unlocked. False if someone else was faster."""
        return all(map(_lock, self.descriptors))

    def split(self) -> "list[Lease]":
        """Hand a row's locks to one lease for each of its members."""
        shares = []
        for slot in self.slot.members:
            shares.append(Lease(slot, self.descriptors[: len(slot.cores)]))
            del self.descriptors[: len(slot.cores)]
        return shares

    def release(self) -> None:
        while self.descriptors:
            descriptor = self.descriptors.pop()
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def acquire(slots: Sequence[Slot], test_id: str, waiting: Callable[[float, str], None]) -> Lease:
    """Lease one of the slots. ``waiting`` hears the seconds passed and who holds the cores."""
    folder, limit, started = lock_folder(), longest_wait(), time.monotonic()
    ticket = folder / f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.ticket"
    try:
        _make_shared_folder(folder)
        while (lease := _take_any(folder, slots, ticket.name)) is None:
            passed = time.monotonic() - started
            notes = {core: holder_of(core) for slot in slots for core in slot.cores}
            _refuse_if_hopeless(slots, notes, passed, limit)
            _queue(ticket, slots)
            waiting(passed, _describe_holders(notes))
            time.sleep(_POLL_S * (1 + len(notes) / 16))
    except OSError as error:
        raise setup_error(
            "backend-unavailable",
            f"cannot lease a NeuronCore through {folder}: {error.strerror}",
            f"set {FOLDER_VARIABLE} to a local folder that every user of the devices can write",
        ) from None
    finally:
        for path in (ticket, ticket.with_suffix(".promise")):
            with contextlib.suppress(OSError):
                path.unlink()
    lease.sign(test_id)
    return lease


def is_wanted(folder: Path, held: Collection[str]) -> bool:
    """Whether the holder of these cores should leave. One slot is cleared for each waiter."""
    for ticket, slots in _live_tickets(folder):
        mine = next((cores for cores in slots if not set(held).isdisjoint(cores)), None)
        if mine is None:
            continue
        promise = ticket.with_suffix(".promise")
        try:
            _create(promise, mine)
        except FileExistsError:
            promised = _read_json(promise) or []
            if set(held).isdisjoint(promised) and _age(promise) < _PROMISE_LIFE_S:
                continue
        except OSError:
            pass
        return True
    return False


def holder_of(core: str) -> dict[str, Any] | None:
    """The note of whoever holds a core; None if nobody does."""
    path = _lock_file(lock_folder(), core)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        if _lock(descriptor, fcntl.LOCK_SH):
            return None
    finally:
        os.close(descriptor)
    note = _read_json(path)
    return note if isinstance(note, dict) else {}


def is_holding_a_core() -> bool:
    """Whether this process has leased one, as it has while its worker is warm."""
    notes = (holder_of(path.stem) for path in lock_folder().glob("*.lock"))
    return any(note and note.get("pid") == os.getpid() for note in notes)


def describe_holder(note: dict[str, Any]) -> str:
    if "pid" not in note:
        return "another process"
    test = f", last running {note['test']}" if note.get("test") else ""
    return f"pid {note['pid']} (user {note.get('uid')}{test})"


def all_cores_dead(names: Collection[str]) -> NkiSetupError:
    return setup_error(
        "backend-unavailable",
        f"no working NeuronCore is left: {', '.join(sorted(names))} failed a probe after a fault",
        "reload the driver (`sudo rmmod neuron; sudo modprobe neuron`) or replace the instance",
    )


def _refuse_if_hopeless(
    slots: Sequence[Slot], notes: dict[str, dict[str, Any] | None], passed: float, limit: float
) -> None:
    dead = {core for core, note in notes.items() if note and note.get("dead")}
    if all(dead.intersection(slot.cores) for slot in slots):
        raise all_cores_dead(dead)
    if passed > limit:
        raise setup_error(
            "backend-unavailable",
            f"no NeuronCore became free within {limit:g} s: {_describe_holders(notes)}",
            f"stop that process, or allow more seconds with {WAIT_VARIABLE}",
        )


def _describe_holders(notes: dict[str, dict[str, Any] | None]) -> str:
    cores_of: dict[str, list[str]] = {}
    for core, note in notes.items():
        if note is not None:
            cores_of.setdefault(describe_holder(note), []).append(core)
    held = [f"{who} holds {', '.join(cores)}" for who, cores in cores_of.items()]
    more = [f"and {len(held) - 4} more"] if len(held) > 4 else []
    return "; ".join(held[:4] + more) or "other runs are ahead in the queue"


def _take_any(folder: Path, slots: Sequence[Slot], own_ticket: str) -> Lease | None:
    spoken_for = {
        core
        for ticket, wanted in _live_tickets(folder)
        if ticket.name < own_ticket
        for cores in wanted
        for core in cores
    }
    for slot in slots:
        if spoken_for.isdisjoint(slot.cores):
            lease = Lease(slot, [])
            with contextlib.ExitStack() as unless_complete:
                unless_complete.callback(lease.release)
                for core in slot.cores:
                    lease.descriptors.append(_open_shared(_lock_file(folder, core)))
                if lease.renew():
                    unless_complete.pop_all()
                    return lease
    return None


def _queue(ticket: Path, slots: Sequence[Slot]) -> None:
    try:
        os.utime(ticket)
    except FileNotFoundError:
        _create(ticket, [slot.cores for slot in slots])


def _live_tickets(folder: Path) -> Iterator[tuple[Path, list[list[str]]]]:
    try:
        names = sorted(name for name in os.listdir(folder) if not name.endswith(".lock"))
    except OSError:
        return
    for path in (folder / name for name in names):
        age = _age(path)
        if age > _LITTER_AGE_S and path.suffix in (".ticket", ".promise"):
            with contextlib.suppress(OSError):
                path.unlink()
        elif age < _TICKET_LIFE_S and path.suffix == ".ticket":
            slots = _read_json(path)
            if isinstance(slots, list) and all(isinstance(cores, list) for cores in slots):
                yield path, slots


def _lock_file(folder: Path, core: str) -> Path:
    return folder / f"{core.replace(':', '-')}.lock"


def _lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_shared_folder(folder: Path) -> None:
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)


def _open_shared(path: Path) -> int:
    # Linux refuses O_CREAT on another user's file in a sticky folder, even if it is writable.
    with contextlib.suppress(FileExistsError):
        _create(path, None)
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        os.close(descriptor)
        raise OSError(0, f"{path.name} is not a plain file")
    return descriptor


def _create(path: Path, content: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    with open(descriptor, "w") as stream:
        os.fchmod(descriptor, 0o666)
        if content is not None:
            json.dump(content, stream)


def _read_json(path: Path) -> Any:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            return json.loads(stream.read(1024**2))
    except (OSError, ValueError, TypeError):
        return None


def _age(path: Path) -> float:
    try:
        return abs(time.time() - path.lstat().st_mtime)
    except OSError:
        return _LITTER_AGE_S
