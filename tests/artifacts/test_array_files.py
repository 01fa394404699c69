import io
import json
import zipfile

import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.core.array_files import load_arrays, save_arrays
from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, dtype_named


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.npz"


def refusal(path, **limits):
    with pytest.raises(NkiSetupError) as caught:
        load_arrays(path, **limits)
    assert caught.value.code == "bad-stored-file"
    return str(caught.value)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("name", [*DEVICE_DTYPE_NAMES, "float64", "int64", "complex64"])
def test_every_bit_of_every_dtype_survives(path, name):
    dtype = dtype_named(name)
    noise = np.random.default_rng(0).bytes(6 * 64 * dtype.itemsize)
    array = np.frombuffer(noise, dtype).reshape(6, 64)
    save_arrays(path, {"x": array}, compress=True)
    loaded = load_arrays(path).arrays["x"]
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (dtype, (6, 64), noise)
    assert loaded.flags.writeable


def test_any_layout_name_and_metadata_survive(path):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = {
        "../up": grid.T,
        "0": grid[::2, ::-1],
        "": np.array(2.5, dtype_named("bfloat16")),
        "空": np.zeros((0, 3), np.int8),
        "big-endian": grid.astype(">f4"),
    }
    save_arrays(path, arrays, {"note": [1, "é"]})
    stored = load_arrays(path)
    assert list(stored.arrays) == list(arrays)
    assert stored.metadata == {"note": [1, "é"]}
    for name, array in arrays.items():
        assert stored.arrays[name].shape == array.shape
        assert np.array_equal(stored.arrays[name], array)


def test_numpy_opens_it_and_equal_contents_give_equal_bytes(path, tmp_path):
    for each in (path, tmp_path / "again.npz"):
        save_arrays(each, {"x": np.arange(3)})
    assert path.read_bytes() == (tmp_path / "again.npz").read_bytes()
    with np.load(path) as opened:
        assert opened["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("array", [np.array([{}]), np.array(["a"]), np.zeros(1, "i4,i4")])
def test_only_numbers_are_stored(path, array):
    with pytest.raises(NkiSetupError, match="cannot store 'x'"):
        save_arrays(path, {"x": array})
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("compress", [False, True])
def test_damage_never_yields_other_data(path, compress):
    array = np.arange(24, dtype=np.int16)
    save_arrays(path, {"x": array}, compress=compress)
    whole = path.read_bytes()
    for position in range(0, len(whole), 3):
        path.write_bytes(whole[:position])
        refusal(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert np.array_equal(load_arrays(path).arrays["x"], array)
        except NkiSetupError:
            refusal(path)


def test_foreign_files_are_named_for_what_they_are(path):
    assert "no such file" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in refusal(path)
    np.savez(path, x=np.array([{}]))
    assert "did not write it" in refusal(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    save_arrays(path, {})
    rewrite(path, "index.json", lambda data: json.dumps({**json.loads(data), "version": 2}))
    assert "upgrade pytest-nki" in refusal(path)


def test_sizes_are_checked_before_memory_is_taken(path):
    save_arrays(path, {"x": np.zeros(4096, np.uint8)})
    assert "the limit is 1 KiB" in refusal(path, max_bytes=1024)
    header = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(header, claim)
    rewrite(path, "x.npy", lambda data: header.getvalue())
    assert "does not have the size of its shape" in refusal(path)
