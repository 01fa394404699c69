"""The collectives whose sizes are known when the kernel is compiled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic import exchanges
from pytest_nki.emulator.isa.collectives.exchange import Moves, exchange_whole, lists_in, moving
from pytest_nki.emulator.machine.flows import ELEMENTWISE
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.meetings import RankLists
from pytest_nki.emulator.machine.plans import Operand, Value, read, step
from pytest_nki.emulator.rules import collectives as rules

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_permute",
    "collective_permute_implicit",
    "collective_permute_implicit_reduce",
    "reduce_scatter",
]

_DESTINATION = "the destination"


@instruction("dma")
def all_reduce(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    op: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pairs, ufunc = rules.check_tensors(srcs=srcs, dsts=dsts), rules.reduction(op)
    for src, dst in pairs:
        rules.check_shape(_DESTINATION, dst, src.shape)
    moves = _reducing(exchanges.all_reduce, ufunc, lambda place, stack: stack)
    _plan(pairs, lists_in(replica_group), priority, moves, operator=ufunc.__name__)


@instruction("dma")
def reduce_scatter(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    op: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pairs, ufunc = rules.check_tensors(srcs=srcs, dsts=dsts), rules.reduction(op)
    lists = lists_in(replica_group)
    for src, dst in pairs:
        rules.check_dimension(collective_dim, src)
        for count in set(map(len, lists)):
            rules.check_parts(src, count)
            rules.check_shape(_DESTINATION, dst, (src.shape[0] // count, *src.shape[1:]))
    moves = _reducing(
        exchanges.reduce_scatter, ufunc, lambda place, stack: np.split(stack, len(stack), 1)[place]
    )
    _plan(pairs, lists, priority, moves, operator=ufunc.__name__)


@instruction("dma")
def all_gather(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pairs, lists = rules.check_tensors(srcs=srcs, dsts=dsts), lists_in(replica_group)
    for src, dst in pairs:
        rules.check_dimension(collective_dim, src, gathers=True)
        for count in set(map(len, lists)):
            shape = list(src.shape)
            shape[collective_dim] *= count
            rules.check_shape(_DESTINATION, dst, shape)
    move = partial(exchanges.all_gather, collective_dim)
    _plan(pairs, lists, priority, moving(move), dimension=f"dimension {collective_dim}")


@instruction("dma")
def all_to_all(
    srcs: Any,
    dsts: Any,
    replica_group: Any,
    collective_dim: int,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pairs = rules.check_tensors(srcs=srcs, dsts=dsts, in_sbuf=False)
    lists = lists_in(replica_group)
    for src, dst in pairs:
        rules.check_dimension(collective_dim, src)
        rules.check_shape(_DESTINATION, dst, src.shape)
        for count in set(map(len, lists)):
            rules.check_parts(src, count)
    _plan(pairs, lists, priority, moving(exchanges.all_to_all))


@instruction("dma")
def collective_permute(
    srcs: Any,
    dsts: Any,
    source_target_pairs: Any,
    priority: int | None = None,
    name: str | None = None,
) -> None:
    pairs = rules.check_tensors(srcs=srcs, dsts=dsts, in_sbuf=False, several=False)
    for src, dst in pairs:
        rules.check_shape(_DESTINATION, dst, src.shape)
    routes = rules.checked_pairs(source_target_pairs)
    members = tuple(sorted({rank for route in routes for rank in route}))
    sender_to = {target: members.index(source) for source, target in routes}
    move = partial(exchanges.permute, [sender_to.get(rank) for rank in members])
    _plan(pairs, (members,), priority, moving(move), pairs_of_ranks=f"pairs {sorted(routes)}")


@instruction("dma")
def collective_permute_implicit(
    srcs_by_channel: Any,
    dsts_by_channel: Any,
    replica_group: Any,
    channel_ids: Sequence[int] = (0,),
    priority: int | None = None,
    name: str | None = None,
) -> None:
    sides = {"srcs_by_channel": srcs_by_channel, "dsts_by_channel": dsts_by_channel}
    _plan_ring(sides, replica_group, channel_ids, priority, None)


@instruction("dma")
def collective_permute_implicit_reduce(
    srcs0_by_channel: Any,
    srcs1_by_channel: Any,
    dsts_by_channel: Any,
    replica_group: Any,
    op: Any,
    channel_ids: Sequence[int] = (0,),
    priority: int | None = None,
    name: str | None = None,
) -> None:
    sides = {
        "srcs0_by_channel": srcs0_by_channel,
        "srcs1_by_channel": srcs1_by_channel,
        "dsts_by_channel": dsts_by_channel,
    }
    _plan_ring(sides, replica_group, channel_ids, priority, rules.reduction(op))


def _reducing(
    move: Callable[..., list[Array]], ufunc: np.ufunc, terms: Callable[[int, Array], Array]
) -> Moves:
    """Garbage in any term spoils the result, and the largest mark stands for it."""
    return Moves(
        partial(move, ufunc), partial(move, np.maximum), partial(_terms_last, terms), ufunc
    )


def _terms_last(terms: Callable[[int, Array], Array], place: int, stack: Array) -> Array:
    return np.moveaxis(terms(place, stack), 0, -1)


def _plan(
    pairs: list[tuple[Operand, ...]],
    lists: RankLists,
    priority: int | None,
    moves: Moves,
    **details: str,
) -> None:
    rules.check_priority(priority)
    sources = {f"srcs[{index}]": src for index, (src, _) in enumerate(pairs)}
    destinations = {f"dsts[{index}]": dst for index, (_, dst) in enumerate(pairs)}
    exchange_whole(
        lists,
        {name.replace("_", " "): fact for name, fact in details.items()},
        sources,
        destinations,
        lambda: [read(src) for src in sources.values()],
        [moves] * len(pairs),
    )


def _plan_ring(
    sides: dict[str, Any],
    replica_group: Any,
    channel_ids: Sequence[int],
    priority: int | None,
    ufunc: np.ufunc | None,
) -> None:
    lists = lists_in(replica_group)
    rules.check_channels(channel_ids, lists, *sides.values())
    rules.check_priority(priority)
    named: list[dict[str, Operand]] = []
    for channel in channel_ids:
        own = {f"{side}[{channel}]": tensors[channel] for side, tensors in sides.items()}
        tensors = rules.check_tensors(several=False, **own)[0]
        named.append(dict(zip(own, tensors, strict=True)))
        for label, tensor in named[-1].items():
            rules.check_shape(f"`{label}`", tensor, tensors[0].shape)
    destinations = dict(each.popitem() for each in named)

    def sent(sources: dict[str, Operand]) -> Value:
        values = [read(each) for each in sources.values()]
        if ufunc is None:
            return values[0]
        return step(ELEMENTWISE, lambda *both: exchanges.reduced(ufunc, both), *values)

    exchange_whole(
        lists,
        {} if ufunc is None else {"operator": ufunc.__name__},
        {label: source for sources in named for label, source in sources.items()},
        destinations,
        lambda: list(map(sent, named)),
        [_ring_moves(channel, ufunc) for channel in channel_ids],
    )


def _ring_moves(channel: int, ufunc: np.ufunc | None) -> Moves:
    def senders_terms(place: int, stack: Array) -> Array:
        count = len(stack) // 2
        return np.split(stack, count)[exchanges.ring_senders(count, channel)[place]]

    moves = moving(partial(_round_the_ring, channel))
    if ufunc is None:
        return moves
    return moves._replace(pick=partial(_terms_last, senders_terms), ufunc=ufunc)


def _round_the_ring(channel: int, arrays: Sequence[Array]) -> list[Array | None]:
    return exchanges.permute(exchanges.ring_senders(len(arrays), channel), arrays)
