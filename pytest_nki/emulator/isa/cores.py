"""The instructions that join the two cores of LNC 2."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.checks import races
from pytest_nki.emulator.checks.definedness import Undefined
from pytest_nki.emulator.checks.operands import check_buffer, check_member, check_tensor
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.findings import refuse, rule, warn
from pytest_nki.emulator.instruction import count_dma, instruction, runs_on
from pytest_nki.emulator.isa import constants
from pytest_nki.emulator.memory.access import read, write
from pytest_nki.emulator.memory.storage import SBUF, SHARED_HBM
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.runtime.schedule import Schedule
from pytest_nki.emulator.state import Core, Site, current_core

__all__ = ["core_barrier", "sendrecv"]

_MOST_GPSIMD_ELEMENTS = 256


class _Barriers:
    def __init__(self) -> None:
        self.reached = [0, 0]


@instruction("gpsimd", since=3)
def core_barrier(
    data: NkiTensor,
    cores: Any,
    engine: constants.engine = constants.engine.gpsimd,
    name: str | None = None,
) -> None:
    core = current_core()
    check_tensor("data", data)
    check_member("engine", engine, constants.engine)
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


class _Pipes:
    def __init__(self) -> None:
        self.messages: defaultdict[object, deque[_Message]] = defaultdict(deque)


@instruction("dma", since=3)
def sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: constants.dma_engine | bool = constants.dma_engine.dma,
    name: str | None = None,
    *,
    use_gpsimd_dma: bool = False,
) -> None:
    """Before NKI 0.3, the flag ``use_gpsimd_dma`` stood in the place of ``dma_engine``."""
    core = current_core()
    if not isinstance(dma_engine, bool):
        check_member("dma_engine", dma_engine, constants.dma_engine)
    by_gpsimd = use_gpsimd_dma or dma_engine in (True, constants.dma_engine.gpsimd_dma)
    _check_exchange(src, dst, by_gpsimd)
    if not _has_peer(core, "sendrecv"):
        write(dst, *read(src))
        return
    if send_to_rank not in (0, 1) or recv_from_rank not in (0, 1):
        refuse(
            "unsupported-on-device",
            f"the ranks of sendrecv are 0 and 1, not {send_to_rank!r} and {recv_from_rank!r}",
        )
    if core.rehearsing:
        return
    values, undefined = read(src)
    count_dma(values.nbytes)
    pipes = core.run.part(_Pipes).messages
    pipes[core.index, send_to_rank, pipe_id].append(
        _Message(values.copy(), undefined, src.dtype, core.site)
    )
    inbox = pipes[recv_from_rank, core.index, pipe_id]
    if inbox and recv_from_rank != core.index:
        races.synchronize(core.run)
    _Receipt(core, dst, inbox, f"in sendrecv for core {recv_from_rank} on pipe {pipe_id}").begin()


class _Receipt:
    """The receiving half. Pipes do not block one another, so it can wait until `dst` is used."""

    def __init__(self, core: Core, dst: NkiTensor, inbox: deque[_Message], what: str) -> None:
        self._core, self._site, self._dst, self._inbox, self._what = (
            core,
            core.site,
            dst,
            inbox,
            what,
        )
        self._schedule = core.run.part(Schedule)
        self._done = False

    def begin(self) -> None:
        if self._schedule.wait(self._core, self._arrived, self._what, can_go_on=True):
            self._deliver()
            return
        storage = self._dst.storage
        storage.before_read += (self._finish,)
        storage.before_write += (self._finish,)
        self._schedule.before_exit[self._core.index].append(self._finish)

    def _arrived(self) -> bool:
        return bool(self._inbox)

    def _finish(self, *_: object) -> None:
        if not self._done:
            site, self._core.site = self._core.site, self._site
            self._schedule.wait(self._core, self._arrived, self._what)
            self._deliver()
            self._core.site = site

    def _deliver(self) -> None:
        self._done = True
        message, dst = self._inbox.popleft(), self._dst
        shape = message.values.shape
        if (message.dtype, shape[0], message.values.size) != (dst.dtype, dst.shape[0], dst.size):
            refuse(
                "tile-shape" if message.dtype is dst.dtype else "wrong-dtype",
                f"sendrecv receives {message.dtype}{list(shape)} into {dst!r}",
                notes=[f"it was sent at {message.site}"],
            )
        write(dst, message.values, message.undefined)


def _check_exchange(src: NkiTensor, dst: NkiTensor, by_gpsimd: bool) -> None:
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
