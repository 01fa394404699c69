"""Comparison, goldens and baselines."""
