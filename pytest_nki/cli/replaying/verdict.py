"""What a replay shows, and what it cannot show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from pytest_nki.artifacts.kept_format import KeptLaunch, KeptMismatch, Origin
from pytest_nki.artifacts.outputs import follow, same_bits
from pytest_nki.artifacts.reading import KeptFolder
from pytest_nki.backends.producer import Producer
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import Array
from pytest_nki.core.text import plural
from pytest_nki.regression.comparison import compare, traced


class Outcome(IntEnum):
    """In rising order of weight: one reproduced failure decides a replay."""

    CLEAN = 0
    UNKNOWN = 1
    FAILS_OTHERWISE = 2
    FAILS = 3


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    summary: str
    detail: str = ""


@dataclass(frozen=True)
class Replayed:
    kept: KeptLaunch
    diagnostics: list[Diagnostic]
    outputs: dict[str, Array]
    same_outputs: bool

    @property
    def errors(self) -> list[Diagnostic]:
        return _errors(self.diagnostics)


FindProducer = Callable[[Replayed, Origin], Producer]


def judge_launch(launch: Replayed, could_recur: Callable[[KeptLaunch, str], bool]) -> Finding:
    name = f"launch {launch.kept.number} ({launch.kept.kernel})"
    report = "\n\n".join(map(str, launch.diagnostics))
    before = next(map(_code_of, _errors(launch.kept.diagnostics)), None)
    if launch.errors:
        now = _code_of(launch.errors[0])
        if launch.errors[0].phase == "setup":
            return Finding(Outcome.UNKNOWN, f"{name} cannot run", report)
        if now == before:
            return Finding(Outcome.FAILS, f"{name} fails with {now}, as it did", report)
        earlier = f"it failed with {before}" if before else "it had no fault"
        return Finding(Outcome.FAILS_OTHERWISE, f"{name} now fails with {now}; {earlier}", report)
    if before and not could_recur(launch.kept, before):
        summary = f"{name} ran, but it failed with {before}, which this back end cannot report"
        return Finding(Outcome.UNKNOWN, f"{summary}; try --backend=neuron", report)
    if before:
        return Finding(Outcome.CLEAN, f"{name} no longer fails with {before}", report)
    if not launch.kept.finished:
        return Finding(Outcome.CLEAN, f"{name} was interrupted, and now runs to its end", report)
    outputs = "the same outputs" if launch.same_outputs else "other outputs than were kept"
    return Finding(Outcome.CLEAN, f"{name} has no fault, and gives {outputs}", report)


def judge_comparisons(
    folder: KeptFolder, launches: Sequence[Replayed], producer_of: FindProducer | None = None
) -> Iterator[Finding]:
    """With ``producer_of``, a comparison that fails again is traced to its lines."""
    test = folder.test
    for mismatch in test.mismatches:
        yield _judge_mismatch(folder, mismatch, launches, producer_of)
    faulted = any(_errors(each.diagnostics) or not each.finished for each in test.launches)
    if test.failed_in_own_code or (test.failed and not test.mismatches and not faulted):
        yield Finding(
            Outcome.UNKNOWN,
            "the test failed in its own code, which replay does not run: see report.txt",
            "only a fault, or values that differ in assert_close or nki_golden, can be replayed",
        )
    if test.failed and test.dropped_mismatches:
        dropped = plural(test.dropped_mismatches, "earlier mismatch", "earlier mismatches")
        yield Finding(Outcome.UNKNOWN, f"not kept, and so not checked: {dropped}")


def _judge_mismatch(
    folder: KeptFolder,
    mismatch: KeptMismatch,
    launches: Sequence[Replayed],
    producer_of: FindProducer | None,
) -> Finding:
    name, origin = f"the comparison of {mismatch.label}", mismatch.origin
    if not mismatch.has_arrays:
        return Finding(Outcome.UNKNOWN, f"{name} failed, but its arrays were left out")
    actual, expected = folder.compared(mismatch)

    def compared(array: Array, producer: Producer | None = None) -> str:
        comparison = compare(
            array,
            expected,
            rtol=mismatch.rtol,
            atol=mismatch.atol,
            equal_nan=mismatch.equal_nan,
            label=mismatch.label,
        )
        if producer and comparison.mismatches:
            return traced(comparison.mismatches[0], producer, producer.launch.options.lnc).report
        return comparison.report

    source = next((each for each in launches if origin and each.kept.number == origin.launch), None)
    fresh = _find_again(folder, mismatch, source, actual) if source else None
    if source is None or fresh is None:
        # The test's code is not kept. Given the same outputs, it would compute the same again.
        derived = f"{name} is of a value that the test computed"
        if all(each.same_outputs for each in launches):
            summary = f"{derived}, and every kept output is bit for bit what it was"
            return Finding(Outcome.FAILS, summary, compared(actual))
        summary = f"{derived}, and the outputs have changed; run the test to find out"
        return Finding(Outcome.UNKNOWN, summary)
    report = compared(fresh, producer_of(source, origin) if producer_of and origin else None)
    earlier = [each for each in launches if each.kept.number < source.kept.number]
    if any(not each.same_outputs for each in earlier) and report:
        summary = f"{name} fails on the kept inputs, but an earlier launch now gives other outputs"
        return Finding(Outcome.UNKNOWN, f"{summary}; run the test to find out", report)
    if not report and (doubt := _unchecked_change(folder, mismatch, source, launches)):
        summary = f"{name} passes on the kept arrays, but {doubt}; run the test to find out"
        return Finding(Outcome.UNKNOWN, summary)
    if not report:
        return Finding(Outcome.CLEAN, f"{name} now passes")
    values = "the same" if same_bits(fresh, actual) else "other"
    return Finding(Outcome.FAILS, f"{name} fails, with {values} values", report)


def _unchecked_change(
    folder: KeptFolder, mismatch: KeptMismatch, source: Replayed, launches: Sequence[Replayed]
) -> str:
    """Something else that has changed, and on which the comparison may depend."""
    origins = {(e.origin.launch, e.origin.output) for e in folder.test.mismatches if e.origin}
    for launch in launches:  # the inputs, or the expected values, may have come from another
        number = launch.kept.number
        if not launch.same_outputs and all(number != checked for checked, _ in origins):
            return f"launch {number} gives other outputs than it did"
    # Of a tuple or a dict, the expected values are kept only for the parts that failed.
    is_part = mismatch.label != "output"
    for name, before in folder.outputs(source.kept).items():
        now = source.outputs.get(name)
        if (source.kept.number, name) in origins:
            if now is not None and now.dtype != before.dtype:
                return f"the dtype of {name} has changed"
        elif is_part and (now is None or not same_bits(now, before)):
            return f"{name} has changed too"
    return ""


def _find_again(
    folder: KeptFolder, mismatch: KeptMismatch, launch: Replayed, actual: Array
) -> Array | None:
    """What the test would compare now, if that is a plain view of an output."""
    origin = mismatch.origin
    if origin is None or origin.output not in launch.outputs:
        return None
    output, before = launch.outputs[origin.output], folder.outputs(launch.kept).get(origin.output)
    if before is None:
        return None
    if output.shape == before.shape:
        return follow(origin, output, actual)
    # The shape itself may be what was wrong.
    return output if same_bits(before, actual) else None


def _errors(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    return [each for each in diagnostics if each.severity == "error"]


def _code_of(diagnostic: Diagnostic) -> str:
    return diagnostic.code or f"a {diagnostic.phase} error"
