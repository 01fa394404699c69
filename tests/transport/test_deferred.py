import numpy as np
import pytest

from pytest_nki.core.kernel import Kernel
from pytest_nki.transport import deferred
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


OBJECTS = """
import argparse, dataclasses, functools, nki, numpy as np
import nki.language as nl
WEIGHTS, OPTIONS = np.ones(2), argparse.Namespace(gain=1)
class Base:
    bias = 1
    def shifted(self): return self.bias + WEIGHTS.sum()
@dataclasses.dataclass
class Config(Base):
    sizes: dict
    table: object
@dataclasses.dataclass(slots=True)
class Slotted:
    n: int
@nki.jit
def inner(): return OPTIONS.gain
def make():
    depth = 1
    def deepen():
        nonlocal depth
        depth += 1
    def kernel(x, config, slotted):
        import helpers
        return (x.sum(), x is config.table, config.shifted(), dict(config.sizes), slotted.n,
                depth, inner.func(), helpers.N, nl.float32.name)
    return kernel, deepen
kernel, deepen = make()
x = np.ones(2)
config, slotted = Config({"k": 1}, x), Slotted(1)
"""


@pytest.mark.parametrize(
    "change",
    [
        "x += 1",
        "WEIGHTS += 1",
        "config.table = None",
        "config.sizes['new'] = 2",
        "config.bias = 2",
        "Base.bias = 2",
        "Config.shifted = lambda self: 0",
        "slotted.n = 2",
        "deepen()",
        "OPTIONS.gain = 2",
        "import helpers; helpers.N = 2",
    ],
)
def test_objects_are_kept_as_they_were_and_left_as_they_are(project, change):
    main = project.load(OBJECTS, helpers="N = 1")
    args = (main.x, main.config, main.slotted)
    before = main.kernel(*args)
    call = defer_call(Kernel(main.kernel), args, {})
    copies = {name: array.copy() for name, array in call.arrays.items()}
    exec(change, vars(main))
    after = main.kernel(*args)
    manifest = call.manifest(copies)
    assert main.kernel(*args) == after != before
    assert run(PackedCall(manifest, copies)) == before


def test_nothing_is_packed_until_the_manifest_is_wanted(project, monkeypatch):
    main = project.load(OBJECTS, helpers="N = 1")
    monkeypatch.setattr(deferred, "pack_call", lambda *call: pytest.fail("it was packed"))
    call = defer_call(Kernel(main.kernel), (main.x, main.config, main.slotted), {})
    assert list(call.arrays) == ["x", "main.WEIGHTS"]
