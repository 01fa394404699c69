"""Files of cases beside one another: none is passed over in silence, or gets another's code."""

import pytest

CASES = """
kernel: {0}_kernel:kernel
cases:
  - id: one
    inputs: {{x: {{shape: [4, 4]}}}}
"""
KERNEL = "from kernels import scale\n{}\ndef kernel(x):\n    {}\n    return scale(x, FACTOR)\n"


@pytest.mark.parametrize(
    ("at_top", "inside"),
    [
        ("from helper import FACTOR", ""),
        ("import helper as h; FACTOR = h.FACTOR", ""),
        ("from {}_middle import FACTOR", ""),
        ("", "from helper import FACTOR"),
    ],
)
def test_two_folders_never_share_a_helper_of_one_name(project, at_top, inside):
    for factor, name in enumerate("ab"):
        folder = project.pytester.mkdir(name)
        (folder / "helper.py").write_text(f"FACTOR = {factor}.0")
        (folder / f"{name}_middle.py").write_text("from helper import *")
        (folder / f"{name}_kernel.py").write_text(KERNEL.format(at_top.format(name), inside))
        project.write_cases(CASES.format(name), f"{name}/test_{name}.nki.yaml")
    project.run("b").assert_outcomes(passed=1)
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*'helper' should be b/helper.py, but a/helper.py *"])


def test_a_file_that_is_not_collected_is_named(project):
    (project.path / "a_kernel.py").write_text("from kernels import scale as kernel")
    for name in ("test_a.nki.yaml", "scale.nki.yaml", "scale_test.nki.yml"):
        project.write_cases(CASES.format("a"), name)
    project.run().stdout.fnmatch_lines(
        ["scale.nki.yaml was not collected: name it test_scale*", "scale_test.nki.yml was not*"]
    )
    alone = project.run("scale.nki.yaml")
    alone.assert_outcomes(passed=1)
    alone.stdout.no_fnmatch_line("*not collected*")


def test_a_case_that_compares_only_its_inputs_warns(project):
    (project.path / "a_kernel.py").write_text("from kernels import anything as kernel")
    (project.path / "same.py").write_text("def reference(x): x * 2")
    project.write_cases(CASES.format("a") + "reference: same:reference")
    project.run().stdout.fnmatch_lines(["*weak-check: the kernel returned nothing and changed*"])
