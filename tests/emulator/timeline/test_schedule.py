"""What waits for what. On trn2, 960 float32 columns take Vector 1 us, and Scalar 0.8 us."""

import numpy as np
import pytest

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.emulator.analysis.timeline.dependences import Accesses, dependences
from pytest_nki.emulator.analysis.timeline.scheduler import start_times
from tests.emulator.support import nisa, nl
from tests.emulator.timeline.support import DMA_START_US, LAUNCH_US, estimate, hbm, slices, tile

with provided_modules(even_over_sdk=True):
    import neuronxcc.nki as legacy_nki
    import neuronxcc.nki.language as legacy_nl


def test_a_chain_adds_up_with_each_engines_delay():
    def kernel():
        values = nl.load(hbm(128, 960))
        nisa.tensor_scalar(values, values, nl.add, 1.0)
        nisa.activation(values, nl.exp, values)
        nl.store(hbm(128, 960), values)

    transfer = DMA_START_US + 8 * (3840 / 23 + 10) / 1000
    expected = LAUNCH_US + 2 * transfer + (100 + 960) / 960 + (200 + 960) / 1200
    assert estimate(kernel).total_us == pytest.approx(expected)


def test_a_kernel_without_instructions_takes_a_launch():
    assert estimate(lambda: None).total_us == LAUNCH_US


def waits(first, second, make=lambda: tile(3840)):
    """Whether Scalar, which works on `second`, waits for Vector's write of `first`."""

    def kernel():
        shared = make()
        nisa.memset(first(shared), 1.0)
        nisa.activation(second(shared), nl.exp, second(shared))

    (_, written), (started, _) = slices(kernel)
    return started >= written


def blocks():
    return nl.ndarray((128, 4, 960), nl.float32)


@pytest.mark.parametrize(
    ("first", "second", "make", "expected"),
    [
        (np.s_[:, :960], np.s_[:, 960:], lambda: tile(3840), False),
        (np.s_[:, :961], np.s_[:, 960:], lambda: tile(3840), True),
        (np.s_[:64], np.s_[64:], lambda: tile(3840), False),
        (np.s_[:128], np.s_[64:], lambda: tile(3840), True),
        (np.s_[:, :, :480], np.s_[:, :, 480:], blocks, False),
        (np.s_[:, :, :480], np.s_[:, 3, 479:], blocks, True),
        (np.s_[:, 1], np.s_[:, 2], blocks, False),
    ],
)
def test_only_shared_bytes_make_a_dependence(first, second, make, expected):
    assert waits(lambda whole: whole[first], lambda whole: whole[second], make) == expected


@pytest.mark.parametrize(("address", "expected"), [(3836, True), (3840, False)])
def test_placed_tiles_depend_on_one_another_by_address(address, expected):
    def kernel():
        first, second = tile(960, address=(0, 0)), tile(960, address=(0, address))
        nisa.memset(first, 1.0)
        nisa.activation(second, nl.exp, tile(960))

    (_, written), (started, _) = slices(kernel)
    assert (started >= written) == expected


@pytest.mark.parametrize(("column", "expected"), [(959, True), (960, False)])
def test_a_load_waits_for_a_store_to_the_same_part_of_hbm(column, expected):
    def kernel():
        scratch = hbm(128, 1920)
        nl.store(scratch[:, :960], tile(960))
        nl.load(scratch[:, column : column + 960])

    (_, stored), (started, _) = slices(kernel)
    assert started == pytest.approx(stored + DMA_START_US * expected, abs=0.002)


def test_a_ready_instruction_passes_one_that_waits():
    def kernel():
        loaded = nl.load(hbm(128, 960))
        nisa.tensor_copy(tile(960), loaded)
        nisa.memset(tile(960), 1.0)

    _, (waiting, _), (_, independent) = slices(kernel)
    assert independent < waiting


def pipeline(columns, reuse, passes=24):
    source, output = hbm(passes, 128, columns), hbm(passes, 128, columns)
    outside = tile(columns)
    for each in range(passes):
        values = outside if reuse else tile(columns)
        nisa.dma_copy(values, source[each])
        nisa.activation(values, nl.exp, values)
        nisa.dma_copy(output[each], values)


def test_a_reused_tile_stalls_its_next_writer():
    reused, fresh = estimate(pipeline, 2048, True), estimate(pipeline, 2048, False)
    assert reused.busy_us == fresh.busy_us
    [busy] = fresh.busy_us
    assert reused.total_us - LAUNCH_US > busy["dma"] + busy["scalar"] + 48 * DMA_START_US
    assert fresh.total_us - LAUNCH_US < 1.05 * busy["dma"]


def test_a_tile_too_large_for_a_second_buffer_stalls_like_a_reused_one():
    columns = 30_000  # 120 kB of SBUF's 229
    reused, fresh = (estimate(pipeline, columns, each, 3).total_us for each in (True, False))
    assert fresh == reused


def test_spilling_does_not_take_a_small_tiles_buffers():
    def kernel(count):
        large = [nl.ndarray((128, 30_000), nl.float32) for _ in range(count)]
        for each in large:
            nisa.memset(each[:, :1], 0.0)
        pipeline(64, reuse=False)
        for each in large:
            nisa.memset(each[:, :1], 0.0)

    fits, spills = estimate(kernel, 1), estimate(kernel, 2)
    assert "lower bound" in spills.caveats[0]
    assert spills.total_us == pytest.approx(fits.total_us)


def test_a_second_psum_tile_hides_the_eviction():
    def kernel(count):
        left, right = tile(128, nl.bfloat16), tile(512, nl.bfloat16)
        totals = [tile(512, buffer=nl.psum) for _ in range(count)]
        for each in range(40):
            for step in range(4):
                nisa.nc_matmul(totals[each % count], left, right, accumulate=step > 0)
            nisa.tensor_copy(tile(512), totals[each % count])

    one, two = estimate(kernel, 1), estimate(kernel, 2)
    assert one.total_us - LAUNCH_US > one.busy_us[0]["tensor"] + one.busy_us[0]["vector"]
    assert two.total_us - LAUNCH_US < 1.05 * two.busy_us[0]["tensor"]


def test_a_matmul_that_waits_for_its_input_pays_for_loading_the_stationary_tile():
    def kernel():
        left, right = nl.load(hbm(128, 128, dtype=nl.bfloat16)), tile(512, nl.bfloat16)
        for _ in range(3):
            nisa.nc_matmul(tile(512, buffer=nl.psum), left, right)

    assert estimate(kernel).busy_us[0]["tensor"] == pytest.approx((3 * 512 + 32) / 2400, abs=1e-6)


def test_a_legacy_assignment_carries_its_dependence():
    @legacy_nki.jit
    def kernel(x):
        held = legacy_nl.ndarray(x.shape, x.dtype)
        held[...] = legacy_nl.load(x)
        held[...] = legacy_nl.exp(held)
        legacy_nl.store(x, held)

    load, exp, store = slices(kernel, np.zeros((128, 960), np.float32))
    assert load[1] < exp[0] < exp[1] < store[0]


def slow_on_core_0():
    values = tile(960)
    for _ in range(20 if nl.program_id(0) == 0 else 1):
        nisa.memset(values, 1.0)
    return values


def test_a_barrier_holds_a_core_back_until_the_other_has_stored():
    def kernel():
        shared, core = hbm(2, 128, 960, buffer=nl.shared_hbm), nl.program_id(0)
        nl.store(shared[core], slow_on_core_0())
        nisa.core_barrier(shared, (0, 1))
        nl.load(shared[1 - core])

    times = slices(kernel, lnc=2)
    slow_store, fast_load = sorted(times[:22])[-2], max(times[22:])
    assert slow_store[1] > 20
    assert fast_load[0] == pytest.approx(slow_store[1] + DMA_START_US, abs=0.002)


@pytest.mark.parametrize("pipes", [(0, 1), (1, 0)])
def test_a_receipt_waits_for_the_other_cores_message(pipes):
    def kernel():
        peer, sent = 1 - nl.program_id(0), slow_on_core_0()
        received = [tile(960), tile(960)]
        for pipe in pipes if peer else (0, 1):
            nisa.sendrecv(sent, received[pipe], peer, peer, pipe)
        if not peer:
            for _ in range(30):
                nisa.activation(received[0], nl.exp, received[0])

    found = estimate(kernel, lnc=2)
    assert found.total_us - LAUNCH_US > found.busy_us[0]["vector"] + found.busy_us[1]["scalar"] > 43


def test_cores_that_never_meet_do_not_wait():
    found = estimate(lambda: slow_on_core_0() and None, lnc=2)
    assert [core["vector"] for core in found.busy_us] == pytest.approx([20, 1])
    assert found.total_us == pytest.approx(LAUNCH_US + 20 * (1 + 100 / 960))


def test_a_dynamic_loop_costs_the_passes_that_it_makes():
    def kernel(count):
        trips = nisa.register_alloc()
        nisa.register_load(trips, nl.load(count))
        for _ in nl.dynamic_range(trips):
            nisa.activation(tile(960), nl.exp, tile(960))

    counts = (np.full((1, 1), each, np.int32) for each in (0, 5))
    assert [estimate(kernel, each).busy_us[0]["scalar"] for each in counts] == pytest.approx([0, 4])


@pytest.mark.parametrize(("seed", "side"), [(0, 4), (1, 4), (2, 5), (3, 60)])
def test_dependences_order_every_conflict_and_nothing_else(seed, side):
    random, count = np.random.default_rng(seed), 80
    top, left = random.integers(0, side, (2, count))
    bottom, right = top + random.integers(1, side, count), left + random.integers(1, side, count)
    storage, writes = random.integers(0, 2, count), random.random(count) < 0.4
    accesses = Accesses(np.arange(count), storage, writes, top, bottom, left, right)
    meet = (top[:, None] < bottom) & (left[:, None] < right)
    conflict = np.triu(
        meet & meet.T & (storage[:, None] == storage) & (writes[:, None] | writes), 1
    )
    ordered = np.zeros((count, count), bool)
    ordered[dependences(accesses)] = True
    # Finely cut memory is tracked more coarsely, which may add dependences.
    assert side > 5 or not (ordered & ~conflict).any()
    for middle in range(count):
        ordered |= ordered[:, [middle]] & ordered[middle]
    assert not (conflict & ~ordered).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_schedule_keeps_its_dependences_and_leaves_no_engine_idle(seed):
    random, count = np.random.default_rng(seed), 120
    lane, duration = random.integers(0, 3, count), random.integers(1, 9, count).astype(float)
    delay = random.integers(0, 3, count).astype(float)
    earlier, later = np.nonzero(np.triu(random.random((count, count)) < 0.03, 1))
    start = start_times(lane, duration, delay, earlier, later)
    end = start + duration
    for each in range(count):
        ready = end[earlier[later == each]].max(initial=0) + delay[each]
        others = (lane == lane[each]) & (np.arange(count) != each)
        assert start[each] >= ready
        assert not (others & (start < end[each]) & (end > start[each])).any()
        filled = (np.minimum(end, start[each]) - np.maximum(start, ready)).clip(0)[others].sum()
        assert filled == start[each] - ready
