"""The instructions that join the two cores of LNC 2."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

from pytest_nki.core import releases
from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.arithmetic.operators import OPERATORS, Operator, operator_of
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.machine.flows import EFFECT, MOVE, SOURCE, Marked
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import (
    Operand,
    Plan,
    RunTimeOperand,
    count_dma,
    read,
    runs_on,
    step,
    takes,
    write,
)
from pytest_nki.emulator.machine.schedule import BeforeExit, Schedule
from pytest_nki.emulator.memory.registers import RunTimeValue
from pytest_nki.emulator.memory.storage import PRIVATE_HBM, SBUF, SHARED_HBM, MemoryRegion
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.operands import check_buffer, check_member, check_tensor
from pytest_nki.emulator.sanitizers import races
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import Call, Core, current_core, current_instruction
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import (
    behaves,
    refused_in,
    rule_in,
)

__all__ = ["core_barrier", "sendrecv", "sendrecv_compute"]

IN_ORDER = 0  # the one pipe of NKI 0.8, where a core's nth call pairs with its peer's nth
_REDUCING = -1  # the pipe of sendrecv_compute
_REDUCTIONS = tuple(OPERATORS[name] for name in ("add", "maximum", "minimum"))
_MOST_GPSIMD_ELEMENTS = 256


class _Barriers:
    def __init__(self) -> None:
        self.reached = [0, 0]


@instruction("gpsimd", since=3)
def core_barrier(
    data: Operand,
    cores: Any,
    engine: enums.engine = enums.engine.gpsimd,
    name: str | None = None,
) -> None:
    plan_barrier(data, cores, engine, behaves(releases.BARRIER_NEEDS_TWO_CORES))


def plan_barrier(data: Operand, cores: Any, engine: enums.engine, needs_two_cores: bool) -> None:
    core = current_core()
    check_tensor("data", data)
    check_member("engine", engine, enums.engine)
    runs_on(engine)
    # AWS's own kernels pass a tile here, and a lone core at LNC 1, so neither is an error.
    if data.buffer is not SHARED_HBM:
        warn("wrong-buffer", f"`data` of core_barrier should be in shared HBM, but it is {data!r}")
    members = sorted(cores) if isinstance(cores, (tuple, list)) else [cores]
    # At LNC 1 the other core runs a program of its own, which shares no tensor with this one.
    if core.run.lnc == 1 and (members == [0] or (members == [0, 1] and not needs_two_cores)):
        return
    if not _has_peer(core, "core_barrier", f"this rule holds {releases.BARRIER_NEEDS_TWO_CORES}"):
        return
    if members != [0, 1]:
        refuse("unsupported-on-device", f"core_barrier takes cores=(0, 1), not {cores!r}")
    step(EFFECT, _meet)
    takes(costs.barrier)


def _meet() -> None:
    core = current_core()
    if core.rehearsing:
        return
    reached = core.run.part(_Barriers).reached
    reached[core.index] += 1
    if reached[0] == reached[1]:
        races.synchronize(core.run)
    core.run.part(Schedule).wait(
        core, lambda: reached[1 - core.index] >= reached[core.index], "in core_barrier"
    )


@dataclass
class _Message:
    values: Array
    undefined: Undefined
    dtype: NkiType
    site: Site


class _Inbox(RunTimeValue):
    def __init__(self, *messages: _Message) -> None:
        self.messages = deque(messages)

    def take(self) -> Marked:
        message = self.messages.popleft()
        return message.values, message.undefined


class _Pipes:
    def __init__(self) -> None:
        self.inboxes: defaultdict[object, _Inbox] = defaultdict(_Inbox)


@instruction("dma", since=3)
def sendrecv(
    src: Operand,
    dst: Operand,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: enums.dma_engine | bool = enums.dma_engine.dma,
    name: str | None = None,
    *,
    use_gpsimd_dma: bool | None = None,
) -> None:
    """Before NKI 0.3, the flag ``use_gpsimd_dma`` stood in the place of ``dma_engine``."""
    if use_gpsimd_dma is not None or isinstance(dma_engine, bool):
        refused_in(releases.NO_FORMS_OF_0_2, "`use_gpsimd_dma` of sendrecv", "pass `dma_engine`")
        by_gpsimd = use_gpsimd_dma or dma_engine is True
        dma_engine = enums.dma_engine.gpsimd_dma if by_gpsimd else enums.dma_engine.dma
    pipe = IN_ORDER if behaves(releases.PIPE_ID_IS_IGNORED) else pipe_id
    plan_sendrecv(src, dst, send_to_rank, recv_from_rank, pipe, dma_engine)


@instruction("dma", since=3)
def sendrecv_compute(
    src: Operand,
    dst: Operand,
    send_to_rank: int,
    recv_from_rank: int,
    reduce_op: Any,
    name: str | None = None,
) -> None:
    plan_sendrecv_compute(src, dst, send_to_rank, recv_from_rank, reduce_op)


def plan_sendrecv(
    src: Operand, dst: Operand, receiver: int, sender: int, pipe: int, dma_engine: enums.dma_engine
) -> None:
    check_member("dma_engine", dma_engine, enums.dma_engine)
    _check_exchange(src, dst, SBUF, by_gpsimd=dma_engine is enums.dma_engine.gpsimd_dma)
    _plan_exchange(src, dst, receiver, sender, pipe)


def plan_sendrecv_compute(
    src: Operand, dst: Operand, receiver: int, sender: int, reduce_op: Any
) -> None:
    check_buffer("src", src, SBUF, PRIVATE_HBM)
    _check_exchange(src, dst, src.buffer)
    operator = operator_of(reduce_op)
    if operator not in _REDUCTIONS:
        refuse("unsupported-on-device", "`reduce_op` must be nl.add, nl.maximum or nl.minimum")
    _plan_exchange(src, dst, receiver, sender, _REDUCING, operator)


def _plan_exchange(
    src: Operand,
    dst: Operand,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    operator: Operator | None = None,
) -> None:
    if not _has_peer(current_core(), current_instruction()):
        write(dst, read(src))
        return
    if send_to_rank not in (0, 1) or recv_from_rank not in (0, 1):
        refuse(
            "unsupported-on-device",
            f"the ranks of sendrecv are 0 and 1, not {send_to_rank!r} and {recv_from_rank!r}",
        )
    count_dma(src.size * src.itemsize)
    takes(costs.sending, src, send_to_rank, pipe_id)
    exchange = partial(_exchange, src.dtype, send_to_rank, recv_from_rank, pipe_id, operator)
    step(EFFECT, exchange, read(src), src.live, dst.live)


def _exchange(
    dtype: NkiType,
    receiver: int,
    sender: int,
    pipe: int,
    operator: Operator | None,
    values: Array,
    src: View,
    dst: View,
    undefined: Undefined = None,
) -> None:
    core = current_core()
    if core.rehearsing:
        return
    pipes = core.run.part(_Pipes).inboxes
    message = _Message(values.copy(), undefined, dtype, core.site)
    if core.run.recorder:
        core.run.recorder.sent(core, src, message.values)
    pipes[core.index, receiver, pipe].messages.append(message)
    inbox = pipes[sender, core.index, pipe]
    if inbox.messages and sender != core.index:
        races.synchronize(core.run)
    own = _Inbox(message) if operator else None
    _Receipt(core, dst, inbox, (sender, pipe, operator, own)).begin()


@instruction("")
def receive(
    dst: Operand, inbox: RunTimeOperand, sender: int, pipe: int, operator: Any, own: Any
) -> None:
    """The second half of a sendrecv. With an operator, ``own`` holds what this core sent."""
    takes(costs.receiving, sender, pipe)
    values = step(SOURCE, _Inbox.take, inbox.live)
    if operator:
        both = (step(SOURCE, _Inbox.take, own.live), values)
        shaped = (step(MOVE, methodcaller("reshape", dst.shape), each) for each in both)
        sent, received = (lanes.as_floats(each, dst.dtype) for each in shaped)
        values = lanes.combine(operator, sent, received)
    write(dst, values)


class _Receipt:
    """The receiving half. Pipes do not block one another, so it can wait until `dst` is used."""

    def __init__(self, core: Core, dst: View, inbox: _Inbox, route: tuple[Any, ...]) -> None:
        self._core = core
        self._site = core.site
        self._dst = dst
        self._inbox = inbox
        self._route = route  # the other arguments of `receive`
        sender, pipe = route[:2]
        self._what = f"in sendrecv for core {sender} on pipe {pipe}"
        if pipe == _REDUCING:
            self._what = f"in sendrecv_compute for core {sender}"
        self._schedule = core.run.part(Schedule)
        self._done = False

    def begin(self) -> None:
        if self._schedule.wait(self._core, self._arrived, self._what, can_go_on=True):
            self._deliver()
        else:
            self._core.observers += (self,)
            self._core.part(BeforeExit).append(self._finish)

    def before(self, core: Core, call: Call) -> None:
        if self._is_among(call[2:]):
            self._finish()

    def after(self, core: Core, plan: Plan, values: list[Any]) -> None:
        pass

    def _is_among(self, argument: Any) -> bool:
        if isinstance(argument, (list, tuple)):
            return any(map(self._is_among, argument))
        return isinstance(argument, View) and (
            argument.storage is self._dst.storage
            or (argument.dynamic is not None and self._is_among(argument.dynamic.chosen_by))
        )

    def _arrived(self) -> bool:
        return bool(self._inbox.messages)

    def _finish(self) -> None:
        if not self._done:
            core = self._core
            core.observers = tuple(each for each in core.observers if each is not self)
            core.site = self._site
            self._schedule.wait(core, self._arrived, self._what)
            self._deliver()

    def _deliver(self) -> None:
        self._done = True
        message, dst = self._inbox.messages[0], self._dst
        shape = message.values.shape
        if (message.dtype, shape[0], message.values.size) != (dst.dtype, dst.shape[0], dst.size):
            refuse(
                "tile-shape" if message.dtype is dst.dtype else "wrong-dtype",
                f"sendrecv receives {message.dtype}{list(shape)} into {dst!r}",
                notes=[f"it was sent at {message.site}"],
            )
        receive(dst, self._inbox, *self._route)


def _check_exchange(
    src: Operand, dst: Operand, buffer: MemoryRegion, by_gpsimd: bool = False
) -> None:
    """Source: ``nki.isa.sendrecv``, "Constraints"."""
    check_buffer("src", src, buffer)
    check_buffer("dst", dst, buffer)
    if src.dtype is not dst.dtype:
        refuse("wrong-dtype", f"sendrecv cannot convert: `src` is {src!r} and `dst` is {dst!r}")
    if (src.shape[0], src.size) != (dst.shape[0], dst.size):
        refuse("tile-shape", f"sendrecv needs equal tiles: `src` is {src!r} and `dst` is {dst!r}")
    if by_gpsimd:
        runs_on("gpsimd")
        if src.shape[0] % 16:
            message = f"gpsimd_dma needs a multiple of 16 partitions, but `src` is {src!r}"
            rule_in(releases.SENDRECV_NEEDS_16_PARTITIONS, "tile-shape", message)
        if src.free_size > _MOST_GPSIMD_ELEMENTS:
            rule(
                "tile-shape",
                f"gpsimd_dma moves at most {_MOST_GPSIMD_ELEMENTS} elements per partition, "
                f"but `src` is {src!r}",
                "use dma_engine=nisa.dma_engine.dma",
            )


def _has_peer(core: Core, name: str, *notes: str) -> bool:
    if core.run.lnc == 1 and core.device.max_lnc > 1:
        rule(
            "unsupported-on-device",
            f"{name} needs two cores, but this launch has LNC 1",
            "launch it as kernel[2], or mark the test @nki_options(lnc=2)",
            notes=notes,
        )
    return core.run.lnc > 1
