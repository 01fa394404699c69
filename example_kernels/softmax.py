"""A row-wise softmax that subtracts each row's maximum, so that large scores stay finite."""

import nki
import nki.isa as nisa
import nki.language as nl

PARTITIONS = 128


@nki.jit
def softmax(scores: nl.NkiTensor) -> nl.NkiTensor:
    height, width = scores.shape
    result = nl.ndarray(scores.shape, dtype=scores.dtype, buffer=nl.shared_hbm)

    for start in range(0, height, PARTITIONS):
        rows = min(PARTITIONS, height - start)
        tile = nl.ndarray((rows, width), dtype=scores.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=tile, src=scores[start : start + rows, :])

        minus_peak = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_reduce(dst=minus_peak, op=nl.maximum, data=tile, axis=1, negate=True)
        weights = nl.ndarray((rows, width), dtype=nl.float32, buffer=nl.sbuf)
        nisa.activation(dst=weights, op=nl.exp, data=tile, bias=minus_peak)

        # No engine divides tiles, so multiply by the reciprocal.
        total = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_reduce(dst=total, op=nl.add, data=weights, axis=1)
        nisa.reciprocal(dst=total, data=total)
        nisa.tensor_scalar(dst=tile, data=weights, op0=nl.multiply, operand0=total)

        nisa.dma_copy(dst=result[start : start + rows, :], src=tile)
    return result
