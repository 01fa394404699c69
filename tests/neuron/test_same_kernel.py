"""The compiler gets the kernel that the user made, with all that was attached to it."""

import argparse
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from unittest import mock

import ml_dtypes
import neuronxcc.nki as legacy
import nki
import nki.isa as nisa
import nki.language as nl
import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.backends.workers.named_files import anchored
from pytest_nki.core.directives import decorate
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.transport.fingerprint import fingerprint
from tests.neuron.bench import X
from tests.neuron.kernels import copy, filled, in_hbm
from tests.neuron.legacy_kernels import double_by_rows
from tests.transport.support import pack, run


def test_a_schedule_and_the_options_of_jit_reach_the_compiler(cold):
    kernel = nki.jit(address_rotation=False, platform_target="trn3")(copy.func)
    result = cold.passes(kernel.with_schedule([("b", "a")])[2], X, mode="compile", lnc=2)
    (compiled,) = cold.host.events("compile")
    assert compiled["options"] == {"schedule": "[('b', 'a')]", "address_rotation": "False"}
    assert "asks for platform_target='trn3', and was compiled for trn2" in result.notices[0]


def test_legacy_decorators_and_flags_reach_the_compiler(cold):
    inner = legacy.compiler.force_auto_alloc(double_by_rows.func)
    kernel = legacy.baremetal(additional_compile_opt="-O3", save_neff_name="mine.neff")(inner)
    kernel = legacy.compiler.enable_stack_allocator(log_level=20)(kernel)
    cold.passes(kernel[2], X, mode="compile", cc_flags=("--opts=-a -b",))
    (compiled,) = cold.host.events("compile")
    assert compiled["flags"] == ["-O3", "--opts=-a -b"]
    assert compiled["options"] == {
        "force_auto_alloc": "{}",
        "enable_stack_allocator": "{'log_level': 20}",
    }


def test_each_of_them_is_in_the_key_also_on_a_kernel_that_another_calls():
    function = copy.func
    kernels = [
        nki.jit(function),
        nki.jit(function, barrier_check=False),
        nki.jit(function).with_schedule([("b", "a")]),
        nki.jit(function).with_schedule([("a", "b")]),
        legacy.jit(function),
        legacy.jit(additional_compile_opt="-O3")(function),
        legacy.compiler.skip_middle_end_transformations(legacy.jit(function)),
    ]
    kernels += [(lambda inner: lambda x: inner(x))(each) for each in kernels]
    assert len({fingerprint(pack(each, X), None) for each in kernels} - {None}) == len(kernels)


def test_what_was_attached_to_a_kernel_of_the_sdk_is_attached_again(monkeypatch):
    sdk = ModuleType("nki")
    monkeypatch.setitem(sys.modules, "nki", sdk)
    source = """
        import dataclasses, itertools
        @dataclasses.dataclass(frozen=True)
        class Kernel:
            func: object
            lnc: int = 2
            schedule: object = None
            barrier_check: bool = True
            serial: int = dataclasses.field(default_factory=itertools.count().__next__)
            def __call__(self): pass
            def __getitem__(self, lnc): return dataclasses.replace(self, lnc=lnc)
        jit = Kernel
    """
    exec(textwrap.dedent(source), vars(sdk))
    assert resolve_kernel(sdk.jit(in_hbm)) == resolve_kernel(in_hbm)
    kernel = resolve_kernel(sdk.jit(in_hbm, schedule=[("b", "a")], barrier_check=False)[1])
    again = decorate(kernel.function, kernel.directives, sdk.jit)
    assert (kernel.lnc, again.schedule, again.barrier_check) == (1, [("b", "a")], False)


def by_pmax(x):
    return in_hbm(filled((nl.tile_size.pmax, 1), np.sqrt(2), nl.float32))


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [
        (nisa, "memset", lambda **named: None),
        (nisa, "memset", mock.Mock()),
        (nisa, "dma_copy", nisa.tensor_copy),
        (nl, "float32", nl.bfloat16),
        (nl.tile_size, "pmax", 64),
        (np, "sqrt", lambda value: value),
    ],
)
def test_a_patch_that_cannot_travel_is_reported(holder, name, value):
    with (
        mock.patch.object(holder, name, value),
        pytest.raises(NkiSetupError, match=rf"\.{name}` cannot travel: it has been patched"),
    ):
        pack(by_pmax, X)
    assert not pack(by_pmax, X).doubts


@pytest.mark.parametrize(
    "value",
    [
        np.finfo(np.float16),
        np.iinfo(np.int8),
        ml_dtypes.finfo(ml_dtypes.bfloat16),
        argparse.Namespace(max=3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_limits_and_parsed_arguments_travel_and_can_be_cached(value):
    packed = pack(lambda limits: limits.max, value)
    assert (run(packed), packed.doubts) == (value.max, [])


def test_a_torch_size_travels():
    torch = pytest.importorskip("torch")
    assert run(pack(lambda size: size[::-1], torch.Size([2, 3]))) == (3, 2)


class Config:
    value = 2.0


def configured(x, config):
    return in_hbm(filled(x.shape, config.value, x.dtype))


def test_a_compiled_kernel_is_compiled_again_only_if_the_call_has_changed(cold):
    cold.configure(no_cache=True)
    config = Config()
    compiled = cold.passes(configured, X, config, mode="compile").compiled
    assert cold.passes(configured, X + 1, config, compiled=compiled).outputs.max() == 2
    assert len(cold.host.compiled()) == 1
    config.value = 3.0
    assert cold.passes(configured, X, config, compiled=compiled).outputs.max() == 3


def test_a_file_named_in_the_flags_is_found_and_is_in_the_key(cold, monkeypatch):
    monkeypatch.chdir(cold.root)
    cached = []
    for text in ("one", "one", "two"):
        Path("tuning.json").write_text(text)
        flags = ("--config=tuning.json",)
        cached.append(cold.passes(copy, X, mode="compile", cc_flags=flags).neff_cached)
    assert cached == [False, True, False]


def test_only_paths_are_anchored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("trn2", "0", "a b.json", "args"):
        Path(name).touch()
    Path("transformer").mkdir()
    assert anchored(
        {
            "NEURON_RT_INSPECT_OUTPUT_DIR": "out",
            "MY_TABLE": "a b.json",
            "NEURON_PLATFORM_TARGET_OVERRIDE": "trn2",
            "NEURON_RT_LOG_LOCATION_NRT": "console",
            "NEURON_CC_FLAGS": "--model-type transformer -O 0 --x 'a b.json' @args --log=./cc.log",
        }
    ) == {
        "NEURON_RT_INSPECT_OUTPUT_DIR": f"{tmp_path}/out",
        "MY_TABLE": f"{tmp_path}/a b.json",
        "NEURON_PLATFORM_TARGET_OVERRIDE": "trn2",
        "NEURON_RT_LOG_LOCATION_NRT": "console",
        "NEURON_CC_FLAGS": f"--model-type transformer -O 0 --x '{tmp_path}/a b.json' "
        f"@{tmp_path}/args --log={tmp_path}/./cc.log",
    }


def test_the_environment_sets_the_default_lnc(pytester, monkeypatch):
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    pytester.makepyfile("""
        import nki, nki.language as nl, pytest
        from pytest_nki import NkiSetupError, nki_options

        cores = nki.jit(lambda: nl.num_programs())

        def test_default(nki_run, nki_device):
            assert (nki_run(cores), cores(), cores[1]()) == (nki_device.max_lnc,) * 2 + (1,)

        @nki_options(lnc=1)
        def test_marker(nki_run):
            assert nki_run(cores) == 1

        @nki_options(env={"NEURON_LOGICAL_NC_CONFIG": "1"})
        def test_env(nki_run):
            assert nki_run(cores) == 1

        def test_changed_later(nki_run, monkeypatch):
            monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "two")
            with pytest.raises(NkiSetupError, match="must be 1 or 2"):
                nki_run(cores)
    """)
    pytester.runpytest("--nki-device=trn1,trn2").assert_outcomes(passed=8)
