import io
import pdb

import numpy as np

from tests.emulator.support import nisa, nl, run, store


def test_a_tile_shows_its_values_and_converts_to_an_array():
    commands = ["p tile", "p np.asarray(tile[:, :2]).sum()", "p np.array(tile)[0]", "continue"]
    output = io.StringIO()
    debugger = pdb.Pdb(
        stdin=io.StringIO("\n".join(commands)), stdout=output, readrc=False, nosigint=True
    )

    def kernel():
        tile = nl.ndarray((2, 3), nl.float32)
        nisa.memset(tile[:, :2], 1.5)
        debugger.set_trace()
        return store(tile[:, :2])

    assert np.array_equal(run(kernel), np.full((2, 2), 1.5))
    text = output.getvalue()
    assert "<tile float32[2, 3] in sbuf>\n[[1.5 1.5 nan]\n [1.5 1.5 nan]]\n(2 of 6 elements" in text
    assert "6.0" in text
    assert "[1.5, 1.5, nan]" in text
