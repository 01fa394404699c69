"""AWS's own tests of the legacy instructions, ``nki/test`` in aws-neuron-sdk, run unmodified."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

# Each test that fails, with a part of its failure. docs/reference/aws-kernels.md says why.
FAILURES = {
    "test_activation": "False is not true",
    "test_indirect_load_oob_err_negative": "NRT_EXEC_OOB",
    "test_indirect_store_oob_err_negative": "NRT_EXEC_OOB",
    "test_nc_match_replace_indices8_mask": "not-emulated",
    "test_nl_broadcast": "fixture 'in_tensor' not found",
}


def test_all_pass_but_the_known_five(sdk, tmp_path):
    shutil.copytree(sdk / "test", tmp_path / "test")
    command = [sys.executable, "-m", "pytest", "--nki-device=trn2", "--junitxml=results.xml"]
    subprocess.run([*command, "test"], cwd=tmp_path, capture_output=True, check=False)

    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    failed = {
        case.get("name"): problem.text
        for case in cases
        for problem in case
        if problem.tag in ("failure", "error")
    }
    assert len(cases) == 86
    assert not [case.get("name") for case in cases if case.find("skipped") is not None]
    assert sorted(failed) == sorted(FAILURES)
    for name, cause in FAILURES.items():
        assert cause in failed[name]
