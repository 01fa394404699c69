"""A NeuronCore in NumPy."""

NKI_VERSION = "0.6.0"
