"""Catalogues of Neuron errors, and readers for logs, core dumps and NEFFs."""
