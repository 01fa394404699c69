"""Recognises the usual kernel bugs in a wrong output."""
