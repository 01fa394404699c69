"""Two cores: their schedule, ``sendrecv`` and ``deadlock``."""

import threading

import numpy as np
import pytest

from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run

ROWS = np.arange(16, dtype=np.float32).reshape(2, 8)


@pytest.fixture(autouse=True)
def no_thread_outlives_a_launch():
    before = threading.active_count()
    yield
    assert threading.active_count() == before


def exchange(tensor, pipes, use_at_once=False):
    core = nl.program_id()
    output = nl.ndarray((2, 2, 8), nl.float32, nl.shared_hbm)
    tile = load(tensor[core : core + 1])
    received = {}
    for pipe in pipes[core]:
        nisa.tensor_scalar(tile, load(tensor[core : core + 1]), nl.add, 100.0 * pipe)
        received[pipe] = nl.ndarray((1, 8), nl.float32)
        nisa.sendrecv(tile, received[pipe], 1 - core, 1 - core, pipe)
        if use_at_once:
            nisa.dma_copy(output[pipe, core], received[pipe])
    for pipe, values in received.items():
        nisa.dma_copy(output[pipe, core], values)
    return output


@pytest.mark.parametrize("pipes", [((0, 1), (0, 1)), ((0, 1), (1, 0))])
def test_sendrecv_swaps_tiles_pipe_by_pipe(pipes):
    np.testing.assert_array_equal(run(exchange, ROWS, pipes, lnc=2), [ROWS[::-1], ROWS[::-1] + 100])


def test_each_core_needing_the_others_later_pipe_is_a_deadlock():
    diagnostic = failure(exchange, ROWS, ((0, 1), (1, 0)), True, lnc=2)
    assert diagnostic.code == "deadlock"
    assert diagnostic.evidence[0].startswith("core 0 waits in sendrecv for core 1 on pipe 0 at ")
    assert diagnostic.evidence[1].startswith("core 1 waits in sendrecv for core 0 on pipe 1 at ")


def test_pipes_that_never_match_are_a_deadlock():
    assert failure(exchange, ROWS, ((0,), (1,)), lnc=2).code == "deadlock"


@pytest.mark.parametrize("waiter", [0, 1])
def test_a_barrier_on_one_core_is_a_deadlock(waiter):
    def kernel(tensor):
        if nl.program_id() == waiter:
            nisa.core_barrier(tensor, (0, 1))
        return tensor

    diagnostic = failure(kernel, ROWS, lnc=2)
    assert (diagnostic.code, line_of(diagnostic)) == (
        "deadlock",
        "nisa.core_barrier(tensor, (0, 1))",
    )
    assert diagnostic.evidence[1 - waiter] == f"core {1 - waiter} has finished"


def test_the_schedule_is_fixed():
    steps = []

    def kernel(tensor):
        for step in range(3):
            steps.append((nl.program_id(), step, nl.num_programs(), nl.program_ndim()))
            nisa.core_barrier(tensor, (0, 1))
        return tensor

    run(kernel, ROWS, lnc=2)
    assert [step[:2] for step in steps] == [(0, 0), (1, 0), (1, 1), (0, 1), (0, 2), (1, 2)]
    assert {step[2:] for step in steps} == {(2, 1)}
    assert run(lambda: (nl.program_id(0), nl.num_programs(), nl.program_ndim())) == (0, 1, 0)


@pytest.mark.parametrize("core", [0, 1])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_on_one_core_releases_the_other(core, error):
    def kernel(tensor):
        nisa.core_barrier(tensor, (0, 1))
        if nl.program_id() == core:
            raise error("stop")
        nisa.core_barrier(tensor, (0, 1))

    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            launch(kernel, ROWS, lnc=2)
    else:
        [diagnostic] = launch(kernel, ROWS, lnc=2).diagnostics
        assert diagnostic.message == "ValueError: stop"


@pytest.mark.parametrize("core", [0, 1])
def test_the_time_limit_finds_the_core_that_spins(core):
    def kernel(tensor):
        nisa.core_barrier(tensor, (0, 1))
        while nl.program_id() == core:
            pass
        nisa.core_barrier(tensor, (0, 1))

    assert failure(kernel, ROWS, lnc=2, timeout=0.05).code == "NRT_TIMEOUT"


def test_joining_cores_needs_two_of_them():
    def kernel(tensor):
        nisa.core_barrier(tensor, (0, 1))

    assert "needs two cores" in failure(kernel, ROWS).message
    assert "needs NeuronCore-v3" in failure(kernel, ROWS, device="trn1").message


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"dst": ((1, 300), nl.int32)}, "wrong-dtype"),
        ({"dst": ((2, 150), nl.float32)}, "tile-shape"),
        ({"dst": ((1, 300), nl.float32, nl.psum)}, "wrong-buffer"),
        ({"dma_engine": nisa.dma_engine.gpsimd_dma}, "tile-shape"),
        ({"send_to_rank": 2}, "unsupported-on-device"),
    ],
)
def test_sendrecv_refusals(change, code):
    def kernel():
        other = 1 - nl.program_id()
        arguments = {"send_to_rank": other, "recv_from_rank": other, "pipe_id": 0, **change}
        arguments["dst"] = nl.ndarray(*change.get("dst", ((1, 300), nl.float32)))
        nisa.sendrecv(nl.ndarray((1, 300), nl.float32), **arguments)

    assert failure(kernel, lnc=2).code == code
