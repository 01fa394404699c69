"""The pytest-nki command."""
