import subprocess
import sys
from pathlib import Path

import pytest

from pytest_nki.core.codes import OWN_CODES
from pytest_nki.core.status import NrtStatus
from pytest_nki.diagnostics.catalogue import canonical_code, known_codes, lookup
from pytest_nki.diagnostics.entries.compiler_causes import COMPILER_CAUSES
from pytest_nki.diagnostics.entries.own import OWN_ENTRIES
from pytest_nki.diagnostics.reference_page import reference_page


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("NRT_EXEC_OOB", [1006, "1006", NrtStatus.NRT_EXEC_OOB, " exec_oob", "NRT_OOB"]),
        ("NRT_TIMEOUT", ["nrt_timeout", "Timeout", "NRT_TIMEOUT(5)", "nrt-timeout"]),
        ("NCC_EVRF059", ["evrf059", "[NCC_EVRF059]", "ncc_evrf059"]),
        ("NCC_IXYZ123", ["NCC_IXYZ123", "ixyz123"]),
        ("NCC_IINAR001", ["[NCC_IINAR001]", "iinar001"]),
        ("GCA035", ["gca035", "[GCA035]"]),
        ("F134", ["f134", "[F134]"]),
        ("static-oob", ["static-oob", "STATIC_OOB"]),
        (None, ["", "NRT_EXEC_OBB", "NCC_EVRF59", "NCC_", 8, -1, 10**5000, True, 5.0, None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_spellings(code, spellings):
    assert [canonical_code(each) for each in spellings] == [code] * len(spellings)


def test_every_code_is_its_own_canonical_spelling():
    assert [canonical_code(code) for code in known_codes()] == known_codes()


def test_every_status_and_every_code_of_ours_has_an_entry():
    assert {entry.code for entry in OWN_ENTRIES} == OWN_CODES
    assert [lookup(status.value).code for status in NrtStatus] == list(NrtStatus.__members__)


def test_every_rule_that_is_pointed_to_exists():
    facts = [*map(lookup, known_codes()), *COMPILER_CAUSES]
    assert {each.rule for each in facts} - OWN_CODES == {None}


def test_only_codes_with_a_page_are_linked():
    assert lookup("EVRF059").url.endswith("/compiler/error-codes/EVRF059.html")
    assert lookup("INLA001").url is None
    assert lookup("IXYZ123") is None


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference" / "codes.md"
    assert page.read_text(encoding="utf-8") == reference_page(), (
        "run: python -m pytest_nki.diagnostics.reference_page > docs/reference/codes.md"
    )


def test_diagnosis_loads_neither_numpy_nor_yaml():
    script = (
        "import sys, pytest_nki.cli.explain, pytest_nki.cli.inspect;"
        "print({'numpy', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
