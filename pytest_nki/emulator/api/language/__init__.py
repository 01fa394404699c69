"""The functions of ``nki.language``: thin layers over the instructions."""
