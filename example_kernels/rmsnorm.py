"""RMSNorm. At LNC 2, the two cores take alternate tiles of rows."""

import nki
import nki.isa as nisa
import nki.language as nl

PARTITIONS = 128


@nki.jit
def rmsnorm(x: nl.NkiTensor, gain: nl.NkiTensor, epsilon: float = 1e-6) -> nl.NkiTensor:
    """Return ``x / sqrt(mean(x ** 2, axis=1) + epsilon) * gain``, where gain is (1, width)."""
    height, width = x.shape
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)

    # A partition stride of 0 copies the one row of gains into every partition.
    gains = nl.ndarray((PARTITIONS, width), dtype=gain.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=gains, src=gain.ap([[0, PARTITIONS], [1, width]]))

    for start in range(nl.program_id(0) * PARTITIONS, height, nl.num_programs(0) * PARTITIONS):
        rows = min(PARTITIONS, height - start)
        tile = nl.ndarray((rows, width), dtype=x.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=tile, src=x[start : start + rows, :])

        squares = nl.ndarray((rows, width), dtype=nl.float32, buffer=nl.sbuf)
        nisa.activation(dst=squares, op=nl.square, data=tile)
        scale = nl.ndarray((rows, 1), dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_reduce(dst=scale, op=nl.add, data=squares, axis=1)
        nisa.tensor_scalar(scale, scale, nl.multiply, 1.0 / width, op1=nl.add, operand1=epsilon)
        nisa.activation(dst=scale, op=nl.rsqrt, data=scale)

        normal = nl.ndarray((rows, width), dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_scalar(dst=normal, data=tile, op0=nl.multiply, operand0=scale)
        nisa.tensor_tensor(dst=tile, data1=normal, data2=gains[:rows, :], op=nl.multiply)
        nisa.dma_copy(dst=result[start : start + rows, :], src=tile)
    return result
