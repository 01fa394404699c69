"""--nki-cost beside a compiler and a device. The stand-in compiler logs 21,500 ns for a core."""

import pytest

from pytest_nki.backends.neuron.compiler_estimate import compiler_estimate_us
from tests.neuron.test_through_pytest import project  # noqa: F401

TESTS = """
def test_run(nki_run):
    assert_close(nki_run(copy, X), X)

def test_benchmark(nki_benchmark, nki_device):
    assert (nki_benchmark(copy, X).estimate is None) == (nki_device.backend == "neuron")
"""


@pytest.mark.parametrize("on_hardware", [False, True])
def test_each_time_stands_under_its_own_name(pytester, project, sdk_options, on_hardware):  # noqa: F811
    backend = (
        ["--nki-backend=neuron"] if on_hardware else ["--nki-backend=emulator", "--nki-compile"]
    )
    options = [project(TESTS), *sdk_options, *backend, "--nki-device=trn2", "--nki-update"]
    result = pytester.runpytest_subprocess(*options, "--nki-cost")
    result.assert_outcomes(passed=2)
    # The second launch has a cached NEFF, and so has the first in the second case.
    times = ["  estimate: * us, bound by dma *", "  the compiler's estimate: 21.5 us"]
    result.stdout.fnmatch_lines(2 * [*times, *["  measured on the device: * us"] * on_hardware])
    assert ("measured on the device" in result.stdout.str()) == on_hardware
    [baseline] = pytester.path.glob("nki_baselines/*/*.yaml")
    assert ("total_us" in baseline.read_text()) != on_hardware


def test_the_slowest_core_decides_and_a_silent_log_gives_nothing(tmp_path):
    log = tmp_path / "sg00" / "log-neuron-cc.txt"
    log.parent.mkdir()
    log.write_bytes(b"Compiler status PASS \xff\n")
    assert compiler_estimate_us(tmp_path) is None
    log.write_text(
        "INFO [x]: Time-aware simulation time: 9100\r\nTime-aware simulation time: 850\n"
    )
    assert compiler_estimate_us(tmp_path) == 9.1
