"""Surveys the tests, and then tries each mutant, on however many processes there are."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pytest_nki.core.mutants import Alteration, MutantRecord, Sighting
from pytest_nki.core.text import plural
from pytest_nki.plugin.mutation.progress import Progress
from pytest_nki.plugin.mutation.survey import Mutant, SurveyedTest, likely_gap, mutants_of
from pytest_nki.plugin.mutation.trial import RunTrial, Trial, TrialResult, WorkerLostError

T = TypeVar("T")

_TIME_FACTOR, _TIME_MARGIN_S = 10, 5.0


class Campaign:
    """Its records and notices can be read at any time, which is how Ctrl-C gets a report."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._surveyed: list[SurveyedTest] = []
        self._unsteady: list[str] = []
        self._mutants: list[Mutant] | None = None
        self._records: dict[int, MutantRecord] = {}
        self._obstacles: list[str] = []
        self._stopped = False

    def run(self, tests: Sequence[Trial], workers: Sequence[RunTrial]) -> None:
        self._progress.begin(f"surveying {plural(len(tests), 'test')} for mutants", len(tests))
        self._share_out(tests, self._survey, workers)
        if self._stopped:
            return
        self._mutants = mutants_of(self._surveyed)
        self._progress.begin(f"trying {plural(len(self._mutants), 'mutant')}", len(self._mutants))
        self._share_out(list(enumerate(self._mutants)), self._try, workers)

    def stop(self) -> None:
        self._stopped = True
        self._progress.end()

    def records(self) -> list[MutantRecord]:
        return [record for _, record in sorted(self._records.copy().items())]

    def notices(self) -> list[str]:
        notices = []
        if self._unsteady:
            notices.append(
                f"--nki-mutate left out {plural(len(self._unsteady), 'test')} that ended "
                f"differently when run again on the emulator, such as {min(self._unsteady)}"
            )
        if self._obstacles:
            notices.append(
                f"--nki-mutate could not judge {plural(len(self._obstacles), 'mutant')}, "
                f"for reasons such as {self._obstacles[0]}"
            )
        if self._mutants is None:
            notices.append("--nki-mutate was cut short before it tried any mutant")
        elif not self._mutants:
            notices.append(
                "--nki-mutate found nothing to change in the code that the tests reach; "
                "it leaves installed packages alone"
            )
        elif untried := len(self._mutants) - len(self._records) - len(self._obstacles):
            total = plural(len(self._mutants), "mutant")
            notices.append(f"--nki-mutate was cut short, with {untried:,} of {total} not tried")
        return notices

    def _share_out(
        self, jobs: Sequence[T], do: Callable[[T, RunTrial], None], workers: Sequence[RunTrial]
    ) -> None:
        waiting = deque(jobs)

        def work(run_trial: RunTrial) -> None:
            with suppress(WorkerLostError):
                while not self._stopped:
                    try:
                        job = waiting.popleft()
                    except IndexError:
                        return
                    do(job, run_trial)

        if len(workers) == 1:
            work(workers[0])  # in this thread, where signals and fixtures expect to be
        else:
            with ThreadPoolExecutor(len(workers)) as threads:
                list(threads.map(work, workers))

    def _survey(self, trial: Trial, run_trial: RunTrial) -> None:
        usual = run_trial(trial)
        if usual.outcome == trial.usual_outcome:
            self._surveyed.append(SurveyedTest(trial, usual))
        else:
            self._unsteady.append(trial.nodeid)
        self._progress.step()

    def _try(self, job: tuple[int, Mutant], run_trial: RunTrial) -> None:
        number, mutant = job
        sighting = mutant.sighting
        record = MutantRecord(sighting.location, sighting.change, "survived", sighting.kind)
        results: list[TrialResult] = []
        for test in mutant.tests:
            results.append(result := _meet(sighting, test, run_trial))
            record.tests.append(test.trial.nodeid)
            if result.obstacle and not test.usual.obstacle:
                self._obstacles.append(f"this one at {sighting.location}: {result.obstacle}")
                self._progress.step()
                return
            if result.outcome != test.usual.outcome:
                record.outcome, record.code = "caught", result.code
                record.caught_by = result.catcher or (
                    "expectation" if test.usual.faulted else "comparison"
                )
                break
        else:
            record.gap = likely_gap(mutant, results)
        self._records[number] = record
        self._progress.step(record)


def _meet(mutation: Sighting, test: SurveyedTest, run_trial: RunTrial) -> TrialResult:
    limit = _TIME_FACTOR * test.usual.seconds + _TIME_MARGIN_S
    trial = replace(test.trial, alteration=Alteration(mutation.location.path, mutation.key, limit))
    result = run_trial(trial)
    # One stall of a busy machine must not make a survivor look caught.
    if result.catcher == "time limit" and result.outcome != test.usual.outcome:
        return run_trial(trial)
    return result
