"""The rules of collectives. Source: each one's reference in ``nki.collectives``, unless stated."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.core.text import plural
from pytest_nki.emulator.arithmetic.operators import operator_of
from pytest_nki.emulator.dtypes import uint32
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.meetings import Collective, RankLists
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.memory.layout import is_dense
from pytest_nki.emulator.memory.storage import HBM, SBUF
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.operands import check_buffer, check_dtype
from pytest_nki.emulator.state.findings import refuse, report, rule, warn
from pytest_nki.emulator.state.run import Core, Run, current_core, current_instruction
from pytest_nki.emulator.state.sites import Site

_UNSUPPORTED = "unsupported-on-device"
_REDUCTIONS = {"add": np.add, "minimum": np.minimum, "maximum": np.maximum}
_CORES_PER_DEVICE = {2: 2, 3: 8, 4: 8}  # physical, by generation
_DEVICES_PER_INSTANCE = {"inf2": 12, "trn1": 16, "trn2": 16, "trn3": 16}  # in the largest
_OWN_BUFFER = "copy it through a tensor in nl.private_hbm with nisa.dma_copy"


def _is_rank(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def rank_lists(value: Any, what: str) -> RankLists:
    if not (_is_sequence(value) and value and all(_is_sequence(each) and each for each in value)):
        refuse("kernel-exception", f"{what} must be a list of lists of ranks, not {value!r:.80}")
    if not all(_is_rank(rank) for members in value for rank in members):
        refuse("kernel-exception", f"a rank is a whole number from 0, but {what} is {value!r:.80}")
    return tuple(tuple(map(int, members)) for members in value)


def check_disjoint(lists: RankLists) -> None:
    rank, count = Counter(rank for members in lists for rank in members).most_common(1)[0]
    if count > 1:
        refuse("kernel-exception", f"the replica group has rank {rank} twice")


def checked_pairs(value: Any) -> RankLists:
    pairs = rank_lists(value, "source_target_pairs")
    if any(len(pair) != 2 for pair in pairs):
        refuse("kernel-exception", f"source_target_pairs must hold pairs, not {value!r:.80}")
    for side, verb in enumerate(("sends", "receives")):
        rank, count = Counter(pair[side] for pair in pairs).most_common(1)[0]
        if count > 1:
            refuse("kernel-exception", f"in source_target_pairs, rank {rank} {verb} twice")
    return pairs


def reduction(op: Any) -> np.ufunc:
    operator = operator_of(op)
    if operator is None or operator.name not in _REDUCTIONS:
        shown = operator or op
        message = f"{current_instruction()} takes nl.add, nl.minimum or nl.maximum, not {shown!r}"
        refuse(_UNSUPPORTED, message)
    return _REDUCTIONS[operator.name]


def check_priority(priority: Any) -> None:
    if priority is not None:
        needs_generation(4, f"`priority` of {current_instruction()}")
        if not _is_rank(priority) or priority > 3:
            rule(_UNSUPPORTED, f"`priority` is 0 to 3, not {priority!r}")


def check_tensors(
    *, in_sbuf: bool = True, several: bool = True, **sides: Any
) -> list[tuple[Operand, ...]]:
    """The lists of sources and destinations, as one tuple for each exchange."""
    name = current_instruction()
    for side, tensors in sides.items():
        if not (isinstance(tensors, list | tuple) and tensors):
            message = f"`{side}` of {name} must be a list of tensors, not {tensors!r:.80}"
            refuse("kernel-exception", message)
        for index, tensor in enumerate(tensors):
            check_buffer(f"{side}[{index}]", tensor, *HBM, SBUF)
    if len({len(tensors) for tensors in sides.values()}) > 1:
        refuse("kernel-exception", f"{name} needs as many destinations as sources")
    exchanges = list(zip(*sides.values(), strict=True))
    on_chip = {tensor.on_chip for tensors in exchanges for tensor in tensors}
    if len(on_chip) > 1:
        rule("wrong-buffer", f"the tensors of {name} must be all in HBM or all in SBUF")
    elif on_chip == {True}:
        _check_in_sbuf(name, len(exchanges), is_allowed=in_sbuf)
    if len(exchanges) > 1 and not several:
        rule(_UNSUPPORTED, f"{name} takes exactly one tensor in each list")
    for first, *others in exchanges:
        if other := next((each for each in others if each.dtype is not first.dtype), None):
            refuse("wrong-dtype", f"{name} cannot convert, but it has {first!r} and {other!r}")
    return exchanges


def _check_in_sbuf(name: str, count: int, *, is_allowed: bool) -> None:
    if not is_allowed:
        rule("wrong-buffer", f"{name} needs HBM, but its tensors are in SBUF", _OWN_BUFFER)
    elif count > 1:
        rule("wrong-buffer", f"{name} takes several tensors only in HBM", "call it for each tile")
    if current_core().generation < 3:  # Source: one public report.
        warn(_UNSUPPORTED, "the compiler is reported to refuse SBUF collectives before Trn2")


def check_dimension(dimension: Any, source: Operand, *, gathers: bool = False) -> None:
    name, is_tile = current_instruction(), gathers and source.on_chip
    if is_tile and len(source.shape) != 2:
        refuse("tile-shape", f"in SBUF, {name} takes tiles of two dimensions, not {source!r}")
    if not _is_rank(dimension) or dimension > is_tile:
        allowed = "0 or 1" if is_tile else "0" + " in HBM" * gathers
        refuse(_UNSUPPORTED, f"collective_dim of {name} must be {allowed}, not {dimension!r}")


def check_parts(source: Operand, count: int) -> None:
    if source.shape[0] % count:
        refuse(
            "tile-shape", f"{current_instruction()} cannot cut {source!r} into {count} equal parts"
        )


def check_shape(what: str, tensor: Operand, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        wanted = f"{what} of {current_instruction()} needs the shape {tuple(shape)}"
        refuse("tile-shape", f"{wanted}, but it is {tensor!r}")


def _ranks_per_device() -> int:
    core = current_core()
    return _CORES_PER_DEVICE[core.generation] // core.run.lnc


def _devices_of(members: Sequence[int]) -> set[int]:
    per_device = _ranks_per_device()
    return {rank // per_device for rank in members}


def check_channels(channel_ids: Any, lists: RankLists, *sides: Any) -> None:
    name = current_instruction()
    if not all(_is_sequence(each) and len(each) == len(channel_ids) for each in sides):
        refuse("kernel-exception", f"{name} needs a list of tensors for each of its channels")
    if not channel_ids or list(channel_ids) != list(range(len(channel_ids))):
        refuse(_UNSUPPORTED, f"channel_ids must count up from 0, but they are {channel_ids!r:.60}")
    check_channel(len(channel_ids) - 1, lists)


def check_channel(channel: Any, lists: RankLists) -> None:
    devices = _DEVICES_PER_INSTANCE[current_core().device.name]
    most = 4 if all(len(_devices_of(members)) >= devices for members in lists) else 2
    if not _is_rank(channel):
        refuse("kernel-exception", f"a channel is a whole number from 0, not {channel!r}")
    if channel >= most:
        rule(
            _UNSUPPORTED,
            f"this replica group has at most {most} channels, and so no channel {channel}",
        )


def check_metadata(metadata: Any, lists: RankLists, has_rdispls: bool) -> None:
    check_buffer("metadata_tensor", metadata, *HBM, SBUF)
    check_dtype("metadata_tensor", metadata, (uint32,))
    # Without has_rdispls the fourth row "may be omitted", so it may also be there.
    rows = 4 if has_rdispls or metadata.shape[-2:-1] == (4,) else 3
    for members in lists:
        check_shape("the metadata", metadata, (1,) * metadata.on_chip + (rows, len(members)))
    if not is_dense(metadata.shape[metadata.on_chip :], metadata.form.strides[metadata.on_chip :]):
        rule("tile-shape", f"the metadata must be contiguous, but it is {metadata!r}")


def check_all_to_all_v(lists: RankLists, has_rdispls: bool) -> None:
    core, per_device = current_core(), _ranks_per_device()
    if core.generation >= 4:
        if core.run.lnc != 2 or not all(
            len(members) > per_device
            and len(members) % per_device == 0
            and members == tuple(range(members[0], members[0] + len(members)))
            for members in lists
        ):
            rule(
                _UNSUPPORTED,
                "on Trn3, all_to_all_v needs LNC 2 and lists of consecutive ranks that fill "
                "several whole devices, of four ranks each",
                "to leave a rank out, keep it in the list and give it counts of 0",
            )
        return
    span = releases.ALL_TO_ALL_V_NEEDS_INSTANCES
    per_instance = per_device * _DEVICES_PER_INSTANCE[core.device.name]
    if (has_rdispls or span.covers(core.run.launch.settings.nki_version)) and any(
        len({rank % per_instance for rank in members}) > 1 for members in lists
    ):
        subject = "all_to_all_v with has_rdispls" if has_rdispls else f"{span}, all_to_all_v"
        rule(_UNSUPPORTED, f"before Trn3, {subject} joins only like ranks of different instances")


def check_all_gather_v(lists: RankLists, has_rdispls: bool) -> None:
    core, span = current_core(), releases.ALL_GATHER_V_NEEDS_LNC_2
    if has_rdispls:
        rule(_UNSUPPORTED, "all_gather_v does not support has_rdispls=True")
    is_early = span.covers(core.run.launch.settings.nki_version)
    if is_early and core.run.lnc != 2:
        rule(_UNSUPPORTED, f"{span}, all_gather_v needs LNC 2")
    wanted = 8 // core.run.lnc
    for members in lists:
        is_on_one = len(_devices_of(members)) == 1
        if (is_on_one or is_early) and not (is_on_one and len(members) == wanted):
            rule(
                _UNSUPPORTED,
                f"at LNC {core.run.lnc}, a list of all_gather_v must be the {wanted} ranks of one "
                f"device, but one is {list(members)}",
            )


def check_in_world(core: Core, highest: int) -> None:
    """Refuse a rank that the launch lacks, except in a compile, which does not know how many."""
    run = core.run
    if highest >= run.world_size and (run.rank is not None or run.launch.mode != "compile"):
        refuse(
            "bad-argument",
            f"{current_instruction()} names rank {highest}, but the launch has "
            f"{plural(run.world_size, 'rank')}",
            "give nki_run_ranks the arguments of every rank in the group",
        )


class _Touched(dict[int, tuple[str, Site]]):
    """The collectives that used each storage, by its slot."""


def check_operands(core: Core, collective: Collective, tensors: dict[str, View]) -> None:
    """Source: nki-library's tests and public reports of "cannot read IO tensors"."""
    for name, tensor in tensors.items():
        if tensor.storage.label.site is None:
            message = f"a collective cannot use the kernel's arguments, but `{name}` is an input"
            rule("wrong-buffer", f"{message}: {tensor.storage.label}", _OWN_BUFFER)
        elif not tensor.on_chip:
            core.run.part(_Touched)[tensor.storage.slot] = collective.name, core.site


def check_untouched(run: Run, outputs: Sequence[View]) -> None:
    """Older releases refuse a collective on an output; AWS's example for NKI 0.8 has one."""
    span = releases.COLLECTIVE_CANNOT_TOUCH_OUTPUTS
    if span.covers(run.launch.settings.nki_version):
        for output in outputs:
            if use := run.part(_Touched).get(output.storage.slot):
                message = f"{span}, {use[0]} cannot use {output.storage.label}, which is an output"
                report("wrong-buffer", message, _OWN_BUFFER, site=use[1])
