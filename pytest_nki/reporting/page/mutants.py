"""The survivors of a mutation run, by line."""

from pytest_nki.reporting.markup import TableRow, element, text_table
from pytest_nki.reporting.matrix import Matrix
from pytest_nki.reporting.mutants import mutants_in, score, survivors_by_line


def surviving_mutants(matrix: Matrix) -> str:
    if not (mutants := mutants_in(matrix.runs)):
        return ""
    groups = {
        f"{where} | {where.text.strip()}": [
            TableRow((change, gap), quotes_code=True)
            for gap, changes in by_gap.items()
            for change in changes
        ]
        for where, by_gap in survivors_by_line(mutants).items()
    }
    return element("p", score(mutants)) + text_table(("Change that survived", "Likely gap"), groups)
