"""Finding the function and the LNC in the SDK's jit object, whose attributes are not documented."""

import sys
from pathlib import Path
from types import ModuleType

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.core.kernel import Kernel, resolve_kernel
from pytest_nki.transport.packing import pack_call
from tests.standins import jit_shapes


def body(source):
    return source


@pytest.fixture
def sdk(monkeypatch):
    sdk = ModuleType("nki")
    monkeypatch.setitem(sys.modules, "nki", sdk)
    exec(Path(jit_shapes.__file__).read_text(), vars(sdk))
    return sdk


@pytest.mark.parametrize("shape", jit_shapes.SHAPES)
def test_the_function_and_the_lnc_are_found_wherever_they_are_kept(sdk, shape):
    sdk.jit = sdk.SHAPES[shape]
    helper = sdk.jit(body)
    assert resolve_kernel(helper) == Kernel(body)
    if shape != "plain":
        assert resolve_kernel(helper[1]) == Kernel(body)
        assert resolve_kernel(helper[2]) == Kernel(body, lnc=2)

    def caller(source):
        return helper(source)

    nodes = pack_call(Kernel(caller), (), {}).manifest["nodes"]
    assert [node["kind"] for node in nodes].count("jit") == 1


def test_what_is_in_doubt_is_refused(sdk):
    sdk.jit = sdk.plain
    for candidate in (sdk.other_decorator(body), sdk.Slotted({"a": body, "b": lambda: None})):
        with pytest.raises(NkiSetupError, match="cannot find the Python function"):
            resolve_kernel(candidate)
