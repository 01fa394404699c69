"""The provided modules, ``jit``, dtypes and ``NKIObject``."""

import copy
import dataclasses
import importlib
import inspect
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launcher import launching_with
from tests.emulator.support import failure, line_of, nisa, nki, nl, run


def provided(name):
    with provided_modules(even_over_sdk=True):
        return importlib.import_module(name)


@nki.jit(mode="trace", debug_kernel=True)
def add(first, second=1):
    """Adds."""
    return first + second


def test_a_direct_call_goes_to_the_current_launcher():
    launcher = SimpleNamespace(call=lambda kernel, *rest, on_cpu: (kernel.lnc, *rest, on_cpu))
    with launching_with(launcher):
        assert add(1, second=2) == (None, (1,), {"second": 2}, False)
        assert add[2].with_schedule([("a", "b")])(1) == (2, (1,), {}, False)
        assert nki.simulate(add[2])(1) == (2, (1,), {}, True)
        assert nki.simulate(lambda: None)() == (None, (), {}, True)


def test_a_kernel_called_by_a_kernel_runs_inline():
    assert run(lambda: add(2, 3)) == 5


def test_a_kernel_looks_like_its_function():
    assert (add.__name__, add.__doc__, add.__module__) == ("add", "Adds.", __name__)
    assert list(inspect.signature(add).parameters) == ["first", "second"]
    assert resolve_kernel(nki.jit(add[2])).lnc == 2


@pytest.mark.parametrize("lnc", [0, 8, (2, 2), "2", True])
def test_the_brackets_take_one_or_two(lnc):
    with pytest.raises(NkiSetupError, match="1 or 2"):
        add[lnc]


def test_a_missing_name_is_the_kernels_error_but_can_be_probed():
    assert not hasattr(nisa, "tensor_cpy")
    diagnostic = failure(lambda: nisa.tensor_cpy)
    assert (diagnostic.code, diagnostic.phase) == ("kernel-exception", "compile")
    assert "nki.isa.tensor_cpy (did you mean 'tensor_copy'?)" in diagnostic.message
    assert "tensor_cpy" in line_of(diagnostic)
    assert run(lambda: getattr(nisa, "tensor_cpy", "absent")) == "absent"


def test_undocumented_paths():
    assert provided("nki.isa.constants").oob_mode is nisa.oob_mode
    assert provided("nki.language.tensor").NkiTensor is nl.NkiTensor
    assert provided("nki.typing").tensor[128, 512].__args__ == (128, 512)
    assert provided("nki.dtype").float8_e4m3 is nl.float8_e4m3
    assert nl.bool is nl.bool_
    with pytest.raises(ModuleNotFoundError):
        provided("nki.framework")


def test_an_instruction_outside_a_kernel_says_so():
    with pytest.raises(NkiSetupError, match="only inside a running kernel"):
        nl.ndarray((1, 1), nl.int8)


@pytest.mark.parametrize(
    ("device", "version", "usable"), [("inf2", 2, 176), ("trn2", 3, 207), ("trn3", 4, 239)]
)
def test_the_target_follows_the_device(device, version, usable):
    found = run(lambda: (nisa.get_nc_version(), nl.tile_size.sbuf_fmax_bytes), device=device)
    assert (found[0], found[1] // 1024) == (nisa.nc_version(version), usable)


def test_dtypes_mix_with_numpy():
    assert str(nl.int8) == f"{nl.int8}" == "int8"
    assert nl.float32 == np.float32
    assert np.dtype(np.float32) == nl.float32 != nl.tfloat32
    assert np.zeros(2, nl.bfloat16).dtype.name == "bfloat16"
    assert {"uint8": 1}[str(nl.uint8)] == 1
    assert pickle.loads(pickle.dumps(nl.bfloat16)) is copy.deepcopy(nl.bfloat16) is nl.bfloat16


def test_a_float32_kernel_does_not_load_ml_dtypes():
    script = (
        "import sys, numpy as np\n"
        "from tests.emulator.support import *\n"
        "run(lambda a: a.dtype != nl.bfloat16 and store(load(a, nl.psum)), np.ones((2, 2), 'f'))\n"
        "sys.exit('ml_dtypes' in sys.modules)"
    )
    root = Path(__file__).parents[3]
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == 0


@pytest.mark.parametrize(
    "decorate", [lambda cls: cls, dataclasses.dataclass, dataclasses.dataclass(frozen=True)]
)
def test_objects_get_the_compilers_initializer(decorate):
    @decorate
    class Config(nl.NKIObject):
        rows: int
        flag: bool = False
        unannotated = 3

        def __post_init__(self):
            object.__setattr__(self, "ready", True)

    @decorate
    class Wider(Config):
        columns: int = 8

    assert vars(Config()) == {"rows": None, "flag": False, "unannotated": 3, "ready": True}
    assert Config(1, unannotated=5).unannotated == 5
    assert Config(1) == Config(rows=1) != Config(2)
    assert (Wider(1).columns, Wider(1, columns=2).columns) == (8, 2)
    with pytest.raises(TypeError, match="no field 'colums'"):
        Config(colums=1)
    with pytest.raises(TypeError, match="two values"):
        Config(1, rows=1)


def test_an_authors_initializer_and_default_factories_are_kept():
    class Own(nl.NKIObject):
        size: int = 1

        def __init__(self, half):
            super().__init__()
            self.size = half * 2

    @dataclasses.dataclass
    class Listing(nl.NKIObject):
        items: list = dataclasses.field(default_factory=list)

    assert Own(4).size == 8
    assert Listing().items == []
    assert Listing().items is not Listing().items
