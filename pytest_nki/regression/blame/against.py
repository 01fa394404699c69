"""Compares the launch with one of the kernel as it was at a git revision."""

from collections.abc import Iterator

from pytest_nki.artifacts.outputs import same_bits
from pytest_nki.backends.divergence_text import describe_divergence
from pytest_nki.core.errors import NkiError
from pytest_nki.core.revision import Revision
from pytest_nki.regression.blame.case import Case


def against(case: Case, revision: Revision) -> Iterator[str]:
    try:
        old = case.producer.rerun(case.budget, revision)
    except NkiError as error:
        yield f"against {revision}: {_why_not(error)}"
        return
    values = case.compared_part(old.output, keep_type=False)
    if values is None:
        yield f"against {revision}: the old kernel fails too, with no {case.output} of this shape"
    elif case.judged(values):
        same = same_bits(values, case.emulated)
        yield (
            f"against {revision}: the old kernel fails this comparison too, "
            + ("with the same values" if same else "so this may not be the cause")
        )
        if same:
            return
    wrong = {case.output: case.in_output(case.difference.wrong)}
    found = case.rerun.recording.divergence(old.recording, wrong, case.budget)
    if found is None:
        yield f"against {revision}: on the emulator, both kernels give the same outputs"
        return
    first, *rest = describe_divergence(found, "the old kernel")
    yield f"first diverges from {revision}: {first}"
    yield from rest


def _why_not(error: NkiError) -> str:
    cause = error.diagnostics[0]
    if error.phase == "setup":
        return f"the old kernel was not run, as {cause.message}"
    where = f" at {cause.location}" if cause.location else ""
    return f"the old kernel fails on these inputs too{where}, with {cause.headline}"
