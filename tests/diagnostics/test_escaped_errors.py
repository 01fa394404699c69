import subprocess
import sys

import pytest

from pytest_nki.core.errors import setup_error
from pytest_nki.plugin.escaped_errors import decode_escaped
from tests.diagnostics.logs import ABORT, BUSY, CASES, EFA, OOB

OOB_TEXT = "NRT Error NRT_EXEC_OOB(1006): Failed to execute model"


class NrtError(RuntimeError):
    pass


def caught(action, *arguments):
    try:
        action(*arguments)
    except BaseException as error:
        return error
    raise AssertionError("nothing was raised")


def throw(error):
    raise error


def in_package(name, source):
    """A function whose frames belong to one of the SDK's packages."""
    return eval(compile(source, f"<{name}>", "eval"), {"__name__": name})


sdk_call = in_package("nki.framework", "lambda kernel: kernel()")
sdk_raise = in_package("nki.isa", "lambda error: (_ for _ in ()).throw(error)")
runtime_raise = in_package("nrtpy.model", "lambda error: (_ for _ in ()).throw(error)")


def test_a_runtime_error_gets_its_core_from_the_output_and_the_callers_line():
    def launch():
        runtime_raise(NrtError(OOB_TEXT))

    found = decode_escaped(caught(launch), EFA + OOB)
    assert (found.code, found.number, found.phase) == ("NRT_EXEC_OOB", 1006, "runtime")
    assert "core nd3:nc5" in str(found)
    assert found.location.text.strip() == "runtime_raise(NrtError(OOB_TEXT))"


def test_the_output_names_the_cause_behind_a_vague_error():
    error = RuntimeError("The PyTorch Neuron Runtime could not be initialized.")
    assert "another process holds" in decode_escaped(error, BUSY).message
    error = RuntimeError("Bad StatusOr access: INTERNAL: ")
    assert decode_escaped(error, CASES["psum"].text).code == "NCC_INLA001"
    assert decode_escaped(error, EFA) is None


def test_the_output_reveals_a_hardware_fault_under_a_timeout():
    found = decode_escaped(NrtError("NRT Error NRT_TIMEOUT(5): Failed to execute model"), ABORT)
    assert (found.code, found.message) == ("NRT_TIMEOUT", "a DMA engine aborted")


def test_a_failed_compiler_process_is_read_with_its_own_output():
    error = subprocess.CalledProcessError(70, ["neuronx-cc"], stderr=b"[NCC_EARG001] bad lnc")
    assert decode_escaped(error, "").code == "NCC_EARG001"


@pytest.mark.parametrize(
    "error",
    [
        AssertionError(f"expected {OOB_TEXT}"),
        AssertionError(OOB_TEXT),
        KeyError("NRT_EXEC_OOB"),
        ValueError(f"cannot parse {OOB_TEXT!r}"),
        RuntimeError("unknown status NRT_TIMEOUT"),
        RuntimeError("wanted NRT_EXEC_OOB(1006), but the kernel ran"),
        RuntimeError("shapes differ"),
        OSError("No space left on device"),
        ImportError("No module named 'nkitools'"),
        KeyboardInterrupt(),
        pytest.fail.Exception(OOB_TEXT),
    ],
    ids=lambda error: type(error).__name__,
)
@pytest.mark.parametrize("output", ["", EFA, CASES["oob"].text], ids=["silent", "noise", "fault"])
def test_an_unrelated_failure_is_left_alone(error, output):
    assert decode_escaped(caught(throw, error), output) is None


def test_the_users_own_failure_below_an_sdk_launcher_is_left_alone():
    spawn = in_package("torch_xla.distributed", "lambda worker: worker()")
    for error in (AssertionError(OOB_TEXT), RuntimeError("shapes differ")):
        assert decode_escaped(caught(spawn, lambda error=error: throw(error)), OOB) is None


def test_chains_are_followed_to_their_start():
    outer, middle = ValueError("step failed"), AssertionError("no result")
    outer.__context__, middle.__cause__ = middle, NrtError(OOB_TEXT)
    middle.__cause__.__context__ = outer
    assert decode_escaped(outer, "").number == 1006
    outer.__suppress_context__ = True
    assert decode_escaped(outer, "") is None


def test_a_failed_check_on_an_expected_error_stays_a_failed_check():
    def check():
        with pytest.raises(NrtError, match="TIMEOUT"):
            raise NrtError(OOB_TEXT)

    assert decode_escaped(caught(check), OOB) is None


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups and notes")
def test_groups_and_notes_are_read():
    error = RuntimeError("lowering failed")
    error.add_note("error: 'nisa.memset' op operand must be on chip")
    group = ExceptionGroup("ranks", [KeyError("x"), error])  # noqa: F821
    assert decode_escaped(group, "").message == "'nisa.memset' op operand must be on chip"


def test_our_own_error_keeps_its_report_when_wrapped():
    outer = RuntimeError("fallback failed")
    outer.__cause__ = setup_error("not-emulated", "no such API")
    assert decode_escaped(outer, OOB) is outer.__cause__.diagnostics[0]


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (AssertionError("memset partition dimension 200 exceeds maximum 128"), None),
        (AssertionError("[INTERNAL_ERROR] [NCC_INKI016] Kernel validation: H=3"), "NCC_INKI016"),
        (ZeroDivisionError("division by zero"), "kernel-exception"),
    ],
)
def test_an_error_while_tracing_points_into_the_kernel(error, code):
    def kernel():
        sdk_raise(error)

    found = decode_escaped(caught(sdk_call, kernel), "")
    assert (found.phase, found.code) == ("compile", code)
    assert (found.location.function, found.location.text.strip()) == ("kernel", "sdk_raise(error)")
    assert str(error) in str(found)


def test_an_exception_that_cannot_be_printed_does_no_harm():
    class Unprintable(RuntimeError):
        def __str__(self):
            raise TypeError

    assert decode_escaped(Unprintable(), "") is None


def test_an_escaped_error_is_reported_and_meets_the_markers(pytester):
    pytester.makepyfile(
        f"""
        import os
        from pytest_nki import nki_expect_nan, nki_expect_oob

        def launch():
            os.write(2, {OOB.encode()!r})
            raise RuntimeError({OOB_TEXT!r})

        def test_unmarked():
            launch()

        @nki_expect_oob
        def test_expected():
            launch()

        @nki_expect_nan
        def test_another_expected():
            launch()

        @nki_expect_oob
        def test_only_mentioned():
            assert "fine" == {OOB_TEXT!r}
        """
    )
    result = pytester.runpytest()
    result.assert_outcomes(failed=3, xfailed=1)
    result.stdout.fnmatch_lines(
        ["NRT_EXEC_OOB (1006): an indirect DMA*", "*--> *.py:6 in launch", "*core nd3:nc5*"]
    )
