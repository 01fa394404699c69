"""The back end that compiles with the Neuron SDK and runs on a NeuronCore."""
