"""Which rank is this? All ranks share one program, so the answers exist only at run time."""

from functools import partial
from typing import Any

from pytest_nki.emulator.arithmetic.exchanges import ring_senders
from pytest_nki.emulator.isa.collectives.exchange import lists_in
from pytest_nki.emulator.isa.scalars import NkiScalar
from pytest_nki.emulator.machine.flows import EFFECT
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.loops import VirtualRegister
from pytest_nki.emulator.machine.plans import returns, step
from pytest_nki.emulator.rules import collectives as rules
from pytest_nki.emulator.rules.values import whole_number
from pytest_nki.emulator.state.findings import fault
from pytest_nki.emulator.state.run import current_core, current_instruction

__all__ = [
    "collective_permute_implicit_current_processing_rank_id",
    "rank_id",
    "self_index_in_replica_group",
]


@instruction("sync")
def rank_id(name: str | None = None) -> None:
    returns(step(EFFECT, lambda: VirtualRegister(current_core().run.rank)))


@instruction("sync")
def self_index_in_replica_group(replica_group: Any, name: str | None = None) -> None:
    places = {
        rank: place for members in lists_in(replica_group) for place, rank in enumerate(members)
    }
    returns(step(EFFECT, lambda: NkiScalar(_own(places, max(places)))))


@instruction("sync")
def collective_permute_implicit_current_processing_rank_id(
    iteration_id: int, replica_group: Any, channel_id: int = 0, name: str | None = None
) -> None:
    lists, steps = lists_in(replica_group), whole_number(iteration_id, "iteration_id")
    rules.check_channel(channel_id, lists)
    owners = {
        rank: members[sender]
        for members in lists
        for rank, sender in zip(members, ring_senders(len(members), channel_id, steps), strict=True)
    }
    look_up = partial(_own, owners, max(owners))
    returns(step(EFFECT, lambda: VirtualRegister(look_up())))


def _own(by_rank: dict[int, int], highest: int) -> int:
    core = current_core()
    rules.check_in_world(core, highest)
    rank = core.run.rank or 0
    if rank not in by_rank:
        fault("NRT_INVALID", f"{current_instruction()} has no answer for a rank outside the group")
    return by_rank.get(rank, 0)
