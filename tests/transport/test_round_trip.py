import inspect
import json
import linecache
import shutil
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.core.array_files import save_arrays
from pytest_nki.core.dtypes import dtype_named
from pytest_nki.transport.packing import pack_value
from pytest_nki.transport.unpacking import unpack_call, unpack_value
from tests.transport.programs import HELPERS, PROGRAMS
from tests.transport.support import pack, run

OTHER_SIDE = """
import json, sys
from pathlib import Path
sys.modules["pytest"] = sys.modules["sqlite3"] = None
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.array_files import load_arrays
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.unpacking import unpack_call

results = {}
for path in Path(sys.argv[1]).glob("*.npz"):
    stored = load_arrays(path)
    with provided_modules(), unpack_call(PackedCall(stored.metadata, stored.arrays)) as call:
        results[path.stem] = repr(call.kernel.function(*call.args))
print(json.dumps(results))
"""


def packed_and_result(project, name):
    """Python itself, running the original, says what the result must be."""
    main = project.load(PROGRAMS[name], **HELPERS)
    args = getattr(main, "args", ())
    packed = pack(main.kernel, *args)
    result = repr(main.kernel(*args))
    project.unload()
    shutil.rmtree(project.folder)
    return packed, result


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_result_with_its_project_gone(project, name):
    packed, result = packed_and_result(project, name)
    assert repr(run(packed)) == result


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_rebuilt_call_can_travel_on(project, name):
    packed, result = packed_and_result(project, name)
    with unpack_call(packed) as call:
        again = pack(call.kernel, *call.args)
    assert repr(run(again)) == result


def test_another_process_needs_neither_pytest_nor_unreached_imports(project, tmp_path):
    expected = {}
    for name in PROGRAMS:
        packed, expected[name] = packed_and_result(project, name)
        save_arrays(tmp_path / f"{name}.npz", packed.arrays, packed.manifest)
    output = subprocess.check_output([sys.executable, "-c", OTHER_SIDE, tmp_path], cwd=tmp_path)
    assert json.loads(output) == expected


LIMIT = 3


def test_a_kernel_with_rewritten_assertions_travels_without_pytest(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "LIMIT", 5)

    def kernel(n):
        assert np.isscalar(n)
        assert n < LIMIT, "too many"
        return n

    assert run(pack(kernel, 4)) == 4
    packed = pack(kernel, 5)
    assert packed.doubts == []
    with pytest.raises(AssertionError, match=r"^too many$"):
        run(packed)


class TestInAClass:
    size = 6

    def test_a_kernel_may_use_self(self):
        assert run(pack(lambda: self.size * 2)) == 12


def test_inspect_and_tracebacks_show_the_original_lines(project):
    source = "import nki\n\nclass Config:\n    n = 0\n\n@nki.jit\ndef kernel():\n    1 / Config.n\n"
    packed = pack(project.load(source).kernel)
    path = project.folder / "main.py"
    project.unload()
    path.write_text("# something else by now\n" * 9)
    with unpack_call(packed) as call:
        function = call.kernel.function
        assert inspect.getsourcelines(function) == (source.splitlines(True)[5:], 6)
        assert inspect.getsourcefile(function) == str(path)
        assert inspect.getsource(function.__globals__["Config"]) == "class Config:\n    n = 0\n"
        with pytest.raises(ZeroDivisionError) as caught:
            function()
        frame = traceback.extract_tb(caught.tb)[-1]
        assert (frame.filename, frame.lineno, frame.line) == (str(path), 8, "1 / Config.n")
    assert "main" not in sys.modules
    assert str(path) not in linecache.cache


def test_arrays_keep_their_names_and_identity():
    x, y = np.ones(2), np.zeros(3, dtype_named("bfloat16"))
    packed = pack(lambda a, b, pair, out: (a is b, pair[0].dtype), x, x, (y,), out=x + 1)
    assert list(packed.arrays) == ["a", "pair[0]", "out"]
    assert packed.tensors == ["a", "out"]
    assert run(packed) == (True, y.dtype)


def test_results_travel_as_values():
    bfloat16 = dtype_named("bfloat16").type
    result = unpack_value(pack_value({"a": (np.arange(3), None), "b": bfloat16(1.5), 3: bfloat16}))
    assert result["a"][0].tolist() == [0, 1, 2]
    assert (result["a"][1], repr(result["b"]), result[3]) == (None, repr(bfloat16(1.5)), bfloat16)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (threading.Lock(), "`x` cannot travel: it is a thread.lock"),
        ({"k": [(n for n in ())]}, r"`x\['k'\]\[0\]` cannot travel: it is a generator"),
        (np.array(["text"]), "`x` cannot travel: it is an array of <U4"),
        (np.random.default_rng(0), "`x` cannot travel: it is a numpy.random"),
        (eval("lambda: 1"), "`x` cannot travel: it has no source file"),
    ],
)
def test_an_argument_that_cannot_travel_is_named(value, message):
    with pytest.raises(NkiSetupError, match=f"bad-argument: {message}"):
        pack(lambda x: x, value)


def test_a_global_that_cannot_travel_is_named(project):
    main = project.load("import threading\nLOCK = threading.Lock()\ndef kernel(): return LOCK")
    with pytest.raises(NkiSetupError, match=r"`main\.LOCK` cannot travel"):
        pack(main.kernel)


def test_bottomless_nesting_is_refused():
    nested = []
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(NkiSetupError, match="nested too deeply"):
        pack(lambda x: x, nested)


def test_a_long_chain_of_helpers_costs_no_stack(project):
    chain = "".join(f"def f{n}(go): return f{n + 1}(go) if go else {n}\n" for n in range(600))
    assert run(pack(project.load(chain).f0, False)) == 0


def test_a_missing_library_matters_only_when_it_is_used(project):
    source = "import tool\ndef kernel(use): return tool.size if use else 'unused'"
    main = project.load(source, folder="site-packages", tool="size = 1")
    main.__dict__["__file__"] = str(project.base / "main.py")  # the user's, unlike `tool`
    Path(main.__file__).write_text(source)
    unused, used = pack(main.kernel, False), pack(main.kernel, True)
    assert run(used) == 1
    project.unload()
    assert run(unused) == "unused"
    with pytest.raises(NkiSetupError, match=r"the kernel uses tool, which .* lacks"):
        run(used)


def test_an_installed_kernel_library_travels_as_source(project):
    project.load(
        "import library.kernels",
        folder="site-packages",
        library__init="",
        library__sizes="def tile(): return 64",
        library__kernels="import nki\nfrom .sizes import tile\ndef kernel(): return tile()",
    )
    packed = pack(sys.modules["library.kernels"].kernel)
    project.unload()
    assert (run(packed), packed.doubts) == (64, [])


def test_what_both_apis_share_travels_under_the_kernels_own_api(project):
    main = project.load("""
        import nki, nki.language, neuronxcc.nki, neuronxcc.nki.language

        @nki.jit
        def current(dtype):
            return dtype

        @neuronxcc.nki.jit
        def legacy(dtype):
            return dtype
    """)
    dtype = main.nki.language.bfloat16
    for kernel in (main.legacy, main.current, main.legacy):
        text = json.dumps(pack(kernel, dtype).manifest | {"files": []})
        assert ('"neuronxcc.nki.language"' in text) == (kernel is main.legacy)
        assert ('"nki.language"' in text) == (kernel is main.current)
