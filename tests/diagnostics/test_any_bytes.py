"""The readers give an answer or their own error, whatever they are fed."""

import io
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import printable
from pytest_nki.diagnostics.core_dump import read_dump
from pytest_nki.diagnostics.log_reader import diagnose_failure, explain_stream
from pytest_nki.diagnostics.neff import read_neff
from tests.diagnostics.logs import CASES, HARMLESS
from tests.diagnostics.neff_builder import build_neff, with_header

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@st.composite
def damaged(draw, originals):
    data = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        removed = draw(st.sampled_from([0, 1, 4, 50, len(data)]))
        data = data[:start] + draw(st.binary(max_size=4)) + data[start + removed :]
    return data


LOGS = [text.encode() for text in (*(case.text for case in CASES.values()), *HARMLESS.values())]
log_bytes = st.lists(damaged(LOGS) | st.binary(), max_size=4).map(b"".join)

TENSORS = {"x": ((2, 3), "int8")}
NEFFS = [build_neff(TENSORS, TENSORS, compressed=compressed) for compressed in (True, False)]
KEYS = "kind tf_shape dtype target nodes op name output_names attrs shape dltype tool_version"
json_data = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["input", "output", "null", ""]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)
tensor_maps = st.fixed_dictionaries(
    {
        "x": st.fixed_dictionaries(
            {"kind": st.just("input"), "tf_shape": json_data, "dtype": json_data}
        )
    }
)
members = st.dictionaries(
    st.sampled_from(["kelf-0.json", "info.json", "neff.json", "sg00/tensor_map.json"]),
    json_data | tensor_maps | st.binary(),
)
neff_bytes = (
    st.binary()
    | damaged(NEFFS)
    | damaged([neff[1024:] for neff in NEFFS]).map(with_header)
    | members.map(lambda chosen: build_neff(members=chosen))
)


def refusal_or(read):
    try:
        return read()
    except NkiSetupError as error:
        return error.code


@seeded
@given(log_bytes)
def test_the_log_reader(data):
    result = refusal_or(lambda: explain_stream(io.BytesIO(data), "log"))
    if result != "bad-stored-file" and (found := result.diagnostic):
        text = "".join([found.message, *found.evidence, *found.notes, result.neff or ""])
        assert text == printable(text)
        assert found.message
        assert found.help


@seeded
@given(log_bytes, log_bytes)
def test_output_never_changes_whether_an_error_is_understood(error, output):
    error, output = (data.decode("utf-8", "surrogateescape") for data in (error, output))
    assert diagnose_failure(error, output) or not diagnose_failure(error, "")


@seeded
@given(neff_bytes)
def test_the_neff_reader(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        result = refusal_or(lambda: read_neff(file.name))
    if result != "bad-stored-file":
        assert result.lnc >= 1
        assert all(type(size) is int for tensor in result.inputs for size in tensor.shape)


@seeded
@given(
    st.dictionaries(st.sampled_from(["a.log", "\x1b[2J.log", "i-nd0-nc0-pid-1", "b"]), log_bytes)
)
def test_the_dump_reader(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        dump = read_dump(folder)
    assert {file.name: file.size for file in dump.files} == {k: len(v) for k, v in files.items()}
    text = dump.log_tail + "".join(map(str, dump.files))
    assert text == printable(text)
