"""Asks the emulator what a kernel returns, where neither the SDK nor the NEFF says.

Only the form comes from there: order, ``None`` items, shapes and dtypes. Values never do.
"""

from dataclasses import replace

from pytest_nki.backends.neuron.returns import Layout
from pytest_nki.backends.protocol import Backend
from pytest_nki.backends.second_opinion import emulate
from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.dtypes import dtype_name
from pytest_nki.core.launch import ALIAS_SUFFIX, Launch
from pytest_nki.diagnostics.neff import NeffTensor

_SECONDS = 30.0


def trace_outputs(
    emulator: Backend, launch: Launch
) -> tuple[Layout, tuple[NeffTensor, ...]] | None:
    """The returned value and its tensors, or None if the emulator cannot get to the return."""
    lenient = replace(launch, options=replace(launch.options, allow=WAIVABLE_CODES))
    _, traced = emulate(emulator, lenient, _SECONDS, mode="compile")
    specs, slots = traced.output_specs, traced.returned_slots
    if not specs or len(specs) != (1 if slots is None else sum(slots)):
        return None
    names = (name if name + ALIAS_SUFFIX in traced.input_specs else "" for name in specs)
    layout = Layout(slots is not None, tuple(next(names) if s else None for s in slots or [True]))
    tensors = (NeffTensor(name, spec.shape, dtype_name(spec.dtype)) for name, spec in specs.items())
    return layout, tuple(tensors)
