# Written by pytest --nki-update. `counts` are exact and are not times.
version: 1
test: test_matmul_costs_no_more
devices:
  inf2:
    emulator:
    - kernel: matmul
      lnc: 1
      counts:
        instructions:
          dma: 5
          tensor: 2
          vector: 1
        dma_transfers: 5
        dma_bytes: 917504
        matmul_operations: 16777216
        peak_sbuf_bytes: 2560
        peak_psum_bytes: 2048
  trn1:
    emulator:
    - kernel: matmul
      lnc: 1
      counts:
        instructions:
          dma: 5
          tensor: 2
          vector: 1
        dma_transfers: 5
        dma_bytes: 917504
        matmul_operations: 16777216
        peak_sbuf_bytes: 2560
        peak_psum_bytes: 2048
  trn2:
    emulator:
    - kernel: matmul
      lnc: 1
      counts:
        instructions:
          dma: 5
          tensor: 2
          vector: 1
        dma_transfers: 5
        dma_bytes: 917504
        matmul_operations: 16777216
        peak_sbuf_bytes: 2560
        peak_psum_bytes: 2048
  trn3:
    emulator:
    - kernel: matmul
      lnc: 1
      counts:
        instructions:
          dma: 5
          tensor: 2
          vector: 1
        dma_transfers: 5
        dma_bytes: 917504
        matmul_operations: 16777216
        peak_sbuf_bytes: 2560
        peak_psum_bytes: 2048
