import gzip
import os
import tarfile

import pytest

from pytest_nki.core.errors import NkiSetupError
from pytest_nki.diagnostics import neff_archive
from pytest_nki.diagnostics.neff import NeffTensor, read_neff
from tests.diagnostics.neff_builder import build_neff, build_tar, with_header

INPUTS = {"in10": ((4,), "int32"), "in2": ((128, 2, 64), "bfloat16")}
OUTPUTS = {"output_0": ((128, 128), "float16")}
WHOLE = build_neff(INPUTS, OUTPUTS)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "k.neff").write_bytes(data)
        return read_neff(tmp_path / "k.neff")

    return read


@pytest.mark.parametrize(
    "options",
    [{}, {"compressed": False}, {"members": {"sg00/tensor_map.json": None}}],
    ids=["gzip", "plain-tar", "graph-only"],
)
def test_target_lnc_tensors_and_versions(read, options):
    neff = read(build_neff(INPUTS, OUTPUTS, target="cayman", lnc=2, **options) + bytes(700))
    assert (neff.target, neff.lnc, neff.name) == ("trn2", 2, "k.neff")
    assert neff.inputs == (
        NeffTensor("in2", (128, 2, 64), "bfloat16"),
        NeffTensor("in10", (4,), "int32"),
    )
    assert neff.outputs == (NeffTensor("output_0", (128, 128), "float16"),)
    assert neff.versions == {"neff": "2.0", "neuronx-cc": "2.27.0.0+test", "nki": "0.6.0"}


@pytest.mark.parametrize(
    ("stored", "target", "devices"),
    [
        ("sunda", "trn1", ["inf2", "trn1"]),
        ("v3", "trn2", ["trn2"]),
        ("mariana", "trn3", ["trn3"]),
        ("*", "*", ["inf2", "trn1", "trn2", "trn3"]),
    ],
)
def test_which_devices_a_neff_runs_on(read, stored, target, devices):
    neff = read(build_neff(target=stored))
    assert neff.target == target
    assert [name for name in ("inf2", "trn1", "trn2", "trn3") if neff.runs_on(name)] == devices


def claiming(size, name="weights.bin", kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return with_header(gzip.compress(member.tobuf(tarfile.GNU_FORMAT)))


BROKEN = {
    "is empty": b"",
    "not a NEFF": b"\x7fELF" + bytes(2000),
    "inside its header": WHOLE[:500],
    r"cut short: it has [\d,]+ of its": WHOLE[:-1],
    "compressed archive ends early": with_header(WHOLE[1024:-30]),
    "CRC check failed": WHOLE[:-8] + bytes(4) + WHOLE[-4:],
    "damaged archive": with_header(b"x" * 1024),
    "no kelf-0.json": build_neff(members={"kelf-0.json": None}),
    "damaged info.json": build_neff(members={"info.json": b"[" * 100_000}),
    "damaged tensor list": build_neff({"x": (["wide"], "int8")}),
    "limit of 512 MiB": claiming(2**32),
    "inflates to more than the limit of 512": claiming(2**32, kind=tarfile.XHDTYPE),
    "neff.json that inflates to more than the limit of 8 MiB": claiming(2**24, "neff.json"),
    "negative size": claiming(-512),
}


@pytest.mark.parametrize("message", list(BROKEN))
def test_a_broken_file_is_refused_with_the_reason(read, message):
    with pytest.raises(NkiSetupError, match=message) as caught:
        read(BROKEN[message])
    assert caught.value.code == "bad-stored-file"
    assert "k.neff" in str(caught.value)


def test_the_limits_cover_many_members_and_data_after_the_archive(read, monkeypatch):
    monkeypatch.setattr(neff_archive, "LARGEST_ARCHIVE", 2**20)
    monkeypatch.setattr(neff_archive, "MOST_MEMBERS", 50)
    with pytest.raises(NkiSetupError, match="limit of 1 MiB"):
        read(with_header(gzip.compress(build_tar({"kelf-0.json": {}}) + bytes(2**22))))
    with pytest.raises(NkiSetupError, match="limit of 50 files"):
        read(build_neff(members={f"f{n}": b"" for n in range(50)}))


def test_nothing_is_extracted(read, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    assert read(build_neff(members={"../out": b"x", "in": b"x"})).target == "trn2"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cwd", "k.neff"]


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"pipe": "regular file", ".": "regular file", "no": "No such"}.items():
        with pytest.raises(NkiSetupError, match=message):
            read_neff(tmp_path / name)
