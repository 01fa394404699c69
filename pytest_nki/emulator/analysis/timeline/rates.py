"""The model's constants. A change here needs a new ``MODEL_VERSION``.

"Documented" names AWS's page. "Fitted" names the published device times that chose the value;
docs/reference/time-model.md says which times the model is judged on.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rates:
    """One physical core of one generation."""

    ghz: dict[str, float]  # documented: the generation's architecture guide
    dma_bytes_per_ns: float  # of one engine; documented: the DMA bandwidth guide
    # The least time of a transfer. Fitted for Trn2, on Stanford CS149's vector additions, and close
    # to the 600 ns that the DGE reference gives. Trn1 has averaged 320 ns in Autocomp's matmuls.
    transfer_ns: float


RATES = {
    2: Rates({"tensor": 2.8, "vector": 1.12, "scalar": 1.4, "gpsimd": 1.4}, 17, 300),
    3: Rates({"tensor": 2.4, "vector": 0.96, "scalar": 1.2, "gpsimd": 1.2}, 23, 550),
    4: Rates({"tensor": 2.4, "vector": 1.2, "scalar": 1.2, "gpsimd": 1.2}, 33, 550),
}

# Documented: the DMA overview.
DMA_ENGINES = 16
PARTITIONS_PER_DMA_ENGINE = 8

# From the end of what an instruction waits for to its own start. Documented: the DMA bandwidth
# guide; the Trainium architecture guide for Vector; and the performance guide for Scalar, where a
# chain of 64-cycle instructions starts every 264.
DMA_START_NS = 1300.0
START_CYCLES = {"tensor": 0, "vector": 100, "scalar": 200, "gpsimd": 0}

# For each contiguous run. It gives the curve that the DMA bandwidth guide describes: on Trn2, 95%
# of the peak for runs of 4 KiB, 90% for 2 KiB, and under half below 256 bytes.
RUN_NS = 10.0
# The legacy compiler merges a loop's small transfers, and then they have no least time.
# Fitted on the RoPE kernels of kda-for-trainium.
MERGED_RUN_NS = 4.0

# The buffers that the compiler gives a tile in SBUF which is allocated in a loop, if memory
# allows. A tile in PSUM rotates through every free bank.
# Fitted on the Trn1 kernels of AccelOpt and Autocomp.
BUFFERS_PER_TILE = 3

# Reported for Trn2 by jimburtoft/nki-homework.
LAUNCH_NS = 10_000.0

# The Tensor Engine's array is 128 x 128.
MULTIPLY_ACCUMULATES_PER_CYCLE = 128 * 128
