"""Where ranks meet for a collective, and ``collective-mismatch``.

Each core meets the same core of the other ranks. The last to arrive computes for them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.machine.schedule import Schedule, report_across_ranks
from pytest_nki.emulator.sanitizers import races
from pytest_nki.emulator.state.findings import Stop
from pytest_nki.emulator.state.run import Core, current_core

RankLists = tuple[tuple[int, ...], ...]


class Delivery(NamedTuple):
    """How one destination follows from the members' sources. Only a trace needs this."""

    sources: tuple[int, ...]  # places among the collective's tensors
    destination: int
    # From a member's place and all the sources in one stack, to its result; None if it gets none.
    pick: Callable[[int, Array], Array | None]
    ufunc: np.ufunc | None = None  # if set, it reduces the last axis of what was picked


@dataclass(frozen=True, eq=False)
class Collective:
    """All that the ranks must agree on, and what happens once they have."""

    name: str
    lists: RankLists
    details: dict[str, str]  # such as the operator and the tensors
    # From the members of a list, and what each has brought, to what each takes away.
    combine: Callable[[tuple[int, ...], list[Any]], Sequence[Any]]
    deliveries: Sequence[Delivery] = ()  # none if the metadata decides

    @cached_property
    def list_of(self) -> dict[int, tuple[tuple[int, ...], frozenset[int]]]:
        lists = [(members, frozenset(members)) for members in self.lists]
        return {rank: both for both in lists for rank in both[0]}

    @cached_property
    def facts(self) -> dict[str, str]:
        return {"collective": self.name, "group": _shown(self.lists), **self.details}

    @cached_property
    def text(self) -> str:
        return f"{self.name} of {', '.join(list(self.facts.values())[1:])}"


@dataclass
class _Arrival:
    core: Core
    collective: Collective
    brought: Any


@dataclass
class _Meeting:
    arrivals: dict[int, _Arrival] = field(default_factory=dict)
    shares: dict[int, Any] | None = None


class Meetings:
    def __init__(self) -> None:
        self._open: dict[tuple[int, frozenset[int]], _Meeting] = {}

    def attend(self, core: Core, collective: Collective, brought: Any) -> Any:
        """This rank's share, once all the members of its list have come. None if it is in none."""
        rank = core.run.rank or 0
        if rank not in collective.list_of:
            return None
        members, member_set = collective.list_of[rank]
        meeting = self._open.setdefault((core.index, member_set), _Meeting())
        meeting.arrivals[rank] = _Arrival(core, collective, brought)
        if len(meeting.arrivals) < len(members):
            core.run.part(Schedule).wait(
                core,
                lambda: meeting.shares is not None,
                f"in {collective.text}",
                explain=partial(self._check_crossed, meeting, member_set, core.index),
            )
        else:
            del self._open[core.index, member_set]
            arrivals = [meeting.arrivals[member] for member in members]
            if any(_difference(each.collective, collective) for each in arrivals):
                _report_mismatch(arrivals)
            shares = collective.combine(members, [each.brought for each in arrivals])
            meeting.shares = dict(zip(members, shares, strict=True))
            meeting.arrivals.clear()
        assert meeting.shares is not None
        return meeting.shares.pop(rank)

    def _check_crossed(self, meeting: _Meeting, members: frozenset[int], lane: int) -> None:
        """Explain a deadlock: ranks wait in overlapping groups, or in different collectives."""
        for (other_lane, theirs), other in self._open.items():
            if (
                other is not meeting
                and other_lane == lane
                and not members.isdisjoint(other.arrivals)
                and not theirs.isdisjoint(meeting.arrivals)
            ):
                _report_mismatch([*meeting.arrivals.values(), *other.arrivals.values()])
        arrivals = list(meeting.arrivals.values())
        if any(_difference(each.collective, arrivals[0].collective) for each in arrivals):
            _report_mismatch(arrivals)


def _difference(one: Collective, other: Collective) -> str:
    if one is other:
        return ""
    return next((name for name, fact in one.facts.items() if other.facts.get(name) != fact), "")


def _report_mismatch(arrivals: list[_Arrival]) -> NoReturn:
    differences = (_difference(arrivals[0].collective, each.collective) for each in arrivals)
    report_across_ranks(
        current_core(),
        "collective-mismatch",
        f"ranks that meet disagree on the {next(filter(None, differences))}",
        "every rank of a group must call the same collectives in the same order; "
        "look for a dynamic loop or branch that depends on the rank's data",
        [(each.core, f"{each.collective.text} at {each.core.site}") for each in arrivals],
        [each.core for each in arrivals],
    )
    raise Stop


def _shown(lists: RankLists) -> str:
    return str([list(members) for members in lists])


class _Pairing:
    def __init__(self) -> None:
        self.reached = [0, 0]


def join_peer(core: Core, name: str) -> bool:
    """Meet the other core of the rank, as at a barrier. False if it does not come."""
    reached = core.run.part(_Pairing).reached
    reached[core.index] += 1
    if reached[0] == reached[1]:
        races.synchronize(core.run)
    came = core.run.part(Schedule).wait(
        core, lambda: reached[1 - core.index] >= reached[core.index], f"in {name}", can_go_on=True
    )
    reached[core.index] -= not came
    return came
