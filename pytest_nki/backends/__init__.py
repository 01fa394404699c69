"""Turns a launch into outputs or diagnostics."""
