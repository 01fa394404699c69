"""Functions of a finished log."""
