"""The sizes of SBUF, PSUM, HBM and the host; and where a compute engine may start."""

import numpy as np
import pytest

from pytest_nki.emulator.sanitizers import capacity
from tests.emulator.support import failure, launch, line_of, nisa, nl, store

KIB = 1024


def filled(size, buffer=nl.sbuf, partitions=128, address=None):
    tile = nl.ndarray((partitions, size), nl.uint8, buffer, address=address)
    nisa.memset(tile[:, :1], 0)
    return tile


def codes(kernel, *args, **options):
    return [each.code for each in launch(kernel, *args, **options).diagnostics]


@pytest.mark.parametrize(
    ("device", "buffer", "size"),
    [
        ("inf2", nl.sbuf, 176 * KIB),
        ("trn2", nl.sbuf, 208 * KIB - 8),
        ("trn3", nl.sbuf, 240 * KIB - 8),
        ("trn3", nl.psum, 16 * KIB),
    ],
)
def test_one_tile_may_fill_its_buffer_and_no_more(device, buffer, size):
    def kernel(size, address):
        return store(filled(size, buffer, 1, address)[:, :1])

    assert codes(kernel, size, None, device=device) == []
    assert codes(kernel, size + 1, None, device=device) == [f"{buffer.name}-overflow"]
    assert codes(kernel, 2048, (0, size - 2048), device=device) == []
    diagnostic = failure(kernel, 2049, (0, size - 2048), device=device)
    assert diagnostic.code == f"{buffer.name}-overflow"
    assert "nl.ndarray" in line_of(diagnostic)


def test_the_operands_of_one_instruction_must_fit_together():
    def kernel(size, partitions):
        first, second = filled(size, nl.sbuf, partitions), filled(size, nl.sbuf, partitions)
        nisa.tensor_copy(second[:, :1], first[:, :1])
        return store(second[:, :1])

    assert codes(kernel, 103 * KIB, 128) == []
    assert codes(kernel, 104 * KIB, 64) == []  # one can lie above the other
    diagnostic = failure(kernel, 104 * KIB, 128)
    assert diagnostic.code == "sbuf-overflow"
    assert "tensor_copy" in line_of(diagnostic)


def test_a_live_set_over_capacity_warns_with_the_largest_tiles():
    def all_at_once():
        tiles = [filled(20 * KIB) for _ in range(11)]
        return [store(tile[:, :1]) for tile in tiles]

    def one_by_one():
        return [store(filled(20 * KIB)[:, :1]) for _ in range(11)]

    [warning] = launch(all_at_once).diagnostics
    assert (warning.code, warning.severity) == ("sbuf-pressure", "warning")
    assert warning.evidence[0].startswith("225,280 bytes: 11 x `tile` (uint8[128, 20480])")
    assert codes(one_by_one) == []
    assert codes(all_at_once, device="trn3") == []
    assert codes(all_at_once, allow=["sbuf-pressure"]) == []


def test_a_tensor_past_the_hbm_is_refused_without_allocating_it():
    assert failure(lambda: nl.ndarray((2**20, 2**20), nl.int8, nl.shared_hbm)).number == 4
    huge = np.broadcast_to(np.float32(0), (2**20, 2**20))
    assert failure(lambda tensor: tensor, huge).code == "NRT_RESOURCE"
    assert failure(lambda: nl.ndarray((128, 2**40), nl.int8)).code == "sbuf-overflow"
    assert failure(lambda: nl.ndarray((2**40, 8), nl.int8)).code in ("tile-shape", "host-memory")


def test_tensors_past_the_host_limit_are_refused(monkeypatch):
    monkeypatch.setattr(capacity, "host_limit", lambda: 5 * 2**20)

    def kernel(keep):
        kept = []
        for _ in range(4):
            scratch = nl.ndarray((2**21,), nl.int8, nl.private_hbm)
            kept += [scratch] * keep

    assert codes(kernel, 0) == []
    assert (failure(kernel, 1).code, failure(kernel, 1).phase) == ("host-memory", "setup")


@pytest.mark.parametrize(
    ("start", "count", "allowed"),
    [
        (0, 128, True),
        (64, 64, True),
        (96, 32, True),
        (32, 1, True),
        (1, 1, False),
        (32, 33, False),
        (32, 96, False),
    ],
)
def test_start_partitions(start, count, allowed):
    def kernel():
        rows = nl.ndarray((128, 4), nl.float32)[start : start + count]
        nisa.memset(rows, 0.0)
        return store(rows)

    assert codes(kernel) == ([] if allowed else ["start-partition"])


def test_operands_need_the_same_partitions():
    def kernel():
        tile = filled(1)
        nisa.tensor_tensor(tile, tile, tile[:1], nl.add)

    diagnostic = failure(kernel)
    assert diagnostic.code == "tile-shape"
    assert "`data1` has 128, `data2` has 1" in diagnostic.message
