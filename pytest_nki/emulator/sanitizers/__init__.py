"""The checks that need values or the order of accesses."""
