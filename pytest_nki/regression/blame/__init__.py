"""Leads from a mismatch to the lines of the kernel, by tracing its launch."""
