import pytest

from pytest_nki import NkiSetupError
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.waivers import parse_waivers, waives


@pytest.fixture
def root(tmp_path):
    for name in ("lib/a.py", "lib/b.py", "library/a.py", "my kernels, v2/a:b.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n" * 9)
    (tmp_path / "link").symlink_to("lib")
    return tmp_path


@pytest.mark.parametrize(
    ("waiver", "covered"),
    [
        ("core-race", ["lib/a.py:3", "lib/a.py:4", "lib/b.py:3", "library/a.py:3"]),
        ("core-race:lib", ["lib/a.py:3", "lib/a.py:4", "lib/b.py:3"]),
        ("core-race:./link/", ["lib/a.py:3", "lib/a.py:4", "lib/b.py:3"]),
        ("CORE-RACE:lib/a.py", ["lib/a.py:3", "lib/a.py:4"]),
        ("core-race:lib/a.py:4", ["lib/a.py:4"]),
        ("deadlock, core-race:lib/a.py:4 core-race:library,", ["lib/a.py:4", "library/a.py:3"]),
        (["deadlock:lib", "core-race:my kernels, v2/a:b.py:3"], []),
        ("", []),
    ],
)
def test_a_waiver_covers_its_place_and_no_other(root, waiver, covered):
    waivers = parse_waivers(waiver, [root])
    places = [("lib/a.py", 3), ("lib/a.py", 4), ("lib/b.py", 3), ("library/a.py", 3)]
    assert covered == [
        f"{path}:{line}"
        for path, line in places
        if waives(waivers, "core-race", SourceLine(str(root / path), line))
    ]


@pytest.mark.parametrize(
    ("waiver", "words"),
    [
        ("core-rice:lib", "did you mean 'core-race'"),
        ("NRT_EXEC_OOB", "unknown code to waive"),
        (":lib", "unknown code to waive"),
        ("core-race:", "has no path"),
        ("core-race::3", "has no path"),
        ("core-race:lib/c.py", "there is no .*lib/c.py"),
        ("core-race:lib/a.py:10", "has no line 10"),
        ("core-race:lib/a.py:0", "has no line 0"),
        ("core-race:lib:3", "at a line of .*lib"),
        (3, "expected a code"),
    ],
)
def test_a_wrong_waiver_is_refused(root, waiver, words):
    with pytest.raises(NkiSetupError, match=words):
        parse_waivers(waiver, [root])
