"""The stages that lead from a log's bytes to its root cause."""
