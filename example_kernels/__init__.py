"""Kernels worth reading, each with its tests."""
