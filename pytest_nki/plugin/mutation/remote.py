"""Under xdist the controller has no tests, so it sends each trial to a worker that has them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.plugin.mutation.trial import RunTrial, Trial, TrialResult, WorkerLostError

CHANNEL = "nki_mutation_channel"  # its key in a worker's `workerinput`


@dataclass
class Share:
    """What one process learned from its share of the ordinary run."""

    tests_run: int
    # The tests that launch a kernel, and whether each needs fresh fixtures to do so again.
    launching: dict[str, bool]


class RemoteWorker:
    """The controller's end of an execnet channel."""

    def __init__(self, node: Any) -> None:
        self._channel = node.workerinput[CHANNEL] = node.gateway.newchannel()

    def wait_for_share(self) -> Share:
        return from_plain(Share, self._exchange(None))

    def run_trial(self, trial: Trial) -> TrialResult:
        return from_plain(TrialResult, self._exchange(to_plain(trial)))

    def dismiss(self) -> None:
        with suppress(OSError):
            self._channel.close()

    def _exchange(self, request: object) -> object:
        try:
            if request is not None:
                self._channel.send(request)
            return self._channel.receive()
        except (EOFError, OSError, self._channel.RemoteError) as error:
            raise WorkerLostError from error


def serve_trials(channel: Any, share: Share, run_trial: RunTrial) -> None:
    """The worker's end. Returns when the controller dismisses it."""
    try:
        with suppress(OSError):
            channel.send(to_plain(share))
        for request in channel:
            result = run_trial(from_plain(Trial, request))
            with suppress(OSError):
                channel.send(to_plain(result))
    finally:
        channel.close()
