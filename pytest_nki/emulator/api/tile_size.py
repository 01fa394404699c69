"""``nl.tile_size``.

The API reference gives no values. These are from the architecture guides and, for the alignments
and the usable SBUF, from KLR, the open-source front end of the NKI compiler.
"""

from pytest_nki.emulator.api.target import target_device
from pytest_nki.emulator.memory.storage import PARTITIONS, PSUM_BANK_BYTES

__all__ = ["tile_size"]


class _TileSize:
    pmax = PARTITIONS
    psum_fmax = psum_bank_fmax = PSUM_BANK_BYTES // 4
    psum_bank_fmax_bytes = PSUM_BANK_BYTES
    gemm_stationary_fmax = 128
    gemm_moving_fmax = 512
    bn_stats_fmax = 512
    psum_min_align = 4
    sbuf_min_align = 1

    @property
    def psum_num_banks(self) -> int:
        return target_device().psum_bytes // PSUM_BANK_BYTES

    @property
    def sbuf_size_bytes(self) -> int:
        return target_device().sbuf_bytes * PARTITIONS

    @property
    def sbuf_fmax_bytes(self) -> int:
        return target_device().usable_sbuf_bytes

    @property
    def sbuf_fmax(self) -> int:
        return self.sbuf_fmax_bytes // 4

    total_available_sbuf_size = sbuf_fmax_bytes


tile_size = _TileSize()
