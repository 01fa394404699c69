"""The exact costs of a launch."""

from collections import Counter, defaultdict

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.launch import Counts, LineCost
from pytest_nki.emulator.analysis.liveness import peak_bytes
from pytest_nki.emulator.memory.storage import PSUM, SBUF
from pytest_nki.emulator.sanitizers.overlap import placed_bytes
from pytest_nki.emulator.state.run import Run
from pytest_nki.emulator.state.sites import Site


def counts_of(run: Run) -> Counts:
    by_engine: Counter[str] = Counter()
    by_site: defaultdict[Site, Counter[str]] = defaultdict(Counter)
    for core in run.cores:
        for (plan, site), count in core.log.tally().items():
            if plan.engine:
                by_engine[plan.engine] += count
                costs = by_site[site]
                costs["instructions"] += count
                costs["matmul_operations"] += count * plan.matmul_operations
                if plan.dma_bytes is not None:
                    costs["dma_transfers"] += count
                    costs["dma_bytes"] += count * plan.dma_bytes
        for site, byte_count in core.log.skipped_bytes():
            by_site[site]["dma_bytes"] -= byte_count
    by_source: defaultdict[SourceLine, Counter[str]] = defaultdict(Counter)
    for site, costs in by_site.items():
        by_source[site.source].update(costs)
    by_line = tuple(
        LineCost(line, **by_source[line])
        for line in sorted(by_source, key=lambda line: (line.path, line.line))
    )
    peak_sbuf, peak_psum = (
        max(peak_bytes(core, buffer) + placed_bytes(core, buffer) for core in run.cores)
        for buffer in (SBUF, PSUM)
    )
    return Counts(
        instructions=dict(sorted(by_engine.items())),
        dma_transfers=sum(line.dma_transfers for line in by_line),
        dma_bytes=sum(line.dma_bytes for line in by_line),
        matmul_operations=sum(line.matmul_operations for line in by_line),
        peak_sbuf_bytes=peak_sbuf,
        peak_psum_bytes=peak_psum,
        by_line=by_line,
    )
