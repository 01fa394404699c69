import os

from pytest_nki.diagnostics import core_dump
from pytest_nki.diagnostics.core_dump import read_dump
from tests.diagnostics.logs import OOB, infodump

STATE = "i-0abc-nd1-nc3-pid-7-tid-7-lid-0"
LOG = "i-0abc-nrt-pid-7.log"


def test_a_whole_dump_is_listed_from_its_root(tmp_path):
    folder = tmp_path / "dt-1-cid-0"
    folder.mkdir()
    (folder / STATE).write_bytes(b"\0\1" * 1024)
    (folder / "i-0abc-nd1-cc-core-2-pid-7-tid-7-lid-0").write_bytes(b"x")
    (folder / LOG).write_text(OOB + infodump())
    dump = read_dump(tmp_path)
    assert [(file.kind, file.core, file.state) for file in dump.files] == [
        ("collectives state", "nd1:cc2", "ok"),
        ("core state", "nd1:nc3", "ok"),
        ("log", None, "ok"),
    ]
    assert str(dump.files[1]) == f"dt-1-cid-0/{STATE}: core state of nd1:nc3, 2 KiB"
    assert dump.summary == "3 files"
    assert dump.log_tail == (OOB + infodump()).rstrip("\n")


def test_absent_and_empty_dumps_are_said_to_be_so(tmp_path):
    assert read_dump(tmp_path / "none").summary == "none was written"
    assert read_dump(tmp_path).summary == "the folder is empty"
    (tmp_path / "file").touch()
    assert read_dump(tmp_path / "file").summary == "the folder cannot be read: Not a directory"


def test_empty_and_torn_files_are_marked(tmp_path):
    (tmp_path / STATE).touch()
    (tmp_path / "a.log").write_text(OOB[:-9])
    (tmp_path / "b.log").write_text("".join(infodump().splitlines(True)[:2]))
    assert read_dump(tmp_path).summary == "3 files; 1 empty; 2 cut short"


def test_links_and_pipes_are_left_alone(tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "dump"
    outside.mkdir()
    folder.mkdir()
    (outside / LOG).write_text("private\n")
    (folder / LOG).symlink_to(outside / LOG)
    (folder / "loop").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe.log")
    dump = read_dump(folder)
    assert [file.state for file in dump.files] == ["link", "link", "not a file"]
    assert dump.log_tail == ""
    assert dump.problems == ["3 left alone", "no log", "no core state"]


def test_only_whole_lines_at_the_end_of_a_long_log_are_kept(tmp_path):
    (tmp_path / LOG).write_text("an early line\n" * 100_000 + "last\x1b[2J\n")
    tail = read_dump(tmp_path).log_tail
    assert len(tail) < core_dump.TAIL_BYTES + 9
    assert tail.startswith("an early line\n")
    assert tail.endswith("\nlast\\x1b[2J")


def test_limits_are_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(core_dump, "MOST_ENTRIES", 5)
    monkeypatch.setattr(core_dump, "MOST_LOGS", 2)
    (tmp_path / "deep/a/b/c/d/e/f").mkdir(parents=True)
    assert [file.state for file in read_dump(tmp_path / "deep").files] == ["too deep"]
    (tmp_path / "wide").mkdir()
    for number in range(9):
        (tmp_path / "wide" / f"{number}.log").write_text("line\n")
    dump = read_dump(tmp_path / "wide")
    assert (len(dump.files), dump.log_tail) == (5, "line\nline")
    assert "first 2 logs" in dump.summary
    assert "limit of 5 entries" in dump.summary
