"""The port of legacy_layernorm.py to the current API."""

import nki
import nki.isa as nisa
import nki.language as nl

PARTITIONS = 128


@nki.jit
def layernorm(x: nl.NkiTensor, gain: nl.NkiTensor, epsilon: float = 1e-5) -> nl.NkiTensor:
    height, width = x.shape
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)

    # Nothing broadcasts across partitions any more, so the DMA repeats the row of gains.
    gains = nl.ndarray((PARTITIONS, width), dtype=gain.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=gains, src=gain.ap([[0, PARTITIONS], [1, width]]))

    # A loop takes the place of the grid, and a shorter last tile that of the mask.
    for start in range(0, height, PARTITIONS):
        rows = min(PARTITIONS, height - start)
        tile = nl.ndarray((rows, width), dtype=nl.float32, buffer=nl.sbuf)
        nisa.dma_copy(dst=tile, src=x[start : start + rows, :])

        minus_mean = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_reduce(dst=minus_mean, op=nl.add, data=tile, axis=1)
        nisa.tensor_scalar(dst=minus_mean, data=minus_mean, op0=nl.multiply, operand0=-1 / width)
        nisa.tensor_scalar(dst=tile, data=tile, op0=nl.add, operand0=minus_mean)

        squares = nl.ndarray((rows, width), dtype=nl.float32, buffer=nl.sbuf)
        scale = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
        nisa.activation_reduce(squares, nl.square, tile, reduce_op=nl.add, reduce_res=scale)
        nisa.tensor_scalar(scale, scale, nl.multiply, 1 / width, op1=nl.add, operand1=epsilon)
        nisa.activation(dst=scale, op=nl.rsqrt, data=scale)

        nisa.scalar_tensor_tensor(tile, tile, nl.multiply, scale, nl.multiply, gains[:rows, :])
        nisa.dma_copy(dst=result[start : start + rows, :], src=tile)
    return result
