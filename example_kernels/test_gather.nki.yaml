# Each case is a test of its own: pytest example_kernels/test_gather.nki.yaml::in-range
version: 1
kernel: example_kernels.gather:gather_rows
reference: example_kernels.references:gather_rows
rtol: 0 # a lookup copies, so nothing may be rounded

cases:
  - id: in-range
    sweep:
      width: [1, 512]
      dtype: [float32, bf16]
    inputs:
      table: {shape: [300, $width]}
      rows: {shape: [64, 1], dtype: int32, fill: 0..299}

  - id: every-row-once
    inputs:
      table: {shape: [128, 16], dtype: int32, fill: arange}
      rows: {shape: [128, 1], dtype: int32, fill: permutation}

  - id: past-the-end
    inputs:
      table: {shape: [128, 512]}
      rows: {shape: [64, 1], dtype: int32, fill: 500}
    expect: NRT_EXEC_OOB
