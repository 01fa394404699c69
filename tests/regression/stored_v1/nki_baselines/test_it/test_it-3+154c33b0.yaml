# Written by pytest --nki-update. `counts` are exact and are not times.
version: 1
test: test_it[3]
devices:
  trn2:
    emulator:
    - kernel: scale
      lnc: 1
      counts:
        instructions:
          dma: 2
          vector: 1
        dma_transfers: 2
        dma_bytes: 1024
        matmul_operations: 0
        peak_sbuf_bytes: 64
        peak_psum_bytes: 0
