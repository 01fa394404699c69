"""Whole runs on the neuron back end, as users start them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_nki.backends.neuron import leases
from tests.neuron.bench import is_alive, wait_until
from tests.standins import host as standins

REPOSITORY = Path(standins.DEFAULTS["repository"])
# These expect a sanitizer's code or are marked for the emulator, so hardware skips them.
EMULATOR_ONLY = ("test_bugs.py", "test_shape_search.py", "test_matmul_costs_no_more")
HEAD = """
import numpy as np
import pytest
from kernels import *
from pytest_nki import *

X = np.arange(32, dtype=np.float32).reshape(4, 8)
"""
COPIES = """
@pytest.mark.parametrize("n", range({count}))
def test_copy(nki_run, n):
    assert_close(nki_run(copy, X + n), X + n)
"""
FAULTS = """
def test_oob(nki_run):
    nki_run(gather, X, np.array([[1], [77]], np.int32))

@nki_expect_oob
def test_expected(nki_run):
    nki_run(gather, X, np.array([[1], [77]], np.int32))

def test_only_on_the_device(nki_run):
    nki_run(victim, X)

@nki_expect_nan
def test_nan(nki_run):
    nki_run(copy, X * np.nan)

def test_wrong_on_the_device(nki_run):
    assert_close(nki_run(swap, X, X)[0], X)

def test_after(nki_run, nki_compile, nki_load):
    assert_close(nki_load(nki_compile(copy, X).neff)(source=X), X)
"""


@pytest.fixture
def project(pytester, host, shared_cache):
    """project(tests) writes a test module, and returns the option for the shared cache."""

    def write(tests):
        shutil.copy(Path(__file__).with_name("kernels.py"), pytester.path)
        pytester.makepyfile(test_it=HEAD + tests)
        return f"--nki-cache-dir={shared_cache}"

    return write


def outcomes(output):
    words = (line.split() for line in output.outlines)
    return {line[0]: line[1] for line in words if len(line) > 1 and "::" in line[0]}


def run_examples(pytester, files, *options):
    if not (pytester.path / "example_kernels").exists():
        shutil.copytree(REPOSITORY / "example_kernels", pytester.path / "example_kernels")
    paths = [f"example_kernels/{name}" for name in files]
    result = pytester.runpytest_subprocess("-v", *paths, *options)
    assert result.ret == 0
    ends = outcomes(result)
    return {test: ends[test] for test in ends if not any(name in test for name in EMULATOR_ONLY)}


@pytest.mark.parametrize("sdk", ["own", "separate", "other version"])
def test_the_examples_end_the_same_on_both_back_ends(
    pytester, host, interpreters, monkeypatch, tmp_path, sdk
):
    files = os.environ.get("PYTEST_NKI_EXAMPLES", "test_gather.py").split()
    if sdk == "other version":
        if (python := standins.other_python()) is None:
            pytest.skip(
                "needs another Python version with NumPy and ml_dtypes, "
                f"on PATH or in {standins.OTHER_PYTHON_VARIABLE}"
            )
        interpreters = standins.make_interpreters(tmp_path, python)
    options = [
        f"--nki-compiler-python={interpreters.compiler}",
        f"--nki-runtime-python={interpreters.runtime}",
    ]
    if sdk == "own":
        monkeypatch.setenv("PYTHONPATH", host.with_sdk_in_own_interpreter()["PYTHONPATH"])
        options = []
    emulated = run_examples(pytester, files, "--nki-backend=emulator")
    assert not host.events("init")
    # The stand-in computes as the emulator does, so only this shows whose nki the worker had.
    assert len(host.events("import")) == (sdk == "own")
    assert {"PASSED", "XFAIL"} <= set(emulated.values())
    assert run_examples(pytester, files, "--nki-require=neuron", *options) == emulated


def test_a_fault_on_the_device_gets_its_line_from_the_emulator(
    pytester, project, host, sdk_options
):
    host.change(execute={"victim": "NRT_EXEC_OOB", "swap": "miscompute"})
    result = pytester.runpytest(project(FAULTS), *sdk_options)
    result.assert_outcomes(failed=3, xfailed=2, passed=1)
    result.stdout.fnmatch_lines(
        [
            "*NRT_EXEC_OOB (1006): *",
            "*--> kernels.py:* in gather",
            "*index 77 *",
            "*core dump: 2 files",
            "*ran on: neuron, trn2, LNC 1, nd0:nc0, * line found by replaying on the emulator",
            "*ran on: neuron, * replaying on the emulator did not reproduce it",
            "*emulator agrees with*",
        ]
    )
    (kept,) = pytester.path.glob("nki-artifacts/run-*/test_oob*")
    assert {"kernel.neff", "runtime.log", "core-dump"} <= {path.name for path in kept.rglob("*")}


@pytest.mark.parametrize(
    ("missing", "fix"),
    [
        ("compiler", "pip install neuronx-cc"),
        ("nki", "--nki-compiler-python"),
        ("nrtpy", "--nki-runtime-python"),
        ("numpy", "needs NumPy and the SDK"),
        ("libnrt", "aws-neuronx-runtime-lib"),
        ("driver", "aws-neuronx-dkms"),
        ("device", "--device=/dev/neuron0"),
    ],
)
def test_each_missing_part_is_named_once(
    pytester, project, host, interpreters, tmp_path, missing, fix
):
    compiler, runtime = interpreters.compiler, interpreters.runtime
    if missing == "compiler":
        compiler = standins.make_interpreter(tmp_path / "bare", ["nki"])
    if missing == "numpy":
        compiler = standins.make_interpreter(tmp_path / "bare", ["nki"], libraries=())
    compiler = runtime if missing == "nki" else compiler
    runtime = compiler if missing == "nrtpy" else runtime
    host.change(missing=[missing])
    options = [f"--nki-compiler-python={compiler}", f"--nki-runtime-python={runtime}"]
    result = pytester.runpytest(project(COPIES.format(count=3)), "--nki-backend=neuron", *options)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert "passed" not in result.parseoutcomes()
    assert sum("help:" in line and fix in line for line in result.outlines) == 1


@pytest.mark.parametrize(
    ("listed", "words"),
    [(True, "this pytest process itself holds the"), (False, "it may be this pytest process")],
)
def test_a_direct_call_that_holds_the_cores_is_named(
    pytester, project, host, monkeypatch, listed, words
):
    host.change(lists_processes=listed)
    monkeypatch.setenv("PYTHONPATH", host.with_sdk_in_own_interpreter()["PYTHONPATH"])
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn2")
    direct = "def test_direct():\n    assert_close(copy[2](X), X)\n"
    result = pytester.runpytest_subprocess(project(direct + COPIES.format(count=1)))
    assert result.parseoutcomes()["passed"] == 1
    result.stdout.fnmatch_lines([f"*{words}*"])


def test_a_direct_call_is_told_that_our_worker_has_its_core(pytester, project, host, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", host.with_sdk_in_own_interpreter()["PYTHONPATH"])
    direct = "def test_direct():\n    copy[2](X)\n"
    result = pytester.runpytest_subprocess(project(COPIES.format(count=1) + direct))
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*the worker of an earlier nki_run holds a core*"])


def test_compiled_and_loaded_kernels_name_their_tensors_alike(pytester, project, host, sdk_options):
    host.change(nki_version="")
    project("""
import ml_dtypes

def test_it(nki_compile, nki_load, nki_device):
    tiny = X.astype(ml_dtypes.float8_e4m3)
    compiled = nki_compile(overwrite, tiny.copy(), tiny)
    loaded = [nki_load(compiled.neff)] if nki_device.backend == "neuron" else []
    for each in [compiled, *loaded]:
        assert sorted(each.inputs) == ["source", "target"]
        assert each.outputs["target"].dtype == tiny.dtype
""")
    for options in ([], ["--nki-backend=emulator", "--nki-compile"]):
        result = pytester.runpytest_subprocess(*sdk_options, *options)
        result.assert_outcomes(passed=1)
        result.stdout.fnmatch_lines(["overwrite is compiled at every launch: the version of nki*"])


def test_the_device_option_beats_a_module_that_sets_the_target(
    pytester, project, host, sdk_options
):
    project("from stubborn import kernel\ndef test_it(nki_run):\n    nki_run(kernel, X)")
    pytester.makepyfile(
        stubborn="""
        import os
        os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"] = "trn1"
        from kernels import in_hbm, in_sbuf
        def kernel(source):
            return in_hbm(in_sbuf(source))
        """
    )
    host.change(missing=["device", "libnrt"])
    result = pytester.runpytest_subprocess("--nki-device=trn3", "--nki-compile", *sdk_options)
    result.assert_outcomes(passed=1)
    assert [event["target"] for event in host.events("compile")] == ["trn3"]


def test_only_what_changed_is_compiled_again_even_in_a_copy_of_the_project(
    pytester, project, host, sdk_options, monkeypatch, tmp_path
):
    project(
        """
from makers import make_fill

def test_copy(nki_run):
    assert_close(nki_run(copy, X), X)

def test_fill(nki_run):
    assert nki_run(make_fill(1.0), X).min() > 0
"""
    )
    pytester.makepyfile(
        makers="""
        from kernels import filled, in_hbm
        def make_fill(value):
            def fill(like):
                return in_hbm(filled(like.shape, value, like.dtype))
            return fill
        """
    )

    def compiled_by(*options, outcome="passed"):
        before = len(host.compiled())
        result = pytester.runpytest("--nki-cache-dir=neffs", *sdk_options, *options)
        result.assert_outcomes(**{outcome: 2})
        return host.compiled()[before:]

    def edit(name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))

    host.change(missing=["device", "libnrt"])
    assert compiled_by("--nki-compile-only", outcome="skipped") == ["copy", "fill"]
    assert len(list(pytester.path.glob("nki-artifacts/*/*/**/kernel.neff"))) >= 2

    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep)  # another host: look again
    monkeypatch.chdir(shutil.copytree(pytester.path, tmp_path / "copy"))
    host.change(missing=[])
    edit("test_it.py", "(copy, X), X)", "(copy, X + 1), X + 1)")
    assert compiled_by("--nki-require=neuron") == []
    edit("test_it.py", "make_fill(1.0)", "make_fill(2.50)")
    assert compiled_by() == ["fill"]
    edit("kernels.py", "value=value)", "value=value * 2)")
    assert compiled_by() == ["fill"]
    edit("test_it.py", "def test_copy", "@nki_options(cc_flags=['-O1'])\ndef test_copy")
    assert compiled_by() == ["copy"]


def test_more_workers_than_cores_compile_once_and_take_turns(pytester, project, host, sdk_options):
    workers = int(os.environ.get("PYTEST_NKI_WORKERS", "4"))
    project(COPIES.format(count=6 * workers))
    host.change(family="trn1", compile={"copy": "sleep:1"}, execute={"copy": "sleep:0.1"})
    result = pytester.runpytest_subprocess("-v", f"-n{workers}", *sdk_options)
    result.assert_outcomes(passed=6 * workers)
    assert host.compiled() == ["copy"]
    assert not host.events("busy")
    assert {event["cores"][0] for event in host.events("execute")} == {0, 1}
    assert len({line.split()[0] for line in result.outlines if " PASSED " in line}) == workers
    assert workers <= len(host.events("init")) == len(host.events("close"))


def test_a_remote_worker_needs_none_of_the_controllers_folders(
    pytester, project, host, sdk_options, tmp_path
):
    project(COPIES.format(count=2) + FAULTS.partition("@nki_expect_oob")[0])
    remote = shutil.copytree(pytester.path, tmp_path / "remote")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    serve = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with (
        (tmp_path / "server.log").open("w") as log,
        subprocess.Popen(serve, cwd=remote, stdout=log) as server,
    ):
        try:
            wait_until(lambda: "Accept loop" in Path(log.name).read_text())
            gateway = ["--dist=load", f"--tx=socket={address}//chdir={remote}"]
            options = ["--nki-json=report.json", "--nki-require=neuron", *sdk_options]
            result = pytester.runpytest_subprocess(*gateway, *options)
        finally:
            server.kill()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*index 77 *", "*ran on: neuron, trn2*"])
    assert "NRT_EXEC_OOB" in json.dumps(json.loads(Path("report.json").read_text()))
    assert list(remote.glob("nki-artifacts/*/test_oob*/**/runtime.log"))
    assert not (pytester.path / "nki-artifacts").exists()


@pytest.mark.parametrize(
    ("stage", "ending"),
    [("execute", signal.SIGKILL), ("compile", signal.SIGKILL), ("execute", signal.SIGINT)],
)
def test_nothing_outlives_pytest(pytester, project, host, sdk_options, tmp_path, stage, ending):
    cache = project("def test_it(nki_run):\n    nki_run(victim, X)")
    host.change(**{stage: {"victim": "hang"}})
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "pytest", "--nki-no-cache" if stage == "compile" else cache]
    with subprocess.Popen(
        [*command, *sdk_options],
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            (hanging,) = wait_until(lambda: host.events("hanging"))
            family = descendants_of(run.pid)
            assert hanging["pid"] in family
            run.send_signal(ending)
            run.wait(60)
        finally:
            run.kill()
    wait_until(lambda: not any(map(is_alive, family)), 15)
    assert leases.holder_of("nd0:nc0") is None
    assert len(host.events("close")) == len(host.events("init"))  # it was stopped gently
    assert not list(scratch.glob("*/output.log"))


def descendants_of(ancestor):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(status.parent.name)] = int(
                status.read_text().rpartition(") ")[2].split()[1]
            )
        except (OSError, IndexError):
            continue
    family = {ancestor}
    while younger := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= younger
    return family - {ancestor}
