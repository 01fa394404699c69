import json

import numpy as np

TEST = """
def test_it(nki_run, nki_golden):
    output = nki_run(scale, X)
    output[6:] += knob("SHIFT", 0)
    nki_golden((output, X.astype(os.environ.get("TYPE", "f4"))))
"""


def test_every_report_says_how_much_changed_and_where(project, monkeypatch):
    project.write(TEST)
    project.update().stdout.no_fnmatch_line("*differ*")
    summary = project.path / "summary.md"
    variables = {"SHIFT": "1", "TYPE": "f2", "GITHUB_ACTIONS": "true"}
    for name, value in (variables | {"GITHUB_STEP_SUMMARY": str(summary)}).items():
        monkeypatch.setenv(name, value)
    result = project.update("--nki-json=run.json", "--nki-html=run.html")
    result.assert_outcomes(passed=1)

    before = 2 * np.random.default_rng(0).standard_normal((8, 16))
    relative_l2 = 32**0.5 / np.linalg.norm(before)
    pages = [(project.path / name).read_text() for name in ("run.html", "summary.md")]
    for text in (result.stdout.str(), *pages):
        assert "output[0]: 32 of 128 elements differ (25%)" in text
        assert f"within [6:8, 0:16], by up to 1, relative L2 change {relative_l2:.3g}" in text
        assert "output[1]: the dtype is float16" in text
    assert "the more are changed" in pages[0]
    (test,) = json.loads((project.path / "run.json").read_text())["runs"][0]["tests"]
    (change,) = test["golden_changes"]
    assert change["golden"] == "nki_goldens/test_it/test_it.npz"
    assert [(each["share"], each["bounds"]) for each in change["mismatches"]] == [
        (0.25, [[6, 8], [0, 16]])
    ]
