"""Puts steps, and the place where two runs part, into words."""

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor, is_packed
from pytest_nki.core.traces import Divergence, StepFacts

_VALUES_SHOWN = 3


def describe_step(step: StepFacts) -> str:
    """Such as "tensor_copy at kernels.py:14, pass 2 of 6 (row=128), on core 1"."""
    parts = [f"{step.instruction} at {step.location}", step.loop_pass]
    parts.append("" if step.rank is None else f"on rank {step.rank}")
    return ", ".join(filter(None, [*parts, f"on core {step.core}" if step.core else ""]))


def quoted(step: StepFacts) -> list[str]:
    text = step.location.text.strip()
    return [f"  {step.location.line} | {text}"] if text else []


def describe_divergence(found: Divergence, good: str) -> list[str]:
    """``good`` is what to call the other run."""
    step, other = found.step, found.counterpart
    lines = [describe_step(step), *quoted(step)]
    if other is None:
        lines.append(f"  it wrote {step.target}, and {good} has no such step")
        lines.append(f"  its first values: {_listed(found.values)}")
    else:
        if other.location.text.strip() != step.location.text.strip():
            lines += [f"  in {good} it is {other.location}:", *quoted(other)]
        lines += _compared(step.target, found.values, found.good_values, good)
    if missing := found.missing:
        lines.append(f"  a step of {good} has no counterpart: {describe_step(missing)}")
        lines += quoted(missing)
    return lines


def _compared(target: str, values: Array, good_values: Array, good: str) -> list[str]:
    if values.shape != good_values.shape or is_packed(values.dtype) != is_packed(good_values.dtype):
        form = describe_tensor(good_values.shape, good_values.dtype)
        return [
            f"  it wrote {target}, starting with {_listed(values)}",
            f"  {good} wrote {form}, starting with {_listed(good_values)}",
        ]
    ours, theirs = _numbers(values), _numbers(good_values)
    with np.errstate(all="ignore"):
        differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        gaps = np.where(differs, np.nan_to_num(np.abs(ours - theirs), nan=np.inf), -1.0)
    count = int(np.count_nonzero(differs))
    if not count:
        return [f"  it wrote the same values to {target} as {good}, so look at where they go"]
    lines = [f"  {count:,} of the {values.size:,} values that it wrote to {target} differ"]
    for position in np.argsort(-gaps, axis=None, kind="stable")[: min(count, _VALUES_SHOWN)]:
        index = np.unravel_index(position, values.shape)
        here, there = _told_apart(float(ours[index]), float(theirs[index]))
        lines.append(f"    {list(map(int, index))} is {here} here, and {there} in {good}")
    return lines


def _told_apart(ours: float, theirs: float) -> tuple[str, str]:
    digits = next((n for n in (6, 10) if f"{ours:.{n}g}" != f"{theirs:.{n}g}"), 17)
    return f"{ours:.{digits}g}", f"{theirs:.{digits}g}"


def _listed(values: Array) -> str:
    return ", ".join(f"{each:.6g}" for each in _numbers(values).flat[:_VALUES_SHOWN])


def _numbers(values: Array) -> Array:
    plain = values.view(f"u{values.itemsize}") if is_packed(values.dtype) else values
    return plain.astype(np.float64)
