import numpy as np
import pytest

from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.deferred import defer_call
from pytest_nki.transport.packed import PackedCall
from tests.transport.support import run

SOURCE = """
import helpers
N, TABLE = 1, [1]
def helper(a=1, *, b=1): return a + 10 * b
def kernel(x, y, scale): return x.tolist(), x is y, scale, N, helpers.N, helper(), abs(-1)
def with_table(x, y, scale): return kernel(x, y, scale), TABLE[0]
"""


@pytest.mark.parametrize("name", ["kernel", "with_table"])
@pytest.mark.parametrize(
    "change",
    [
        "N = 2",
        "TABLE[0] = 2",
        "helpers.N = 2",
        "helper = helpers.other",
        "helper.__defaults__ = (2,)",
        "helper.__kwdefaults__['b'] = 2",
        "abs = float",
    ],
)
def test_each_launch_is_kept_as_it_was(project, name, change):
    main = project.load(SOURCE, helpers="N = 1\ndef other(): return 5")
    kernel, x = getattr(main, name), np.arange(2)
    calls, expected = [], []
    for y, scale in ((x + 1, 0.5), (x + 1, float("inf")), (x, None)):
        calls.append(defer_call(Kernel(kernel), (x, y), {"scale": scale}))
        expected.append(kernel(x, y, scale))
        exec(change, vars(main))
    assert [run(PackedCall(each.manifest(each.arrays), each.arrays)) for each in calls] == expected
