"""Asks each question about a mismatch in turn, for as long as the budget lasts."""

from dataclasses import dataclass, field

from pytest_nki.artifacts.outputs import same_bits
from pytest_nki.backends.producer import Producer
from pytest_nki.core.errors import NkiError, NkiSetupError
from pytest_nki.core.traces import Budget
from pytest_nki.regression.blame import cause, lines
from pytest_nki.regression.blame.against import against
from pytest_nki.regression.blame.case import Case
from pytest_nki.regression.difference import Difference

SECONDS = 30.0
MEMORY = 1024**3
_MORE_IF_ASKED_FOR = 4  # with --nki-against
# Masks, and float32 and float64 copies, of the compared output.
_BYTES_PER_ELEMENT = 24


@dataclass
class Blame:
    divergence: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    is_stored: bool = False  # an instruction wrote the worst element
    cause: str | None = None


def find_blame(difference: Difference, shape: tuple[int, ...], producer: Producer) -> Blame:
    more = _MORE_IF_ASKED_FOR if producer.against else 1
    budget, blame = Budget(more * SECONDS, more * MEMORY), Blame()
    try:
        budget.check(_BYTES_PER_ELEMENT * producer.output.size)
        _ask(Case(difference, producer, producer.rerun(budget), budget, shape), blame)
    except NkiError as error:
        cause = error.diagnostics[0]
        where = f" at {cause.location}" if cause.location else ""
        fault = f"the emulator finds {cause.headline}{where}"
        reason = cause.message if error.phase == "setup" else fault
        blame.findings.append(f"note: the search for the line stopped short, as {reason}")
    except Exception as error:  # the mismatch itself must still be reported
        blame.findings.append(f"note: the search for the line stopped short, with {error!r:.200}")
    return blame


def _ask(case: Case, blame: Blame) -> None:
    backend, findings = case.producer.launch.backend, blame.findings
    if backend != "emulator":
        ran_on = "the device" if backend == "neuron" else f"the {backend}"
        findings.append(f"note: the lines come from a trace on the emulator, not from {ran_on}")
    elif not same_bits(case.emulated, case.difference.actual):
        raise NkiSetupError("the launch gave other values when it was run again")
    if revision := case.producer.against:
        blame.divergence += against(case, revision)
    store = lines.store_of_worst(case)
    blame.is_stored = store is not None
    findings += lines.describe_store(store)
    findings += lines.origins_of_non_finite(case)
    found = cause.find_cause(case)
    if found:
        blame.cause = found.name
        findings += found.lines
    if found and found.name == "rounding":
        findings += cause.tolerance_that_passes(case.difference)
        if found.is_of_narrow_types:
            findings += cause.costly_roundings(case)
    else:
        findings += lines.feeders_of_wrong(case)
