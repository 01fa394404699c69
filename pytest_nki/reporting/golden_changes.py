"""What ``--nki-update`` changed in each golden, in words."""

from pytest_nki.core.records import GoldenChange, MismatchRecord, TestRecord
from pytest_nki.reporting.matrix import Column, Matrix


def changes_in(matrix: Matrix) -> list[tuple[Column, TestRecord, GoldenChange]]:
    """The largest changes first, and new goldens last."""
    found = [(c, test, each) for c, test in matrix.results() for each in test.golden_changes]
    return sorted(found, key=lambda entry: -_share_changed(entry[2]))


def change_lines(change: GoldenChange) -> list[str]:
    if not change.replaces:
        return ["new"]
    lines = list(change.misfits)
    for mismatch in change.mismatches:
        lines += filter(None, [mismatch.summary, _extent(mismatch)])
    return lines or [f"within the tolerance of the golden that was made on {change.replaces}"]


def _extent(mismatch: MismatchRecord) -> str:
    parts = []
    if mismatch.bounds:
        parts.append(f"within [{', '.join(f'{start}:{stop}' for start, stop in mismatch.bounds)}]")
    if mismatch.largest_error:
        parts.append(f"by up to {mismatch.largest_error:.4g}")
    if mismatch.relative_l2:
        parts.append(f"relative L2 change {mismatch.relative_l2:.3g}")
    if mismatch.not_finite:
        parts.append(f"{mismatch.not_finite:,} to or from NaN or infinity")
    return f"  {', '.join(parts)}" if parts else ""


def _share_changed(change: GoldenChange) -> float:
    if not change.replaces:
        return -1.0
    return 1.0 if change.misfits else max((each.share for each in change.mismatches), default=0.0)
