"""LayerNorm in the legacy ``neuronxcc.nki`` API. layernorm.py is its port."""

from typing import Any

import neuronxcc.nki as nki
import neuronxcc.nki.language as nl

PARTITIONS = 128


@nki.jit
def layernorm(x: Any, gain: Any, epsilon: float = 1e-5) -> Any:
    """Each program of the grid takes 128 rows. ``gain`` is (1, width)."""
    height, width = x.shape
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    rows = nl.program_id(0) * PARTITIONS + nl.arange(PARTITIONS)[:, None]
    columns = nl.arange(width)[None, :]

    tile = nl.load(x[rows, columns], mask=rows < height, dtype=nl.float32)
    centred = tile - nl.mean(tile, axis=1)
    scale = nl.rsqrt(nl.mean(nl.square(centred), axis=1) + epsilon)
    nl.store(result[rows, columns], centred * scale * nl.load(gain), mask=rows < height)
    return result
