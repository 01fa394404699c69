"""The functions of ``neuronxcc.nki.language``."""
