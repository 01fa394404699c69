"""One result for a launch, from those of its ranks."""

from dataclasses import replace

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.launch import LaunchResult
from pytest_nki.emulator.state.findings import importance


def merged(results: list[LaunchResult]) -> LaunchResult:
    """A finding that several ranks have at one line appears once, in the words of the first."""
    shown: dict[object, Diagnostic] = {}
    for rank, result in enumerate(results):
        for found in result.diagnostics:
            ranks = found.ranks or [rank]
            first = shown.setdefault((found.code, found.severity, found.location), found)
            first.ranks = sorted({*first.ranks, *ranks})
    diagnostics = sorted(shown.values(), key=importance)
    has_failed = any(result.errors for result in results)
    # The history and the operands are those of the rank that has the cause.
    leading = next(
        (each for each in results if each.errors and each.errors[0] is diagnostics[0]), results[0]
    )
    outputs = None if has_failed else [result.outputs for result in results]
    waived = [each for result in results for each in result.waived]
    whole = replace(leading, waived=waived, outputs=outputs, diagnostics=diagnostics)
    whole.may_have_written_arguments = any(each.may_have_written_arguments for each in results)
    return whole
