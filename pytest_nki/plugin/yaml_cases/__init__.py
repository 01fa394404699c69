"""Tests that are written as ``test_*.nki.yaml`` files."""
