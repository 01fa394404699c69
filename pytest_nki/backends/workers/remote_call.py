"""A kernel call that runs on the CPU in another process: the caller's end."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from pytest_nki.backends.workers import failures
from pytest_nki.backends.workers.process import (
    Worker,
    WorkerCrashedError,
    WorkerHungError,
    WorkerRaisedError,
    last_lines,
)
from pytest_nki.backends.workers.serving import Raised
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import error_for, setup_error
from pytest_nki.core.launch import Launch
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_value

Explain = Callable[[Raised, str], list[Diagnostic]]


class RemoteCaller:
    """Keeps one worker warm for as long as its interpreter and environment suit the launches."""

    def __init__(self, role: str, module: str, explain: Explain = failures.refusal) -> None:
        self._role, self._module, self._explain = role, module, explain
        self._worker: Worker | None = None
        self._started_with: object = None

    def close(self, patience: float = 5.0) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close(patience)

    def call(
        self,
        launch: Launch,
        python: str,
        environment: Mapping[str, str],
        details: dict[str, Any],
        timeout: float | None,
    ) -> Any:
        """The value that the worker replied with. Arguments that it changed are updated."""
        packed = pack_call(launch.kernel, launch.args, launch.kwargs)
        read_only = [name for name, array in packed.arrays.items() if not array.flags.writeable]
        job = details | {"manifest": packed.manifest, "read_only": read_only, "cwd": os.getcwd()}
        # pytest rewrites this one for each test.
        variables = {key: text for key, text in environment.items() if key != "PYTEST_CURRENT_TEST"}
        if not (
            self._worker and self._worker.running and self._started_with == (python, variables)
        ):
            self.close()
            self._worker = Worker(python, self._module, lambda _: variables)
            self._started_with = (python, variables)
        reply = self._ask(self._worker, Message(job, packed.arrays), timeout)
        changed = {name: reply.arrays[f"argument {name}"] for name in reply.data["changed"]}
        if not all(packed.arrays[name].flags.writeable for name in changed):
            raise setup_error("bad-argument", f"{launch.name} writes to an array that is read-only")
        for name, array in changed.items():
            packed.arrays[name][...] = array
        returned = {name: packed.arrays[same] for name, same in reply.data["arguments"].items()}
        return unpack_value(PackedCall(reply.data["manifest"], {**reply.arrays, **returned}))

    def ask_again(self, request: Message) -> Message:
        """A request about something that an earlier call left in the worker."""
        if not (self._worker and self._worker.running):
            raise setup_error("worker-crash", f"the {self._role}'s process has ended")
        return self._ask(self._worker, request, None)

    def _ask(self, worker: Worker, request: Message, timeout: float | None) -> Message:
        try:
            reply = worker.ask(request, timeout)
        except WorkerRaisedError as error:
            found = self._explain(error.raised, _relay(worker))
        except WorkerCrashedError as error:
            found = [failures.crash(f"{self._role}'s", error, worker.new_output())]
        except WorkerHungError as error:
            worker.stop(patience=0)
            message = f"the {self._role} {error}, and was stopped"
            advice = "look for a loop that never ends, or raise --nki-timeout"
            evidence = last_lines(worker.new_output(), 5)
            found = [Diagnostic.of("NRT_TIMEOUT", message, evidence=evidence, help=advice)]
        else:
            _relay(worker)
            return reply
        raise error_for(found)


def _relay(worker: Worker) -> str:
    """What a kernel prints belongs in the test's captured output."""
    output = worker.new_output()
    sys.stdout.write(output)
    return output
