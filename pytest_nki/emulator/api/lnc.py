"""``nki.lnc``: the instructions that join two cores, as NKI 0.8 spells them."""

from typing import Any

from pytest_nki.emulator import enums
from pytest_nki.emulator.isa import cores as pair
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand
from pytest_nki.emulator.rules.dma import check_priority
from pytest_nki.emulator.state.findings import rule

__all__ = ["core_barrier", "sendrecv", "sendrecv_compute"]


@instruction("gpsimd", since=3)
def core_barrier(
    data: Operand, cores: Any, engine: enums.engine = enums.engine.gpsimd, name: str | None = None
) -> None:
    pair.plan_barrier(data, cores, engine, needs_two_cores=False)


@instruction("dma", since=3)
def sendrecv(
    src: Operand,
    dst: Operand,
    send_to_rank: int,
    recv_from_rank: int,
    dma_engine: enums.dma_engine = enums.dma_engine.dma,
    name: str | None = None,
    priority: int | None = None,
) -> None:
    check_priority(priority)
    if priority is not None and dma_engine is enums.dma_engine.gpsimd_dma:
        rule("unsupported-on-device", "sendrecv takes no priority with dma_engine.gpsimd_dma")
    pair.plan_sendrecv(src, dst, send_to_rank, recv_from_rank, pair.IN_ORDER, dma_engine)


@instruction("dma", since=3)
def sendrecv_compute(
    src: Operand,
    dst: Operand,
    send_to_rank: int,
    recv_from_rank: int,
    reduce_op: Any,
    name: str | None = None,
    priority: int | None = None,
) -> None:
    check_priority(priority)
    pair.plan_sendrecv_compute(src, dst, send_to_rank, recv_from_rank, reduce_op)
