"""``neuronxcc.nki.compiler``."""
