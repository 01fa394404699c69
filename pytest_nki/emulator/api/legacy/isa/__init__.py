"""The instructions of ``neuronxcc.nki.isa``, which return their results."""
