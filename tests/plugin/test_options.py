import xml.etree.ElementTree as ElementTree

import pytest

from pytest_nki.plugin.fixtures import Fixtures

LAUNCH = """
    def test_it(nki_run):
        nki_run(scale, TABLE)
"""


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("inf2", "('inf2', 2, 1, 192)"),
        ("trn1n.32xlarge", "('trn1', 2, 1, 192)"),
        ("TRN2", "('trn2', 3, 2, 224)"),
        ("trn2.48xlarge", "('trn2', 3, 2, 224)"),
        ("trn3", "('trn3', 4, 2, 256)"),
    ],
)
def test_device_names(project, text, facts):
    tests = f"""
        def test_it(nki_device):
            d = nki_device
            assert (d.name, d.generation, d.max_lnc, d.sbuf_bytes / 1024) == {facts}
            assert (d.backend, d.psum_bytes) == ("emulator", 16384)
    """
    project(tests, device=text).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--nki-device=trn9", "unknown device 'trn9'*inf2, trn1, trn2, trn3"),
        ("--nki-device=", "the value is empty"),
        ("--nki-backend=emulate", "*did you mean 'emulator'*auto, neuron, simulator, emulator"),
        ("--nki-require=auto", "unknown back end 'auto'*"),
        ("--nki-timeout=soon", "expected a positive number of seconds, not 'soon'"),
        ("--nki-profile=all", "*choose from system, device, session, full"),
        ("--nki-runtime-python=no/python", "*is not a program that can be run"),
        ("--nki-artifacts-dir=kernels.py/below", "*kernels.py*"),
    ],
)
def test_a_bad_option_gets_one_message(project, option, message):
    result = project(LAUNCH, option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: {option.partition('=')[0]}: {message}"])
    result.stderr.no_fnmatch_line("Traceback*")


def test_ini_keys_opt_in_and_the_command_line_beats_them(project, pytester):
    pytester.makeini("[pytest]\nnki_device = trn1\nnki_timeout = 9\nnki_allow = unwritten-output")
    tests = """
        def test_it(nki_run):
            nki_run(forgetful, TABLE)
    """
    result = project(tests, device=None)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["nki: trn1 on *"])
    project(tests, device="trn3").stdout.fnmatch_lines(["nki: trn3 on *"])


def test_a_bad_ini_value_names_its_key(project, pytester):
    pytester.makeini("[pytest]\nnki_keep_artifacts = perhaps")
    project(LAUNCH).stderr.fnmatch_lines(["ERROR: nki_keep_artifacts: *perhaps*"])


def test_the_matrix_repeats_only_tests_that_use_us(project):
    tests = """
        @pytest.mark.parametrize("factor", [2.0])
        def test_fixture(nki_run, nki_device, request, factor):
            assert request.node.name == f"test_fixture[2.0-{nki_device.name}]"

        @nki_devices("trn2", "trn3")
        def test_marker():
            scale[2](TABLE)

        @pytest.mark.parametrize("rows", [pytest.param(BAD, marks=nki_expect_oob)])
        def test_marked_parameter(rows):
            gather(TABLE, rows)

        @pytest.mark.parametrize("nki_device", ["trn3"], indirect=True)
        def test_own_choice(nki_device):
            assert nki_device.name == "trn3"

        def test_direct():
            scale(TABLE)
    """
    result = project(tests, device="all")
    result.assert_outcomes(passed=4 + 2 + 1 + 1, skipped=2, xfailed=4)
    result.stdout.fnmatch_lines(["*no nki fixture or marker ran only on inf2*"])


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_require_fails_a_run_that_ran_elsewhere(project, options):
    result = project(LAUNCH, "--nki-require=neuron", *options)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["--nki-require=neuron is not met: 1 launch ran on emulator"])


def test_require_needs_a_launch(project):
    assert project(LAUNCH, "--nki-require=emulator").ret == pytest.ExitCode.OK
    result = project("def test_it(nki_run): pass", "--nki-require=emulator")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*no kernel was run"])


def test_launches_at_import_time_count_under_xdist(project):
    tests = "scale(TABLE)\ndef test_it(): pass"
    assert project(tests, "--nki-require=emulator", "-n", "1").ret == pytest.ExitCode.OK


def test_junit_properties(project, pytester):
    project(LAUNCH.replace("scale, TABLE", "gather, TABLE, BAD"), "--junitxml=out.xml")
    found = ElementTree.parse(pytester.path / "out.xml").iter("property")
    assert {each.get("name"): each.get("value") for each in found} == {
        "nki_device": "trn2",
        "nki_backend": "emulator",
        "nki_launches": "1",
        "nki_code": "NRT_EXEC_OOB",
        "nki_artifacts": "nki-artifacts/run-1/test_it",
    }


def test_each_fixture_alone_makes_a_test_run_on_every_device(pytester):
    names = [name for name in vars(Fixtures) if name.startswith("nki_")]
    pytester.makepyfile("\n".join(f"def test_{name}({name}): pass" for name in names))
    items, _ = pytester.inline_genitems("--nki-device=trn1,trn2")
    assert "nki_trace" in names
    assert {item.name for item in items} == {
        f"test_{name}[{device}]" for name in names for device in ("trn1", "trn2")
    }
