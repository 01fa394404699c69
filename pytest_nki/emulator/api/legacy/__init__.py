"""``neuronxcc.nki``, the API before NKI 0.1, as a layer over the same instructions."""
