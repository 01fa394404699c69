import gzip
import json
from pathlib import Path

import pytest

from pytest_nki.cli.main import main
from pytest_nki.reporting.json_report import LARGEST_REPORT, read_runs, render_json
from tests.reporting.builders import Page, fault, launch, marked_up_run, result, run_of

VERSION_1 = Path(__file__).with_name("report_v1.json").read_text("utf-8")


@pytest.fixture
def matrix(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        status = main(["matrix", *arguments])
        return status, "".join(capsys.readouterr())

    return command


def save(name, *tests, **fields):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(render_json([run_of(*tests, **fields)]))


def test_jobs_merge_into_a_table_a_page_and_a_report(matrix):
    save("jobs/emulator.json", result("t"), result("u"))
    save("jobs/device.json", result("t", "failed", backend="neuron", reason="boom"))
    status, output = matrix("jobs", "--html=out/m.html", "--json=out/m.json")
    assert status == 1
    assert output.splitlines()[:4] == [
        "trn2      trn2",
        "emulated  hardware  test",
        "passed    failed    t",
        "passed    -         u",
    ]
    assert "failed on trn2 hardware: t - boom" in output
    assert output.endswith("FAILED: 1 of 2 kernel tests failed\n")
    assert "boom" in Page(Path("out/m.html").read_text("utf-8")).text
    assert matrix("out/m.json") == matrix("out/m.json", "jobs/emulator.json") == (1, output)


def test_success_on_the_emulator_does_not_claim_hardware(matrix):
    save("a.json", result("t"), result("u", "xfailed"), result("v", "skipped"))
    status, output = matrix("a.json")
    assert status == 0
    assert output.endswith("OK: 3 kernel tests, none failed; nothing ran on hardware\n")


def test_a_missing_device_job_can_fail_the_merge(matrix):
    save("a.json", result(device="trn1"), result(backend="neuron"))
    assert matrix("a.json", "--require-hardware=trn2")[0] == 0
    status, output = matrix("a.json", "--require-hardware=trn1,trn2")
    assert status == 1
    assert "no report has a kernel that ran on trn1 hardware" in output
    assert matrix("a.json", "--require-hardware=trn9")[0] == 2


def test_an_unfinished_or_empty_run_is_no_success(matrix):
    save("good.json", result())
    save("killed.json", exit_status=None)
    save("empty.json")
    assert matrix("good.json", "killed.json")[0] == matrix("empty.json")[0] == 1


def without_new_keys(written, stored):
    if isinstance(stored, dict):
        return {key: without_new_keys(written[key], stored[key]) for key in stored}
    if isinstance(stored, list):
        return [without_new_keys(*pair) for pair in zip(written, stored, strict=True)]
    return written


def test_version_1_opens_whole_and_is_what_we_write(tmp_path):
    path = tmp_path / "report.json"
    path.write_text(VERSION_1, "utf-8")
    stored = json.loads(VERSION_1)
    assert without_new_keys(json.loads(render_json(read_runs(path))), stored) == stored


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_report_saved_on_windows_reads_the_same(matrix, encoding):
    Path("clean.json").write_bytes(VERSION_1.encode())
    Path("saved.json").write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    status, output = matrix("saved.json")
    assert (status, output) == matrix("clean.json")
    assert "test_größe" in output


BAD_FILES = {
    "is empty": b" \n",
    "cut short": VERSION_1[:400].encode(),
    "is not JSON": b"<testsuites/>",
    "not a pytest-nki report": b'{"tests": []}',
    "is an archive": gzip.compress(VERSION_1.encode()),
    "is not text": VERSION_1.encode("latin-1"),
    "maximum recursion": b"[" * 200_000,
    "format version 2": VERSION_1.replace('"version": 1', '"version": 2').encode(),
    "its version is '1'": VERSION_1.replace('"version": 1', '"version": "1"').encode(),
    "has no outcome": VERSION_1.replace('"outcome": "failed",', "").encode(),
    "outcome cannot be 'fine'": VERSION_1.replace('"failed"', '"fine"').encode(),
    "exit_status": VERSION_1.replace('"exit_status": 1,', "").encode(),
    "lists no runs": b'{"format": "pytest-nki-report", "version": 1}',
}


@pytest.mark.parametrize("problem", BAD_FILES)
def test_a_bad_file_is_named_and_nothing_is_written(matrix, problem):
    save("good.json", result())
    Path("bad.json").write_bytes(BAD_FILES[problem])
    status, output = matrix("good.json", "bad.json", "--html=m.html")
    assert status == 2
    assert "bad.json" in output
    assert problem in output
    assert not Path("m.html").exists()


def test_missing_and_oversized_input_is_refused(matrix):
    Path("nothing").mkdir()
    with Path("huge.json").open("wb") as sparse:
        sparse.truncate(LARGEST_REPORT + 1)
    assert "gone.json cannot be read: No such file" in matrix("gone.json")[1]
    assert "holds no .json file" in matrix("nothing")[1]
    assert "the limit is 1 GiB" in matrix("huge.json")[1]


@pytest.mark.parametrize("option", ["--html", "--json"])
def test_a_forgotten_output_name_does_not_cost_a_report(matrix, option):
    save("a.json", result("t", "failed"))
    save("b.json", result("u"))
    before = Path("a.json").read_text()
    assert matrix(option, "a.json", "b.json")[0] == 2
    assert Path("a.json").read_text() == before


def test_a_merge_can_be_repeated_or_extended(matrix):
    save("a.json", result("t"))
    save("b.json", result("u"))
    assert matrix("a.json", "--json=m.json")[0] == matrix("a.json", "--json=m.json")[0] == 0
    assert matrix("m.json", "b.json", "--json=m.json")[0] == 0
    assert len(read_runs(Path("m.json"))) == 2


def test_a_merge_written_beside_its_inputs_is_not_merged_again(matrix):
    save("jobs/a.json", result(outcome="failed"))
    assert matrix("jobs", "--json=jobs/m.json")[0] == 1
    save("jobs/a.json", result())
    assert matrix("jobs", "--json=jobs/m.json")[0] == 0


def test_on_github_the_merge_writes_the_step_summary(matrix, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("a.json").write_text(render_json([marked_up_run()]))
    assert matrix("a.json")[0] == 1
    assert "1 of 1 kernel test failed" in Path("summary.md").read_text("utf-8")


def test_reports_in_subfolders_count(matrix):
    save("jobs/top.json", result("t"))
    Path("jobs/trn1/deep").mkdir(parents=True)
    save("jobs/trn1/deep/report.json", result("t", "failed", device="trn1"))
    Path("jobs/trn1/test.json").write_text('{"format": "pytest-nki artifacts"}')
    Path("jobs/trn1/loop").symlink_to("..")
    status, output = matrix("jobs")
    assert (status, "failed on trn1" in output) == (1, True)
    Path("jobs/trn1/deep/report.json").write_text('{"format": "pytest-nki-rep')
    assert matrix("jobs")[0] == 2


def test_the_cause_is_inferred_for_a_report_that_stores_none(matrix):
    caught, fatal = fault(line=1), fault(line=2, code="bad-argument")
    refused = {"launches": [launch(executed=False)], "diagnostics": [caught, fatal]}
    save("old.json", result("t", "failed", reason=fatal.headline, **refused))
    document = json.loads(Path("old.json").read_text())
    del document["runs"][0]["tests"][0]["cause"]
    Path("old.json").write_text(json.dumps(document))
    output = matrix("old.json")[1]
    assert "1 test failed with bad-argument at kernels/gather.py:2" in output
    assert "1 stopped by a set-up error" in output
