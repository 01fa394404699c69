# Written by pytest --nki-update. `counts` are exact; an `estimate` is a model's, not measured.
version: 2
test: test_pairs
devices:
  trn2:
    emulator:
    - kernel: add_pairs_by_strided_dma
      lnc: 1
      counts:
        instructions:
          dma: 3
          vector: 1
        dma_transfers: 3
        dma_bytes: 1572864
        matmul_operations: 0
        peak_sbuf_bytes: 12288
        peak_psum_bytes: 0
      estimate:
        model: 1
        total_us: 19.352
        busy_us:
        - vector: 2.133
          dma: 4.514
        lines_us:
          vector: [2.133]
          dma: [1.505, 1.505, 1.505]
