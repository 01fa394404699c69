"""The places where a NEFF can run, given the host's devices, the LNC and the visible cores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_nki.backends.neuron.hardware import Hardware
from pytest_nki.core.device import DEVICES
from pytest_nki.core.errors import setup_error

_MOST_CORES = 4096


@dataclass(frozen=True)
class Slot:
    """One logical core, and the physical cores to lock while using it."""

    name: str  # "nd0:nc2": its device and first physical core
    runtime_id: int  # for NEURON_RT_VISIBLE_CORES, under this LNC
    cores: tuple[str, ...]
    members: tuple["Slot", ...] = ()  # if it is a row of logical cores, one for each rank


def slots_for(
    hardware: Hardware, lnc: int, variables: Mapping[str, str], *, whole_device: bool = False
) -> list[Slot]:
    """With ``whole_device``, a slot also locks every visible core that shares its memory."""
    visible = _visible_physical_cores(hardware, variables)
    slots = []
    for chip in hardware.chips:
        usable = {
            core: f"nd{chip.index}:nc{core}"
            for core in range(chip.core_count)
            if visible is None or chip.first_core + core in visible
        }
        for first in range(0, chip.core_count, lnc):
            own = range(first, first + lnc)
            if all(core in usable for core in own):
                locked = tuple(usable[core] for core in (usable if whole_device else own))
                slots.append(Slot(usable[first], (chip.first_core + first) // lnc, locked))
    if not slots:
        raise setup_error(
            "backend-unavailable",
            f"NEURON_RT_VISIBLE_CORES={variables.get('NEURON_RT_VISIBLE_CORES', '')} leaves no "
            f"core of this host for a kernel with LNC {lnc}",
            "widen or unset NEURON_RT_VISIBLE_CORES; neuron-ls lists the core ids",
        )
    return slots


def rows_of(slots: list[Slot], count: int, lnc: int) -> list[Slot]:
    """Slots of ``count`` logical cores. Collectives prefer neighbours, from a multiple of that."""
    if len(slots) < count:
        raise setup_error(
            "backend-unavailable",
            f"{count} ranks at LNC {lnc} need {count} logical NeuronCores, and this host offers "
            f"{len(slots)}",
            "use a larger instance or fewer ranks, widen NEURON_RT_VISIBLE_CORES, "
            "or use --nki-backend=emulator",
        )
    rows = [slots[start : start + count] for start in range(len(slots) - count + 1)]
    adjacent = [row for row in rows if row[-1].runtime_id - row[0].runtime_id == count - 1]
    aligned = [row for row in adjacent if row[0].runtime_id % count == 0]
    return [
        Slot(
            " to ".join(dict.fromkeys([row[0].name, row[-1].name])),
            row[0].runtime_id,
            tuple(core for slot in row for core in slot.cores),
            tuple(row),
        )
        for row in aligned or adjacent or rows
    ]


def _visible_physical_cores(hardware: Hardware, variables: Mapping[str, str]) -> set[int] | None:
    text = variables.get("NEURON_RT_VISIBLE_CORES", "").strip()
    if not text:
        return None
    # The user's numbers are those that neuron-ls shows them: logical cores, under their own LNC.
    width = DEVICES[hardware.family or ""].max_lnc
    if variables.get("NEURON_LOGICAL_NC_CONFIG", "").strip() == "1":
        width = 1
    cores: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise setup_error(
                "bad-setting",
                f"cannot read NEURON_RT_VISIBLE_CORES={text[:80]!r}",
                "give a core or a range of cores, such as 2 or 0-3",
            )
        last = min(int(found[2] or found[1]), _MOST_CORES)
        cores.update(range(int(found[1]) * width, (last + 1) * width))
    return cores
