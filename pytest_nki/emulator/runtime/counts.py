"""The exact costs of a launch."""

from collections import Counter

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.launch import Counts, LineCost
from pytest_nki.emulator.checks.overlap import placed_bytes
from pytest_nki.emulator.checks.pressure import peak_bytes
from pytest_nki.emulator.memory.storage import PSUM, SBUF
from pytest_nki.emulator.state import Run, Site


def counts_of(run: Run) -> Counts:
    sites_by_line: dict[SourceLine, list[Site]] = {}
    for site in run.sites.values():
        if site.instructions:
            sites_by_line.setdefault(site.source, []).append(site)
    by_line = tuple(
        LineCost(
            line,
            sum(site.instructions for site in sites),
            sum(site.dma_transfers for site in sites),
            sum(site.dma_bytes for site in sites),
            sum(site.matmul_operations for site in sites),
        )
        for line, sites in sorted(
            sites_by_line.items(), key=lambda item: (item[0].path, item[0].line)
        )
    )
    by_engine: Counter[str] = Counter()
    for core in run.cores:
        by_engine.update(core.by_engine)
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
