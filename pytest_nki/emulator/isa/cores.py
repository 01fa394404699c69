"""The instructions that join the two cores of LNC 2."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import enums
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.isa import costs
from pytest_nki.emulator.machine.flows import EFFECT, SOURCE, Marked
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
from pytest_nki.emulator.memory.storage import SBUF, SHARED_HBM
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.operands import check_buffer, check_member, check_tensor
from pytest_nki.emulator.sanitizers import races
from pytest_nki.emulator.sanitizers.definedness import Undefined
from pytest_nki.emulator.state.findings import refuse, rule, warn
from pytest_nki.emulator.state.run import Call, Core, current_core
from pytest_nki.emulator.state.sites import Site

__all__ = ["core_barrier", "sendrecv"]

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
    core = current_core()
    check_tensor("data", data)
    check_member("engine", engine, enums.engine)
    runs_on(engine)
    # AWS's own kernels pass a tile here, and a lone core at LNC 1, so neither is an error.
    if data.buffer is not SHARED_HBM:
        warn("wrong-buffer", f"`data` of core_barrier should be in shared HBM, but it is {data!r}")
    members = sorted(cores) if isinstance(cores, (tuple, list)) else [cores]
    if members == [0] and core.run.lnc == 1:
        return
    if not _has_peer(core, "core_barrier"):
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
    def __init__(self) -> None:
        self.messages: deque[_Message] = deque()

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
    use_gpsimd_dma: bool = False,
) -> None:
    """Before NKI 0.3, the flag ``use_gpsimd_dma`` stood in the place of ``dma_engine``."""
    if not isinstance(dma_engine, bool):
        check_member("dma_engine", dma_engine, enums.dma_engine)
    by_gpsimd = use_gpsimd_dma or dma_engine in (True, enums.dma_engine.gpsimd_dma)
    _check_exchange(src, dst, by_gpsimd)
    if not _has_peer(current_core(), "sendrecv"):
        write(dst, read(src))
        return
    if send_to_rank not in (0, 1) or recv_from_rank not in (0, 1):
        refuse(
            "unsupported-on-device",
            f"the ranks of sendrecv are 0 and 1, not {send_to_rank!r} and {recv_from_rank!r}",
        )
    count_dma(src.size * src.itemsize)
    takes(costs.sending, src, send_to_rank, pipe_id)
    exchange = partial(_exchange, src.dtype, send_to_rank, recv_from_rank, pipe_id)
    step(EFFECT, exchange, read(src), dst.live)


def _exchange(
    dtype: NkiType,
    receiver: int,
    sender: int,
    pipe: int,
    values: Array,
    dst: View,
    undefined: Undefined = None,
) -> None:
    core = current_core()
    if core.rehearsing:
        return
    pipes = core.run.part(_Pipes).inboxes
    pipes[core.index, receiver, pipe].messages.append(
        _Message(values.copy(), undefined, dtype, core.site)
    )
    inbox = pipes[sender, core.index, pipe]
    if inbox.messages and sender != core.index:
        races.synchronize(core.run)
    _Receipt(core, dst, inbox, sender, pipe).begin()


@instruction("")
def receive(dst: Operand, inbox: RunTimeOperand, sender: int, pipe: int) -> None:
    """The second half of a sendrecv."""
    takes(costs.receiving, sender, pipe)
    write(dst, step(SOURCE, _Inbox.take, inbox.live))


class _Receipt:
    """The receiving half. Pipes do not block one another, so it can wait until `dst` is used."""

    def __init__(self, core: Core, dst: View, inbox: _Inbox, sender: int, pipe: int) -> None:
        self._core = core
        self._site = core.site
        self._dst = dst
        self._inbox = inbox
        self._route = sender, pipe
        self._what = f"in sendrecv for core {sender} on pipe {pipe}"
        self._schedule = core.run.part(Schedule)
        self._done = False

    def begin(self) -> None:
        if self._schedule.wait(self._core, self._arrived, self._what, can_go_on=True):
            self._deliver()
        else:
            self._core.observers += (self,)
            self._core.part(BeforeExit).append(self._finish)

    def before(self, core: Core, call: Call) -> None:
        if self._is_among(call[2]):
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


def _check_exchange(src: Operand, dst: Operand, by_gpsimd: bool) -> None:
    """Source: ``nki.isa.sendrecv``, "Constraints"."""
    check_buffer("src", src, SBUF)
    check_buffer("dst", dst, SBUF)
    if src.dtype is not dst.dtype:
        refuse("wrong-dtype", f"sendrecv cannot convert: `src` is {src!r} and `dst` is {dst!r}")
    if (src.shape[0], src.size) != (dst.shape[0], dst.size):
        refuse("tile-shape", f"sendrecv needs equal tiles: `src` is {src!r} and `dst` is {dst!r}")
    if by_gpsimd:
        runs_on("gpsimd")
        if src.free_size > _MOST_GPSIMD_ELEMENTS:
            rule(
                "tile-shape",
                f"gpsimd_dma moves at most {_MOST_GPSIMD_ELEMENTS} elements per partition, "
                f"but `src` is {src!r}",
                "use dma_engine=nisa.dma_engine.dma",
            )


def _has_peer(core: Core, name: str) -> bool:
    if core.run.lnc == 1 and core.device.max_lnc > 1:
        rule(
            "unsupported-on-device",
            f"{name} needs two cores, but this launch has LNC 1",
            "launch it as kernel[2], or mark the test @nki_options(lnc=2)",
        )
    return core.run.lnc > 1
