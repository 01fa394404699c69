"""``nki_options(repeat=N)``: the same launch several times, which must give the same bits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pytest_nki.artifacts.outputs import returned_arrays, same_bits
from pytest_nki.backends.arguments import named_inputs
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import Array, describe_tensor, is_float
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.ranks import rank_count
from pytest_nki.core.text import plural

_MOST_TENSORS = 4


def run_repeatedly(run_once: Callable[[Launch], LaunchResult], launch: Launch) -> LaunchResult:
    """The first launch's result, unless a later one fails or differs from it."""
    __tracebackhide__ = True
    # Every launch gets the very same arrays, so that arguments which overlap go on doing so.
    arguments = {name: array for name, array in named_inputs(launch) if array.flags.writeable}
    given = _copies(arguments)
    first = run_once(launch)
    if first.errors:
        return first
    expected = _copies(_tensors_after(first, arguments))
    total = launch.options.repeat
    again = replace(
        launch,
        mode="run",
        compiled=first.compiled,
        settings=replace(launch.settings, profile=None),
    )
    for repetition in range(1, total):
        _restore(arguments, given)
        later = run_once(replace(again, repetition=repetition))
        which = f"launch {repetition + 1} of {total}"
        if not later.errors:
            _compare(later, expected, _tensors_after(later, arguments), which)
        else:
            later.errors[0].notes.append(f"this was {which}; on the same inputs, the first passed")
        if later.errors:
            if launch.device.backend == "emulator" and (
                launch.options.lnc > 1 or rank_count(launch)
            ):
                later.errors[0].notes.append("the emulator starts each repeat on the next core")
            _restore(arguments, given)
            return replace(later, outputs=None, neff=first.neff, neff_cached=first.neff_cached)
    return first


def _copies(tensors: dict[str, Array]) -> dict[str, Array]:
    return {name: array.copy() for name, array in tensors.items()}


def _restore(arguments: dict[str, Array], given: dict[str, Array]) -> None:
    for name, array in arguments.items():
        array[...] = given[name]


def _tensors_after(result: LaunchResult, arguments: dict[str, Array]) -> dict[str, Array]:
    named = {f"argument `{name}`": array for name, array in arguments.items()}
    return returned_arrays(result.outputs) | named


def _compare(
    later: LaunchResult, expected: dict[str, Array], found: dict[str, Array], which: str
) -> None:
    """Adds ``nondeterministic`` to the later result if any bit differs."""
    differing = [
        name
        for name in expected | found
        if name not in expected or name not in found or not same_bits(expected[name], found[name])
    ]
    if not differing:
        return
    shown = differing[:_MOST_TENSORS]
    evidence = [
        line for name in shown for line in _where(name, expected.get(name), found.get(name))
    ]
    if rest := differing[_MOST_TENSORS:]:
        evidence.append(f"and {plural(len(rest), 'more tensor')}")
    problem = Diagnostic.of(
        "nondeterministic",
        f"{which} gave other bits than the first, on the same inputs",
        evidence=evidence,
        help="look for cores or DMAs that touch the same memory without a barrier between them, "
        "for memory that is read before it is written, and for random numbers without a seed",
    )
    later.diagnostics.insert(0, problem)
    for label, tensors in (("the first launch", expected), (which, found)):
        later.fault_operands |= {
            f"{n} in {label}": tensors[n].copy() for n in shown if n in tensors
        }


def _where(name: str, first: Array | None, later: Array | None) -> list[str]:
    if first is None or later is None or (first.shape, first.dtype) != (later.shape, later.dtype):
        forms = [
            "absent" if x is None else describe_tensor(x.shape, x.dtype) for x in (first, later)
        ]
        return [f"{name} was {forms[0]}, and then {forms[1]}"]
    first, later = np.atleast_1d(first, later)
    bits = f"u{first.itemsize}"
    differs = first.view(bits) != later.view(bits)
    box = []
    for axis in range(differs.ndim):
        others = tuple(each for each in range(differs.ndim) if each != axis)
        touched = np.flatnonzero(differs.any(axis=others))
        box.append(f"{touched[0]}:{touched[-1] + 1}")
    index = np.unravel_index(differs.argmax(), differs.shape)
    before, after = (
        f"{float(each[index]):.9g}" if is_float(each.dtype) else str(each[index])
        for each in (first, later)
    )
    digits = 2 + 2 * first.itemsize
    return [
        f"{name} ({describe_tensor(first.shape, first.dtype)}) differs in "
        f"{np.count_nonzero(differs):,} of {plural(first.size, 'element')}, "
        f"within [{', '.join(box)}]",
        f"at {list(map(int, index))} it was {before} ({first.view(bits)[index]:#0{digits}x}), "
        f"and then {after} ({later.view(bits)[index]:#0{digits}x})",
    ]
