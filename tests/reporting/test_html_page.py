import base64
import hashlib
import re

import numpy as np
import pytest

from pytest_nki.core.records import BaselineChange, MismatchRecord
from pytest_nki.core.waivers import Waived
from pytest_nki.regression.tile_map import TileMap
from pytest_nki.reporting.html_page import render_html
from pytest_nki.reporting.matrix import Matrix
from tests.reporting.builders import MARKUP, Page, fault, marked_up_run, mismatch, result, run_of


def html_of(*tests):
    return render_html(Matrix([run_of(*tests)]))


def test_markup_in_any_field_stays_text():
    page = Page(render_html(Matrix([marked_up_run()])))
    assert f"   3 | {MARKUP}" in page.text
    assert len(page.all("script")) == 1
    assert page.all("img") == []
    assert not [name for _, attributes in page.elements for name in attributes if name[:2] == "on"]


def test_the_page_loads_nothing_and_its_policy_admits_its_own_script_and_style():
    source = html_of(result())
    assert not re.search(r"https?:|url\(|@import|<link|src=", source)
    (policy,) = [meta["content"] for meta in Page(source).all("meta") if "http-equiv" in meta]
    assert policy.startswith("default-src 'none';")
    for tag in ("script", "style"):
        digest = hashlib.sha256(re.search(f"<{tag}>(.*)</{tag}>", source, re.S)[1].encode())
        assert f"{tag}-src 'sha256-{base64.b64encode(digest.digest()).decode()}'" in policy


def test_a_diagnostic_shows_its_source_line():
    source = html_of(result(outcome="failed", diagnostics=[fault(help="clamp the indices")]))
    assert "<mark>   21 | nisa.dma_copy(dst=tile, src=table)</mark>" in source
    assert "--> kernels/gather.py:21 in gather" in Page(source).text
    assert "help: clamp the indices" in source


def test_only_hardware_columns_are_marked_as_hardware():
    page = Page(html_of(result(), result(backend="neuron"), result(backend="simulator")))
    assert page.all("col") == [{}, {}, {"class": "hardware"}, {}]


def test_the_matrix_comes_first_and_its_cells_show_their_codes():
    slow = BaselineChange("k", "dma_transfers", "", 4.0, 6.0, True)
    warning = fault(code="integer-precision", severity="warning")
    source = html_of(
        result("a", "failed", diagnostics=[fault()], notices=["a notice"]),
        result("b", "failed", mismatches=[mismatch()]),
        result("c", "failed", baseline_changes=[slow]),
        result("d", diagnostics=[fault(), warning]),  # it caught the error
    )
    cells = re.findall(r'<td class="\w+">(.*?)</td>', source)
    assert [re.sub("<.*?>", " ", cell).split() for cell in cells] == [
        ["failed", "NRT_EXEC_OOB"],
        ["failed", "mismatch"],
        ["failed", "regressed"],
        ["passed", "integer-precision"],
    ]
    assert source.index('id="matrix"') == source.index("<table") + len("<table ")
    assert re.findall("<h2>(.*?)</h2>", source) == ["Baseline changes", "Notices", "Runs"]


def test_a_failure_that_devices_share_appears_once():
    def failure(device, **fields):
        diagnostic = fault(**fields)
        diagnostic.ran_on, diagnostic.replay = device, f"pytest-nki replay kept/{device}"
        return result(outcome="failed", device=device, diagnostics=[diagnostic])

    text = Page(html_of(failure("trn1"), failure("trn2"), failure("trn3", message="other"))).text
    assert text.count("read outside") == 1
    assert re.findall(r"failed on (.*?)NRT", text) == ["trn1, trn2 emulated", "trn3 emulated"]
    assert re.findall(r"replay kept/(trn.)", text) == ["trn1", "trn2", "trn3"]


def test_the_heat_map_shows_even_one_wrong_element():
    page = Page(html_of(result(outcome="failed", mismatches=[mismatch()])))
    shades = {path["d"]: float(path["opacity"]) for path in page.all("path") if "opacity" in path}
    assert shades == {"M1 0h1v1h-1z": 0.3, "M0 1h1v1h-1z": 1}


@pytest.mark.parametrize(
    ("shape", "columns", "rows"),
    [((300, 512), [0, 64, 128, 192, 256, 320, 384, 448, 512], [0, 128, 256, 300]),
     ((3, 100, 2), [0, 2], [0, 100, 200, 300]),
     ((100,), [0, 1], [0, 32, 64, 96, 100])],
)  # fmt: skip
def test_the_heat_map_has_axes_and_replaces_the_text_map(shape, columns, rows):
    wrong = TileMap.of(np.ones(shape, bool))
    report = "\n   ".join(["all differ", "before", *wrong.lines(), "after"])
    cell = wrong.cell_shape
    record = MismatchRecord("output", "all differ", report, list(shape), wrong.shares, cell)
    source = html_of(result(outcome="failed", mismatches=[record]))
    assert list(map(int, re.findall(r'class="x">(\d+)<', source))) == columns
    assert list(map(int, re.findall(r'class="y">(\d+)<', source))) == rows
    assert "<pre>   before&#10;   after</pre>" in source


def test_a_mismatch_of_shapes_has_no_heat_map():
    page = Page(html_of(result(outcome="failed", mismatches=[mismatch(heat_map=[])])))
    assert page.all("svg") == []
    assert "worst at [9, 1]" in page.text


def test_baseline_changes_are_grouped_by_test_with_regressions_first():
    better = BaselineChange("k", "dma_bytes", "B", 100.0, 50.0, False)
    worse = BaselineChange("k", "dma_transfers", "", 4.0, 6.0, True)
    source = html_of(
        result("a", baseline_changes=[better]),
        result("b", device="trn1", baseline_changes=[better, worse]),
        result("b", device="trn2", baseline_changes=[better]),
    )
    section = re.search('<section id="baseline-changes">(.*?)</section>', source)[1]
    rows = [re.findall(">([^<]+)<", row)[-2:] for row in section.split("<tr")[2:]]
    assert rows == [
        ["b"],
        ["+50.0%, regressed", "trn1 emulated"],
        ["-50.0%", "trn1, trn2 emulated"],
        ["a"],
        ["-50.0%", "trn2 emulated"],
    ]


def test_a_huge_log_is_clipped():
    source = html_of(result(outcome="failed", diagnostics=[fault(evidence=["x" * 5_000_000])]))
    assert len(source) < 50_000
    assert "more characters" in source


def test_failures_that_differ_only_in_naming_their_device_appear_once():
    def failure(device):
        return result(outcome="failed", device=device, reason=f"slow on {device}, in trn2/k.py")

    text = Page(html_of(failure("trn1"), failure("trn2"))).text
    assert re.findall("slow on .*?k.py", text) == ["slow on this device, in trn2/k.py"]
    assert "slow on trn1," in Page(html_of(failure("trn1"))).text


def test_several_causes_are_counted_above_the_matrix():
    faults = [result("a", "failed", device, diagnostics=[fault()]) for device in ("trn1", "trn2")]
    wrong = [result(name, "failed", mismatches=[mismatch()]) for name in "bc"]
    expected = result("d", "xfailed", diagnostics=[fault()])
    assert (
        "mismatch in 2 testsNRT_EXEC_OOB in 1 test" in Page(html_of(*faults, *wrong, expected)).text
    )


def test_a_passing_test_shows_what_was_waived_for_it():
    waived = Waived("core-race", fault().location)
    assert "waived: core-race at kernels/gather.py:21" in html_of(result(waived=[waived]))
