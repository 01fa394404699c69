"""Traces a launch: where each value came from, and what rounding did to it."""
