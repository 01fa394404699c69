import hashlib
import sys

import ml_dtypes
import numpy as np
import pytest
import yaml

from pytest_nki import NkiSetupError
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.backends.runner import Runner
from pytest_nki.core.settings import Settings
from pytest_nki.plugin.yaml_cases.cases import read_cases
from pytest_nki.regression.yaml_files import reader

CLEAN = """\
kernel: kernels:scale
reference: kernels:scale_numpy
cases:
  - id: first
    inputs:
      x: {shape: [8, 16], dtype: bfloat16, fill: normal}
      factor: 0.5
    rtol: 0.001
"""
ANCHORED = """\
x-tile: &tile {shape: [8, 16], dtype: float32}
.base: &base
  kernel: kernels:scale
  rtol: 5
reference: kernels:scale_numpy
cases:
  - <<: *base
    id: first
    rtol: 0.001
    inputs:
      factor: 0.5
      x: {<<: *tile, dtype: bfloat16}
"""


@pytest.fixture
def read(project):
    def read(text):
        path = project.write_cases(text if isinstance(text, bytes) else text.encode())
        with provided_modules():
            return read_cases(path, project.path, Runner(Settings(backend="emulator")))

    yield read
    sys.modules.pop("kernels", None)


@pytest.fixture
def inputs(read):
    def inputs(text):
        (case,) = read(f"kernel: kernels:anything\ncases:\n- inputs:\n    it: {text}\n")
        return case.make_inputs()["it"]

    return inputs


@pytest.fixture(params=["C", "Python"])
def either_parser(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(reader, "_LOADER", yaml.SafeLoader)


SPELLINGS = {
    "exponent": CLEAN.replace("0.001", "1e-3").replace("0.5", "5E-1"),
    "quoted": CLEAN.replace("0.001", "'1e-3'").replace("bfloat16", '"bfloat16"'),
    "bf16": CLEAN.replace("bfloat16", "bf16"),
    "BF16": CLEAN.replace("bfloat16", "BF16").replace("normal", "Normal"),
    "nl": CLEAN.replace("bfloat16", "nl.bfloat16"),
    "times": CLEAN.replace("[8, 16]", "8x16"),
    "tuple": CLEAN.replace("[8, 16]", "'(8, 16)'"),
    "path": CLEAN.replace("kernels:scale\n", "kernels.py::scale\n"),
    "mark": b"\xef\xbb\xbf" + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": f"# caf\xe9\n{CLEAN}".encode("cp1252"),
    "no-break-spaces": CLEAN.replace(" ", "\xa0"),
    "trailing-tabs": CLEAN.replace("\n", "\t\n\t\n\t# note\n"),
    "document-markers": f"---\nversion: 1\n{CLEAN}...\n---\n",
    "anchors": ANCHORED,
}


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_type_it_reads_like_a_clean_one(read, spelling):
    (case,) = read(SPELLINGS[spelling])
    made = case.make_inputs()
    assert (case.id, case.rtol, made["factor"]) == ("first", 0.001, 0.5)
    assert (made["x"].shape, made["x"].dtype) == ((8, 16), ml_dtypes.bfloat16)
    assert made["x"].tobytes() == read(CLEAN)[0].make_inputs()["x"].tobytes()


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("reference:", "refrence:", 2, "unknown key 'refrence' (did you mean 'reference'?)"),
        ("dtype:", "dtpye:", 6, "did you mean 'dtype'?"),
        ("dtype: ", "dtype:", 6, "put a space after the colon"),
        (
            "    rtol: 0.001",
            "    rtol: 1\n    rtol: 2",
            9,
            "'rtol' is repeated; it is also on line 8",
        ),
        ("    rtol", "\trtol", 8, "there is a tab here"),
        ("    rtol", "    \trtol", 8, "there is a tab here"),
        ("[8, 16]", "[8, 16", 6, "not valid YAML"),
        (
            "kernels:scale\n",
            "kernls:scale\n",
            1,
            "No module named 'kernls' (did you mean 'kernels'?)",
        ),
        ("kernels:scale\n", "kernels:scal\n", 1, "kernels has no 'scal' (did you mean 'scale'?)"),
        ("kernels:scale\n", "scale\n", 1, "must be an import path"),
        ("kernels:scale\n", "kernels:X\n", 1, "the kernel must be a function"),
        ("kernel: kernels:scale\n", "\n", 4, "`kernel` is missing"),
        ("factor:", "facter:", 7, "scale has no argument 'facter' (did you mean 'factor'?)"),
        ("      x:", "      loads:", 4, "no input for 'x'"),
        (
            "scale_numpy",
            "copy_into_numpy\ninputs: {loads: 1}",
            2,
            "the reference takes (target, source)",
        ),
        ("bfloat16", "bfloat61", 6, "did you mean 'bfloat16'?"),
        ("bfloat16", "float64", 6, "'float64' is not a dtype of the devices\n"),
        ("normal", "nromal", 6, "did you mean 'normal'?"),
        ("bfloat16", "int32", 6, "`normal` gives fractions"),
        ("[8, 16]", "[8, 1,024]", 6, "leading zero"),
        ("[8, 16]", "[8, 0]", 6, "a whole number, 1 or more"),
        ("[8, 16]", "[8, 1.5]", 6, "a whole number"),
        ("shape: [8, 16], ", "", 6, "has no `shape`"),
        ("0.001", "0,001", 8, "`rtol` must be a number"),
        ("0.001", "-1", 8, "at least 0"),
        ("0.001", "", 8, "it is empty"),
        ("0.5", "0,5", 7, "neither a number nor a plain word"),
        ("0.5", "'0.5'", 7, "the quotes make '0.5' text"),
        ("kernel:", "```yaml\nkernel:", 1, "Markdown fence"),
        ("0.5", "1/8", 7, "neither a number nor a plain word"),
        ("0.5", "no", 7, "may or may not be text"),
        ("0.5", "", 7, "has no value"),
        ("0.5", "!!python/name:os.system ''", 7, "is not supported"),
        ("0.5", "*missing", 7, "no anchor &missing"),
        ("0.5", "&self [*self]", 7, "no anchor &self"),
        ("0.5", "$n", 7, "the sweep has no 'n'"),
        ("kernels:scale_numpy", "kernels:scale", 2, "the reference is the kernel itself"),
        ("[8, 16]", "(8, 16)", 6, "write a list as [128, 512]"),
        (": [8, 16], dtype: ", ":[8, 16], dtype:", 6, "put a space after the colon"),
        ("rtol: 0.001", "lnc: 3", 8, "lnc must be 1 or 2"),
        ("rtol: 0.001", "devices: [trn2, tnr3]", 8, "did you mean 'trn3'?"),
        ("rtol: 0.001", "expect: NRT_EXEC_OBB", 8, "did you mean 'NRT_EXEC_OOB'?"),
        ("rtol: 0.001", "match: x", 8, "`match` needs an `expect`"),
        ("rtol: 0.001", "golden: maybe", 8, "true or false"),
        ("rtol: 0.001", "sweep: {dtype: [fp16]}", 8, "does not use the sweep over 'dtype'"),
        ("rtol: 0.001", "sweep: {loads: []}", 8, "has no values"),
        ("rtol: 0.001", "sweep: {shape: [8, 16]}", 8, "one shape or several"),
        ("rtol: 0.001", "sweep: {loads: [1, 1]}", 4, "'first[1]' is repeated"),
        ("id: first", "id: a::b", 4, "without [, ] or ::"),
        ("0.001\n", "0.001\n---\ncases: []\n", 10, "a second document"),
        ("kernel:", "version: 2\nfuture: 1\nkernel:", 1, "format version 2"),
        (CLEAN, "# nothing\n", 1, "the file is empty"),
        (CLEAN, "cases: []\n", 1, "`cases` is empty"),
    ],
)
def test_a_mistake_names_the_line_and_the_nearest_word(read, old, new, line, words):
    with pytest.raises(NkiSetupError) as caught:
        read(CLEAN.replace(old, new))
    assert words in str(caught.value)
    assert f"--> test_it.nki.yaml:{line}\n" in str(caught.value) + "\n"


def bomb(template):
    levels = [f"x-{n}: &a{n} " + template.format(*[f"*a{n - 1}"] * 9) for n in range(1, 30)]
    return "\n".join(["x-0: &a0 {k: 1}", *levels, CLEAN])


TEN = list(range(10))
LIMITS = {
    "aliases": (bomb("[" + ", ".join(["{}"] * 9) + "]"), "limit of 200,000 values"),
    "merges": (bomb("{{<<: [" + ", ".join(["{}"] * 9) + "]}}"), "limit of 200,000 values"),
    "depth": (CLEAN.replace("0.5", "[" * 100_000), "deeper than the limit of 32"),
    "depth-by-alias": (bomb("[[{}]]"), "deeper than the limit of 32"),
    "shape": (CLEAN.replace("[8, 16]", "[100000, 100000]"), "the limit for one case is 2 GiB"),
    "huge-shape": (CLEAN.replace("[8, 16]", "[1e300, 1e300]"), "the limit for one case"),
    "axes": (CLEAN.replace("[8, 16]", str([1] * 9)), "1 to 8 axes"),
    "sweep": (CLEAN + f"    sweep: {(dict.fromkeys('abcdefghi', TEN))}", "limit of 10,000 cases"),
    "swept-values": (
        CLEAN.replace("0.5", str(TEN * 50)) + f"    sweep: {(dict.fromkeys('abcd', TEN))}",
        "limit of 200,000 values",
    ),
    "file": (CLEAN + "#" * 2**20, "limit of 1 MiB"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(read, limit):
    text, words = LIMITS[limit]
    with pytest.raises(NkiSetupError, match=words):
        read(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1_000", 1000),
        ("0x10", 16),
        ("-.inf", -np.inf),
        ("2.", 2.0),
        ("True", True),
        ("None", None),
        ("~", None),
        ("'no'", "no"),
        ("!!str 3", "3"),
        ("!!float 3", 3.0),
        ("causal", "causal"),
        ("[1, 2.5, [x]]", [1, 2.5, ["x"]]),
        ("{import: numpy:add}", np.add),
    ],
)
def test_scalars(inputs, text, value):
    made = inputs(text)
    assert (made, type(made)) == (value, type(value))


def test_fills(inputs):
    def filled(fill, dtype="float32", shape=(100, 100)):
        return inputs(f"{{shape: {list(shape)}, dtype: {dtype}, fill: {fill}}}")

    assert (filled("-2.5") == -2.5).all()
    assert (filled(2**31 - 1, "int32") == 2**31 - 1).all()
    assert np.isnan(filled("nan")).all()
    assert (filled("ones", "bool")).all()
    assert set(filled("-2..3", "int8").flat) == {-2, -1, 0, 1, 2, 3}
    assert (filled("identity") == np.eye(100)).all()
    assert filled("arange", "int32", (2, 2)).tolist() == [[0, 1], [2, 3]]
    shuffled = filled("permutation", "uint8", (256, 1))[:, 0].tolist()
    assert shuffled != sorted(shuffled) == list(range(256))
    normal = filled("{distribution: normal, mean: 5, std: 0.1}")
    assert (normal.mean(), normal.std()) == pytest.approx((5, 0.1), abs=0.01)
    uniform = filled("{distribution: uniform, min: -4, max: -2}")
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((-4, -3, -2), abs=0.03)


def test_the_seeding_recipe_never_changes(inputs):
    seed = np.frombuffer(hashlib.sha256(b'["case-1", "it", 0]').digest(), "<u4")
    expected = np.random.RandomState(seed).standard_normal(5).astype(np.float32)
    assert (inputs("{shape: [5]}") == expected).all()


@pytest.mark.parametrize(
    ("dtype", "fill", "words"),
    [
        ("int8", "300", "holds only -128 to 127"),
        ("uint8", "-1..5", "holds only 0 to 255"),
        ("int32", "1.5", "cannot hold 1.5"),
        ("int32", "nan", "cannot hold nan"),
        ("float16", "1e6", "cannot hold 1e6"),
        ("float16", "1e-12", "cannot hold 1e-12"),
        ("float8_e4m3fn", "inf", "cannot hold inf"),
        ("int32", "5..1", "the range is empty"),
        ("int32", "[0, 5]", "write a range as 0..127"),
        ("int8", "arange", "reaches 399"),
        ("float32", "{distribution: normal, max: 1}", "unknown key 'max'"),
    ],
)
def test_a_fill_that_would_be_distorted_is_refused(inputs, dtype, fill, words):
    with pytest.raises(NkiSetupError, match=words):
        inputs(f"{{shape: [20, 20], dtype: {dtype}, fill: {fill}}}")


def test_npy_files(project, inputs):
    values = np.float32([[1.5, 2], [3, 400]])
    np.save("plain.npy", np.asfortranarray(values.astype(">f4")))
    np.save("wide.npy", values.astype(np.float64))
    np.save("narrow.npy", values.astype(ml_dtypes.bfloat16))
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    (project.path / "cut.npy").write_bytes((project.path / "wide.npy").read_bytes()[:-4])
    for text, dtype in [
        ("plain.npy", np.float32),
        ("{fill: wide.npy, dtype: fp16, shape: [2, 2]}", np.float16),
        ("{fill: narrow.npy, dtype: bf16}", ml_dtypes.bfloat16),
    ]:
        made = inputs(text)
        assert (made.dtype, made.tolist(), made.flags.writeable) == (dtype, values.tolist(), True)
    for text, words in [
        ("plane.npy", "did you mean 'plain.npy'"),
        ("{fill: plain.npy, shape: [4]}", r"has the shape \[2, 2\], not \[4\]"),
        ("{fill: plain.npy, dtype: int32}", "holds 1.5, which int32 cannot"),
        ("wide.npy", "holds float64"),
        ("narrow.npy", "state the dtype"),
        ("{fill: narrow.npy, dtype: float16}", "state the dtype"),
        ("objects.npy", "cannot read objects.npy"),
        ("cut.npy", "cannot read cut.npy"),
    ]:
        with pytest.raises(NkiSetupError, match=words):
            inputs(text)


def test_sweep_variables_reach_any_value(read):
    cases = read("""
kernel: kernels:anything
sweep: {rows: [1, 2], tolerance: [1e-2]}
cases:
  - {id: it, rtol: $tolerance, inputs: {a: {shape: [$rows, 3]}, n: $rows, text: "$rows"}}
""")
    made = [(case.name(), case.rtol, case.make_inputs()) for case in cases]
    assert [(name, rtol, x["a"].shape, x["n"], x["text"]) for name, rtol, x in made] == [
        ("it[1-1e-2]", 0.01, (1, 3), 1, "$rows"),
        ("it[2-1e-2]", 0.01, (2, 3), 2, "$rows"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_keeps_its_accents_and_quotes(tmp_path, encoding):
    text = "name: \u201cJos\xe9\u2019s\u201d 128\xd7512"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    assert reader.read_yaml(tmp_path / "a.yaml").source.lines == [text]


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text("version https://git-lfs.github.com/spec/v1\nsize 812\n")
    with pytest.raises(NkiSetupError, match=r"(?s)a.yaml: it is a Git LFS pointer.*git lfs pull"):
        reader.read_yaml(tmp_path / "a.yaml")
