"""A NeuronCore in NumPy."""
