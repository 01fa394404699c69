import tests.emulator.support  # noqa: F401 (loads the modules)
from pytest_nki.backends.import_hook import held_to
from tools.coverage_table import PAGE, functions_of, with_current_tables


def test_the_documented_coverage_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_current_tables(page), "run: python tools/coverage_table.py"


def test_there_are_as_many_functions_as_in_the_reference_of_nki_0_6():
    with held_to("0.6"):
        assert (len(functions_of("nki.isa")), len(functions_of("nki.language"))) == (52, 103)
