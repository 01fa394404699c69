import base64
import hashlib
import re
import struct
import zlib

from pytest_nki.core.records import BaselineChange
from pytest_nki.reporting.html_page import render_html
from pytest_nki.reporting.matrix import Matrix
from tests.reporting.builders import MARKUP, Page, fault, marked_up_run, mismatch, result, run_of


def html_of(*tests):
    return render_html(Matrix([run_of(*tests)]))


def test_markup_in_any_field_stays_text():
    page = Page(render_html(Matrix([marked_up_run()])))
    assert f"   3 | {MARKUP}" in page.text
    assert len(page.all("script")) == 1
    assert [image["src"][:22] for image in page.all("img")] == ["data:image/png;base64,"]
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


def test_the_heat_map_shows_even_one_wrong_element():
    (image,) = Page(html_of(result(outcome="failed", mismatches=[mismatch()]))).all("img")
    png = base64.b64decode(image["src"].partition(",")[2])
    assert struct.unpack(">II", png[16:24]) == (2, 2)
    pixels = zlib.decompressobj().decompress(png.partition(b"IDAT")[2])
    clean, barely, wholly, also_clean = (pixels[index] for index in (4, 8, 13, 17))
    assert clean == also_clean == 0
    assert 64 < barely < wholly == 255


def test_a_mismatch_of_shapes_has_no_heat_map():
    page = Page(html_of(result(outcome="failed", mismatches=[mismatch(heat_map=[])])))
    assert page.all("img") == []
    assert "worst at [9, 1]" in page.text


def test_regressions_lead_the_baseline_changes():
    changes = [
        BaselineChange("k", "dma_bytes", "B", 100.0, 50.0, False),
        BaselineChange("k", "dma_transfers", "", 4.0, 6.0, True),
    ]
    text = Page(html_of(result(baseline_changes=changes))).text
    assert text.index("+50.0%, regressed") < text.index("-50.0%")


def test_a_huge_log_is_clipped():
    source = html_of(result(outcome="failed", diagnostics=[fault(evidence=["x" * 5_000_000])]))
    assert len(source) < 50_000
    assert "more characters" in source
