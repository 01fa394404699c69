import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl

from tests.neuron.kernels import gather, in_hbm


def scratch(source, shape=None):
    return nl.ndarray(shape or source.shape, dtype=source.dtype, buffer=nl.private_hbm)


@nki.jit
def summed(source, group):
    term, total = scratch(source), scratch(source)
    nisa.dma_copy(dst=term, src=source)
    ncc.all_reduce(srcs=[term], dsts=[total], replica_group=group, op=nl.add)
    return in_hbm(total)


@nki.jit
def gathered_then_summed(table, rows, group):
    return summed(gather(table, rows), group)


@nki.jit
def own_row(table):
    width = table.shape[1]
    return in_hbm(table.ap([[width, 1], [1, width]], scalar_offset=ncc.rank_id(), indirect_dim=0))
