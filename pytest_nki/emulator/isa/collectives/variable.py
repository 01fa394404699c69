"""The collectives whose sizes come from a tensor of metadata, at run time."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.isa.collectives.exchange import (
    Exchange,
    all_marks,
    described,
    lists_in,
    with_marks,
)
from pytest_nki.emulator.machine.flows import EFFECT, SOURCE, UNMARKED, Marked
from pytest_nki.emulator.machine.handles import NkiInstruction
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.meetings import Collective, RankLists
from pytest_nki.emulator.machine.plans import (
    Operand,
    RunTimeOperand,
    Value,
    count_dma,
    read,
    returns,
    step,
    write,
)
from pytest_nki.emulator.machine.schedule import BeforeExit
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules import collectives as rules
from pytest_nki.emulator.sanitizers.definedness import Undefined, check_decides
from pytest_nki.emulator.state.findings import fault, refuse, report, rule
from pytest_nki.emulator.state.run import current_core

__all__ = [
    "all_gather_v",
    "all_gather_v_prepare",
    "all_gather_v_trigger",
    "all_to_all_v",
    "all_to_all_v_prepare",
    "all_to_all_v_trigger",
]

_SEND_COUNTS, _SEND_OFFSETS, _RECEIVE_COUNTS, _RECEIVE_OFFSETS = range(4)


@dataclass(frozen=True)
class _Kind:
    name: str
    lists: RankLists
    knows_counts: bool
    has_offsets: bool

    def plan_key(self) -> "_Kind":
        return self


@dataclass
class _Routes:
    """One rank's metadata, with an entry for each member of its list."""

    counts: list[int]
    starts: list[int]
    landings: list[int]
    rooms: list[int]  # how much may land there


@dataclass
class _Share:
    values: Array
    undefined: Array
    is_filled: Array
    counts: Array
    problem: str = ""


class _Prepared(NkiInstruction, RunTimeValue):
    def __init__(self, kind: _Kind, routes: _Routes, *tensors: View) -> None:
        core = current_core()
        super().__init__(core.dynamic_loops)
        self.kind, self.routes, self.tensors, self.site = kind, routes, tensors, core.site


class _Slot:
    """A core has room for one prepare that awaits its trigger."""

    def __init__(self) -> None:
        self.waiting: _Prepared | None = None
        current_core().part(BeforeExit).append(self._check_empty)

    def _check_empty(self) -> None:
        if self.waiting:
            message = f"{self.waiting.kind.name}_prepare is never triggered"
            report("unsupported-on-device", message, site=self.waiting.site)


def _declare(whole_name: str, *, is_split: bool) -> Any:
    def definition(
        srcs: Any,
        dsts: Any,
        replica_group: Any,
        metadata_tensor: Operand,
        recv_counts_known: bool = False,
        has_rdispls: bool = False,
        priority: int | None = None,
        name: str | None = None,
    ) -> None:
        src, dst = rules.check_tensors(srcs=srcs, dsts=dsts, in_sbuf=False, several=False)[0]
        lists = lists_in(replica_group)
        kind = _Kind(whole_name, lists, bool(recv_counts_known), bool(has_rdispls))
        rules.check_metadata(metadata_tensor, lists, kind.has_offsets)
        rules.check_priority(priority)
        if is_split and current_core().generation >= 4:
            rule("unsupported-on-device", f"Trn3 lacks {whole_name}_prepare", f"use {whole_name}")
        check = rules.check_all_gather_v if _gathers(kind) else rules.check_all_to_all_v
        check(lists, kind.has_offsets)
        tensors = src, dst, metadata_tensor
        if is_split:
            routes = _plan_routes(kind, *tensors)
            returns(step(EFFECT, partial(_prepare, kind), routes, *(each.live for each in tensors)))
        else:
            _plan_transfer(kind, *tensors, None)

    definition.__name__ = definition.__qualname__ = whole_name + "_prepare" * is_split
    return instruction("dma")(definition)


def _declare_trigger(whole_name: str) -> Any:
    def definition(
        kind: _Kind, src: Operand, dst: Operand, metadata: Operand, prepared: RunTimeOperand
    ) -> None:
        _plan_transfer(
            kind, src, dst, metadata, step(UNMARKED, attrgetter("routes"), prepared.live)
        )

    def trigger(prepare_instr: Any, name: str | None = None) -> Any:
        __tracebackhide__ = True
        slot = current_core().part(_Slot)
        prepared, slot.waiting = slot.waiting, None
        if prepared is None or prepared is not prepare_instr or prepared.kind.name != whole_name:
            message = f"{own_name} takes what the latest {whole_name}_prepare returned, once"
            refuse("unsupported-on-device", message)
        return transfer(prepared.kind, *prepared.tensors, prepared)

    own_name = f"{whole_name}_trigger"
    trigger.__name__ = trigger.__qualname__ = definition.__name__ = own_name
    transfer = instruction("dma")(definition)
    return trigger


all_gather_v = _declare("all_gather_v", is_split=False)
all_gather_v_prepare = _declare("all_gather_v", is_split=True)
all_gather_v_trigger = _declare_trigger("all_gather_v")
all_to_all_v = _declare("all_to_all_v", is_split=False)
all_to_all_v_prepare = _declare("all_to_all_v", is_split=True)
all_to_all_v_trigger = _declare_trigger("all_to_all_v")


def _gathers(kind: _Kind) -> bool:
    return kind.name == "all_gather_v"


def _prepare(kind: _Kind, routes: _Routes, *tensors: View) -> _Prepared:
    slot = current_core().part(_Slot)
    if slot.waiting:
        refuse(
            "unsupported-on-device",
            f"{kind.name}_prepare comes before the last one's trigger",
            notes=[f"that one is at {slot.waiting.site}"],
        )
    slot.waiting = _Prepared(kind, routes, *tensors)
    return slot.waiting


def _plan_routes(kind: _Kind, src: Operand, dst: Operand, metadata: Operand) -> Value:
    return step(EFFECT, partial(_routes, kind, src.size, dst.size), read(metadata))


def _routes(
    kind: _Kind, src_size: int, dst_size: int, metadata: Array, undefined: Undefined = None
) -> _Routes:
    core, count = current_core(), metadata.shape[-1]
    table, marks = metadata.reshape(-1, count), all_marks(metadata, undefined).reshape(-1, count)
    columns = [0] * count if _gathers(kind) else list(range(count))
    rows = [_SEND_COUNTS, _SEND_OFFSETS, *[_RECEIVE_OFFSETS] * kind.has_offsets]
    check_decides(core, int(marks[rows][:, columns].max()), "the metadata of a collective")
    counts, starts = (table[row, columns].tolist() for row in (_SEND_COUNTS, _SEND_OFFSETS))
    for place, (start, length) in enumerate(zip(starts, counts, strict=True)):
        if length and start + length > src_size:
            _out_of_bounds(
                f"{kind.name} sends elements {start:,} to {start + length:,} of a source of "
                f"{src_size:,}"
            )
            counts[place] = 0
    if kind.has_offsets:
        landings = table[_RECEIVE_OFFSETS].tolist()
        return _Routes(counts, starts, landings, [dst_size - each for each in landings])
    room = dst_size // count
    return _Routes(counts, starts, [room * place for place in range(count)], [room] * count)


def _out_of_bounds(message: str) -> None:
    fault("NRT_EXEC_OOB", message, "the metadata counts elements, not bytes or rows")


def _plan_transfer(
    kind: _Kind, src: Operand, dst: Operand, metadata: Operand, routes: Value | None
) -> None:
    details = {"tensors": described([src, dst]), "has_rdispls": f"has_rdispls={kind.has_offsets}"}
    collective = Collective(kind.name, kind.lists, details, partial(_combine, dst.size))
    # The rule against the kernel's own arguments is known only for the data.
    exchange = Exchange(collective, {"srcs[0]": src, "dsts[0]": dst}, also=metadata)
    count_dma(src.size * src.itemsize)
    if routes is None:
        routes = _plan_routes(kind, src, dst, metadata)
    met = exchange.meet(with_marks(read(src)), routes)
    share = step(EFFECT, partial(_checked, dst.size, dst.numpy_dtype, metadata.shape[-1]), met)
    values = step(SOURCE, attrgetter("values", "undefined"), share)
    write(dst, values, step(UNMARKED, attrgetter("is_filled"), share))
    if not kind.knows_counts:
        row = np.zeros(metadata.shape, bool)
        row[..., _RECEIVE_COUNTS, :] = True
        shape = metadata.shape
        counts = step(SOURCE, lambda each: (np.broadcast_to(each.counts, shape), None), share)
        write(metadata, counts, step(UNMARKED, lambda: row))
    exchange.leave()


def _nothing(size: int, dtype: Any, count: int) -> _Share:
    blank = np.zeros(size, dtype), np.zeros(size, MARK), np.zeros(size, bool)
    return _Share(*blank, np.zeros(count, np.uint32))


def _checked(size: int, dtype: Any, count: int, share: _Share | None) -> _Share:
    if share is not None and share.problem:
        _out_of_bounds(share.problem)
    return share or _nothing(size, dtype, count)


def _combine(
    size: int, members: tuple[int, ...], brought: list[tuple[Marked, _Routes]]
) -> list[_Share]:
    sent = [
        (values.reshape(-1), all_marks(values, marks).reshape(-1)) for (values, marks), _ in brought
    ]
    shares = []
    for receiver, (_, own) in enumerate(brought):
        share = _nothing(size, sent[0][0].dtype, len(members))
        for sender, ((values, marks), (_, theirs)) in enumerate(zip(sent, brought, strict=True)):
            start, length = theirs.starts[receiver], theirs.counts[receiver]
            share.counts[sender] = length
            if length > max(own.rooms[sender], 0):
                share.problem = share.problem or (
                    f"rank {members[sender]} sends {length:,} elements, but the destination has "
                    f"room for {max(own.rooms[sender], 0):,} at element {own.landings[sender]:,}"
                )
                continue
            place = slice(own.landings[sender], own.landings[sender] + length)
            share.values[place] = values[start : start + length]
            share.undefined[place] = marks[start : start + length]
            share.is_filled[place] = True
        shares.append(share)
    return shares
