import pytest

from pytest_nki.source.assignments import name_assigned_at


@pytest.mark.parametrize(
    ("source", "line", "name"),
    [
        ("tile = make()", 1, "tile"),
        ("größe = 1; other = 2", 1, "größe"),
        ("self.tiles[i+1]: Tile = make()", 1, "self.tiles[i+1]"),
        ("tiles[i == 0] = make()", 1, "tiles[i == 0]"),
        ("if wide: tile = make()", 1, "tile"),
        ("both = Pair(\n    left=make(),\n)", 2, "left"),
        ("copy(dst=make())", 1, ""),
        ("left, right = make(), make()", 1, ""),
        ("tile == make()", 1, ""),
        ("tile = make(", 1, ""),
    ],
)
def test_the_name_that_a_line_assigns(tmp_path, source, line, name):
    path = tmp_path / "kernel.py"
    path.write_text(source, encoding="utf-8")
    assert name_assigned_at(str(path), line) == name
