import gc
import threading
import weakref

import numpy as np
import pytest

from pytest_nki.artifacts import recorder as limits
from pytest_nki.artifacts.outputs import follow
from pytest_nki.artifacts.reading import KeptFolder
from pytest_nki.artifacts.recorder import Recorder
from pytest_nki.artifacts.run_folder import RunFolder
from pytest_nki.core.device import DEVICES
from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.regression.comparison import compare


@pytest.fixture
def recorder(tmp_path):
    run = RunFolder(tmp_path / "artifacts", "id")
    yield Recorder(run, "test_x.py::test_x", "test_x")
    run.close()


def bump(x, *ignored):
    x += 1
    return x * 2


def launch(recorder, *args, **result):
    """Plays the back end, with a NumPy function for a kernel."""
    slot = recorder.next_launch()
    slot.before(Launch(Kernel(bump), args, {}, DEVICES["trn2"], slot.folder))
    outputs = bump(*args)
    slot.after(LaunchResult(outputs, **result))
    return outputs


def mismatch(recorder, actual):
    recorder.note_mismatch(*compare(actual, np.full(actual.shape, -5.0)).mismatches)


def lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_a_passing_test_writes_nothing(recorder, tmp_path):
    launch(recorder, np.zeros(2))
    recorder.discard()
    assert list(tmp_path.iterdir()) == []


def test_discarding_removes_what_a_back_end_wrote(recorder):
    folder = recorder.next_launch().folder()
    (folder / "kernel.neff").touch()
    assert recorder.contents() == "kernel.neff"
    recorder.discard()
    assert not folder.parent.exists()


def test_a_kept_folder_holds_the_launch_as_it_was(recorder):
    x = np.array([1.0, 2.0])
    output = launch(recorder, x, history=lambda: ["dma_copy"], fault_operands={"src": np.ones(1)})
    mismatch(recorder, output)
    x[:] = output[:] = 99
    path = recorder.keep("the report \x1b[2J")
    folder = KeptFolder(path)
    (kept,) = folder.test.launches
    assert lists(folder.call(kept).arrays) == {"x": [1, 2]}
    assert lists(folder.outputs(kept)) == {"output": [4, 6], "x (written)": [2, 3]}
    assert [each.tolist() for each in folder.compared(*folder.test.mismatches)] == [
        [4, 6],
        [-5, -5],
    ]
    assert (path / "report.txt").read_text() == "the report \\x1b[2J\n"
    assert (path / "launch-1/instructions.txt").read_text() == "dma_copy\n"
    assert np.load(path / "launch-1/operands.npz")["src"] == 1
    assert "def bump(" in next(path.glob("source/**/test_recorder.py.src")).read_text()
    assert folder.test.versions["numpy"] == np.__version__
    assert folder.test.settings["backend"] == "auto"


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y,
        lambda y: y.T,
        lambda y: y[1:, ::-2],
        lambda y: y[2, 1, ...],
        lambda y: y.reshape(-1)[3:],
        lambda y: y.astype(np.float32),
        lambda y: y.copy().reshape(2, 6),
    ],
)
def test_a_view_or_cast_of_an_output_can_be_taken_again(recorder, view):
    output = launch(recorder, np.arange(12.0).reshape(3, 4))
    mismatch(recorder, view(output))
    origin = KeptFolder(recorder.keep("")).test.mismatches[0].origin
    other = np.random.default_rng(0).random((3, 4))
    assert np.array_equal(follow(origin, other, view(output)), view(other))


def test_a_computed_or_changed_value_has_no_origin(recorder):
    output = launch(recorder, np.arange(4.0))
    mismatch(recorder, output + 1)
    output *= 3
    mismatch(recorder, output)
    assert [each.origin for each in KeptFolder(recorder.keep("")).test.mismatches] == [None, None]


def test_many_launches_keep_the_faulty_and_the_latest_and_say_so(recorder):
    launch(recorder, np.zeros(1), diagnostics=[Diagnostic.of("NRT_EXEC_OOB", "out")])
    for _ in range(999):
        launch(recorder, np.zeros(1))
    path = recorder.keep("report")
    numbers = [each.number for each in KeptFolder(path).test.launches]
    assert numbers == [1, *range(970, 1001)]
    assert "not kept, to bound memory: 968 earlier launches" in (path / "report.txt").read_text()


def test_large_launches_are_let_go(recorder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    outputs = [weakref.ref(launch(recorder, np.zeros(200))) for _ in range(10)]
    gc.collect()
    assert [each() is not None for each in outputs] == [False] * 8 + [True] * 2


def test_a_call_that_cannot_travel_still_keeps_its_arrays(recorder):
    launch(recorder, np.array([7.0]), threading.Lock())
    path = recorder.keep("report")
    assert np.load(path / "launch-1/inputs.npz")["x"] == 7
    assert "launch 1 cannot be replayed: `args[1]`" in (path / "report.txt").read_text()


def test_a_second_failure_adds_to_the_folder(recorder):
    for report in ("first", "second"):
        launch(recorder, np.zeros(1))
        path = recorder.keep(report)
    recorder.discard()
    assert [each.number for each in KeptFolder(path).test.launches] == [1, 2]
    assert (path / "report.txt").read_text() == "first\n\nsecond\n"


def test_a_mismatch_after_a_launch_from_the_cache_keeps_the_neff(recorder, tmp_path):
    cached = tmp_path / "cached.neff"
    cached.write_bytes(b"compiled")
    mismatch(recorder, launch(recorder, np.zeros(2), neff=cached))
    folder = recorder.keep("wrong", failed=True)
    assert (folder / "launch-1" / "kernel.neff").read_bytes() == b"compiled"
