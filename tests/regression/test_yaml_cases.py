import json

import numpy as np
import pytest

GATHER = """
    kernel: kernels:gather
    reference: kernels:gather_numpy
    cases:
      - id: in-range
        inputs:
          table: {shape: [128, 512], dtype: bfloat16, fill: normal}
          rows: {shape: [64, 1], dtype: int32, fill: 3}
        rtol: 1e-3
      - id: past-the-end
        inputs:
          table: {shape: [128, 512], dtype: float32}
          rows: {shape: [64, 1], dtype: int32, fill: 500}
        expect: NRT_EXEC_OOB
"""
SCALE = """
    kernel: kernels:scale
    reference: kernels:scale_numpy
    inputs: {x: {shape: [8, 16]}}
    cases:
"""


def test_each_case_is_an_item_on_each_device(project):
    project.write_cases(GATHER)
    project.run().assert_outcomes(passed=1, xfailed=1)
    project.run("test_it.nki.yaml::in-range").assert_outcomes(passed=1)
    result = project.run("-v", "-n1", "--nki-json=report.json", device="all")
    result.assert_outcomes(passed=4, xfailed=4)
    assert "PASSED test_it.nki.yaml::in-range[trn3]" in result.stdout.str()
    assert json.dumps("test_it.nki.yaml::in-range") in (project.path / "report.json").read_text()


def test_a_failure_has_its_file_and_line_and_none_of_our_frames(project):
    project.write_cases(
        SCALE
        + """\
      - id: right
      - id: wrong
        reference: numpy:negative
      - id: refused
        inputs: {x: {shape: [129, 4]}}
    """
    )
    result = project.run("--junitxml=junit.xml", "-o", "junit_family=xunit1")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*actual = expected [*] -2",
            "test_it.nki.yaml:6: in the case wrong",
            "*tile-shape*",
            "*--> kernels.py:*",
            "test_it.nki.yaml:8: in the case refused",
        ]
    )
    result.stdout.no_fnmatch_line("*pytest_nki/*")
    assert (
        'name="wrong" file="test_it.nki.yaml" line="5"' in (project.path / "junit.xml").read_text()
    )


def test_an_error_in_the_reference_shows_its_traceback(project):
    project.pytester.makepyfile(broken="def reference(x):\n    return x / undefined")
    project.write_cases(SCALE + "      - reference: broken:reference")
    project.run().stdout.fnmatch_lines(["broken.py:2: in reference", "E*NameError*"])


@pytest.mark.parametrize(
    ("expect", "outcome"),
    [
        ("1006", "xfailed"),
        ("oob", "xfailed"),
        ("NRT_EXEC_OOB\n        match: index 500", "xfailed"),
        ("NRT_EXEC_OOB\n        match: index 7", "failed"),
        ("tile-shape", "failed"),
        ("compile-error", "failed"),
    ],
)
def test_expectations_behave_as_the_markers_do(project, expect, outcome):
    project.write_cases(GATHER.replace("NRT_EXEC_OOB", expect))
    project.run().assert_outcomes(passed=1, **{outcome: 1})


def test_an_expected_error_that_does_not_come_fails(project):
    project.write_cases(GATHER.replace("fill: 500", "fill: 5"))
    project.run().assert_outcomes(passed=1, failed=1)


def test_devices_lnc_and_tolerances(project):
    project.write_cases(
        SCALE
        + """\
      - {id: newer, devices: [trn2, Trn3], lnc: 2, kernel: "cores:count", reference: "cores:two"}
      - {id: loose, reference: "cores:nearly", rtol: 2e-3}
      - {id: tight, reference: "cores:nearly", devices: inf2}
    """
    )
    project.pytester.makepyfile(
        cores="""
        from kernels import *
        def count(x): return scale(x, float(nl.num_programs(0)))
        def two(x): return x * 2
        def nearly(x): return x * 2.002
        """
    )
    project.run(device="inf2,trn3").assert_outcomes(passed=3, skipped=2, failed=1)


def test_a_kernel_that_writes_to_its_argument(project):
    project.write_cases("""
        kernel: kernels:copy_into
        inputs: {target: {shape: [4, 4]}, source: {shape: [4, 4]}}
        cases:
          - {id: right, reference: "kernels:copy_into_numpy"}
          - {id: wrong, reference: "kernels:anything"}
    """)
    result = project.run()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*output[[]'target']: 16 of 16*"])


def test_a_reference_may_use_other_names_or_fewer_inputs(project):
    project.pytester.makepyfile(other="def renamed(a, b): return a * b\ndef fewer(x): return x * 3")
    project.write_cases(
        SCALE
        + """\
      - {reference: "other:renamed", inputs: {factor: 3.0}}
      - {reference: other.fewer, inputs: {factor: 3.0, loads: 2}}
      - {reference: numpy.multiply, inputs: {factor: 3.0}}
    """
    )
    project.run().assert_outcomes(passed=3)


def test_a_case_gets_the_same_data_alone_and_on_any_device(project):
    project.write_cases(SCALE + "      - {id: a, golden: true}\n      - {id: b, golden: yes}")
    project.run().assert_outcomes(failed=2)
    project.update().assert_outcomes(passed=2)
    a, b = (np.load(path)["output"] for path in project.path.glob("nki_goldens/test_it.nki/*"))
    assert not (a == b).any()
    project.write_cases(SCALE + "      - {id: new}\n      - {id: b, golden: true}")
    project.run("test_it.nki.yaml::b", device="inf2,trn3").assert_outcomes(passed=2)
    project.run().stdout.fnmatch_lines(["1 unused golden*", "  nki_goldens/test_it.nki/a.npz"])
    project.write_cases(SCALE + "      - {id: b, golden: true, seed: 1}")
    project.run().assert_outcomes(failed=1)


def test_a_sweep_makes_an_item_for_each_combination(project):
    project.write_cases("""
        kernel: kernels:scale
        reference: kernels:scale_numpy
        cases:
          - id: swept
            sweep: {shape: [[8, 16], [1, 3]], dtype: [fp32, BF16], factor: [0.5]}
            inputs: {x: {fill: uniform}}
    """)
    result = project.run("-v", device="trn1,trn2")
    result.assert_outcomes(passed=8)
    assert "::swept[1x3-BF16-0.5-trn1] PASSED" in result.stdout.str()


def test_a_case_that_checks_nothing_is_pointed_out(project):
    project.write_cases(SCALE + "      - reference: null")
    project.run().stdout.fnmatch_lines(["*their outputs were not checked*", "*1 passed*"])


def test_a_mistake_stops_the_collection_without_a_traceback(project):
    project.write_cases(GATHER.replace("rtol", "rtoll"))
    result = project.run()
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(
        ["*unknown key 'rtoll' (did you mean 'rtol'?)", "  --> test_it.nki.yaml:8", "*8 |*rtoll*"]
    )
    result.stdout.no_fnmatch_line("*.py*")


def test_only_files_named_as_tests_are_collected_unless_asked_for(project):
    project.write_cases(GATHER, "other.nki.yaml")
    assert project.run().ret == pytest.ExitCode.NO_TESTS_COLLECTED
    project.run("other.nki.yaml").assert_outcomes(passed=1, xfailed=1)


@pytest.mark.parametrize("module", ["local", "space/local"])
def test_two_folders_cannot_mistake_each_other_s_kernels(project, module):
    for folder in ("a", "b"):
        path = project.path / folder / f"{module}.py"
        path.parent.mkdir(parents=True)
        path.write_text("from kernels import scale")
        cases = SCALE.replace("kernels:scale\n", f"{module.replace('/', '.')}:scale\n")
        project.write_cases(cases + "      - id: it", f"{folder}/test_it.nki.yaml")
    project.run("a").assert_outcomes(passed=1)
    project.run().stdout.fnmatch_lines([f"*be b/{module}.py, but a/{module}.py is already*"])
