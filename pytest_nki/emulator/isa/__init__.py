"""The instructions of ``nki.isa``, one family to a file."""
