"""``nki.collectives``: the instructions that join ranks."""
