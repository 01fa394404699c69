"""``--nki-mutate``: after a green run, runs the tests again on broken kernels."""
