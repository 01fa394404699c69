import numpy as np
import pytest

from tests.neuron.bench import X
from tests.neuron.kernels import copy, overwrite

PREFIX = "NEURON_RT_INSPECT_"


@pytest.mark.parametrize(("mode", "device_profile"), [("system", "0"), ("session", "session")])
def test_each_launch_gets_its_own_profile(bench, mode, device_profile):
    bench.configure(profile=mode)
    for _ in range(2):
        (notice,) = bench.passes(copy, X).notices
        assert notice == f"profile of copy: neuron-explorer view -d {bench.folder}/profile"
        assert len(list(bench.folder.glob("profile/*/ntrace.pb"))) == 1
        assert (bench.folder / "kernel.neff").exists()
    assert bench.host.events("init")[0]["variables"][PREFIX + "DEVICE_PROFILE"] == device_profile


def test_a_full_profile_has_debug_information_and_is_kept_apart_from_timing(cold):
    cold.configure(profile="full")
    target = np.zeros_like(X)
    warmup = {PREFIX + "DEVICE_PROFILE_NUM_WARMUP": "2"}
    result = cold.passes(overwrite, target, X, mode="benchmark", env=warmup)
    assert not result.outputs[1].any()  # the warm-up did not feed on its own output
    (trace,) = cold.folder.glob("profile/*/*.ntff")
    command = f"neuron-explorer view -n {cold.folder}/kernel.neff -s {trace} --nki-source-root"
    assert command in result.notices[0]
    compiler = cold.host.events("compile")[0]["variables"]
    profiled, timed = (started["variables"] for started in cold.host.events("init"))
    assert compiler["NKI_DEBUG_INFO"] == "True"
    assert profiled["NEURON_RT_ENABLE_DGE_NOTIFICATIONS"] == profiled[PREFIX + "ENABLE"] == "1"
    assert not [name for name in (*compiler, *timed) if name.startswith(PREFIX)]


def test_variables_that_would_spoil_the_profile_are_refused(bench):
    bench.configure(profile="session")
    for name, value in [
        ("ENABLE", "0"),
        ("DEVICE_PROFILE", "model"),
        ("DEVICE_PROFILE_NUM_WARMUP", "5"),
        ("EVENT_FILTER_NC", "3"),
    ]:
        error = bench.fails(copy, X, env={PREFIX + name: value})
        assert f"--nki-profile=session conflicts with {PREFIX}{name}={value}" in error.message
    assert not bench.host.events("init")
