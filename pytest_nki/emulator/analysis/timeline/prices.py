"""Turns a plan's cost into nanoseconds of one engine."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from pytest_nki.core.estimate import ENGINES
from pytest_nki.core.launch import Launch
from pytest_nki.emulator.analysis.timeline import rates
from pytest_nki.emulator.isa.costs import cost_of
from pytest_nki.emulator.machine.costs import Cost, Target, Transfer, Wait, Work
from pytest_nki.emulator.machine.plans import Plan

NO_ENGINE = -1
TENSOR, VECTOR, SCALAR, GPSIMD, DMA = range(len(ENGINES))


@dataclass(frozen=True, slots=True)
class Price:
    plan: Plan
    cost: Cost | None
    engine: int = NO_ENGINE  # a place in ENGINES
    ns: float = 0.0
    least_ns: float = 0.0  # however much of a transfer is skipped
    scalar_ns: float = 0.0  # 0: the compiler cannot move it to the Scalar Engine
    load_ns: float = 0.0
    tile: tuple[Hashable, float] | None = None
    wait: Wait | None = None


def is_rewritten(launch: Launch) -> bool:
    """Whether the legacy compiler's optimisations apply, which merge and move instructions."""
    kernel = launch.kernel
    assert kernel is not None
    names = {directive.name for directive in kernel.directives}
    return kernel.legacy and "skip_middle_end_transformations" not in names


def price_of(plan: Plan, launch: Launch) -> Price:
    assert launch.kernel is not None
    target = Target(launch.device.generation, plan.engine, launch.kernel.legacy)
    return _price_of(plan, target, is_rewritten(launch))


@lru_cache(maxsize=2**12)
def _price_of(plan: Plan, target: Target, rewritten: bool) -> Price:
    cost, table = cost_of(plan, target), rates.RATES[target.generation]
    if isinstance(cost, Wait):
        return Price(plan, cost, wait=cost)
    if isinstance(cost, Transfer):
        run_ns, least = (rates.MERGED_RUN_NS, 0) if rewritten else (rates.RUN_NS, table.transfer_ns)
        rate = table.dma_bytes_per_ns * cost.efficiency
        partition_ns = cost.bytes_per_partition / rate + cost.runs_per_partition * run_ns
        ns = min(cost.partitions, rates.PARTITIONS_PER_DMA_ENGINE) * partition_ns
        return Price(plan, cost, DMA, max(ns, least), max(least, run_ns))
    if isinstance(cost, Work) and plan.engine in table.ghz:
        ghz = table.ghz[plan.engine]
        scalar_ns = (cost.scalar_cycles or 0.0) / table.ghz["scalar"] if rewritten else 0.0
        engine = ENGINES.index(plan.engine)
        load_ns = cost.load_cycles / ghz
        return Price(plan, cost, engine, cost.cycles / ghz, 0.0, scalar_ns, load_ns, cost.tile)
    return Price(plan, cost)
