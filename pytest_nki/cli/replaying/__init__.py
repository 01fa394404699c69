"""The parts of ``pytest-nki replay``."""
