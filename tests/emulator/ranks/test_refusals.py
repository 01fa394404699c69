"""The rules of collectives, and what the sanitizers find across ranks."""

import threading

import numpy as np
import pytest

from tests.emulator.ranks.support import copied, everyone, ncc, on_each, results, scratch, shares
from tests.emulator.support import failure, line_of, nisa, nl

PAIR, FOUR, X = everyone(2), everyone(4), shares(2, 4, 2)


def hbm(*shape, dtype=nl.float32):
    return [copied(nl.zeros(shape or (4, 2), dtype))]


def sbuf(*shape, buffer=nl.sbuf):
    return [nl.zeros(shape or (4, 2), nl.float32, buffer)]


def meta(*shape, dtype=nl.uint32):
    return hbm(*shape, dtype=dtype)[0]


def prepare():
    return ncc.all_to_all_v_prepare(hbm(), hbm(), PAIR, meta(3, 2))


def ring(channels, ids):
    tensors = [[hbm() for _ in range(channels)] for _ in range(2)]
    ncc.collective_permute_implicit(*tensors, PAIR, ids)


def in_group(lists):
    return lambda x: ncc.all_reduce(hbm(), hbm(), ncc.ReplicaGroup(lists), nl.add)


UNSUPPORTED = "unsupported-on-device"
REFUSALS = {
    "is an input": ("wrong-buffer", lambda x: ncc.all_reduce([x], hbm(), PAIR, nl.add)),
    "`dsts[0]` is an input": ("wrong-buffer", lambda x: ncc.all_to_all(hbm(), [x[:]], PAIR, 0)),
    "all in HBM or all in SBUF": (
        "wrong-buffer",
        lambda x: ncc.all_reduce(hbm(), sbuf(), PAIR, nl.add),
    ),
    "psum": ("wrong-buffer", lambda x: ncc.all_reduce(sbuf(buffer=nl.psum), sbuf(), PAIR, nl.add)),
    "several tensors": (
        "wrong-buffer",
        lambda x: ncc.all_reduce(sbuf() * 2, sbuf() * 2, PAIR, nl.add),
    ),
    "all_to_all needs HBM": ("wrong-buffer", lambda x: ncc.all_to_all(sbuf(), sbuf(), PAIR, 0)),
    "collective_permute needs HBM": (
        "wrong-buffer",
        lambda x: ncc.collective_permute(sbuf(), sbuf(), [(0, 1)]),
    ),
    "cannot convert": (
        "wrong-dtype",
        lambda x: ncc.all_reduce(hbm(), hbm(dtype=nl.int32), PAIR, nl.add),
    ),
    "uint32": (
        "wrong-dtype",
        lambda x: ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(3, 2, dtype=nl.int32)),
    ),
    "shape (4, 2)": ("tile-shape", lambda x: ncc.all_reduce(hbm(), hbm(2, 4), PAIR, nl.add)),
    "shape (8, 2)": ("tile-shape", lambda x: ncc.all_gather(hbm(), hbm(4, 4), PAIR, 0)),
    "shape (2, 2)": ("tile-shape", lambda x: ncc.reduce_scatter(hbm(), hbm(), PAIR, 0, nl.add)),
    "shape (3, 2)": ("tile-shape", lambda x: ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(2, 3))),
    "2 equal parts": ("tile-shape", lambda x: ncc.all_to_all(hbm(3, 2), hbm(3, 2), PAIR, 0)),
    "two dimensions": (
        "tile-shape",
        lambda x: ncc.all_gather(sbuf(2, 2, 2), sbuf(4, 2, 2), PAIR, 0),
    ),
    "collective_dim of all_gather": (
        UNSUPPORTED,
        lambda x: ncc.all_gather(hbm(), hbm(4, 4), PAIR, 1),
    ),
    "collective_dim of reduce_scatter": (
        UNSUPPORTED,
        lambda x: ncc.reduce_scatter(sbuf(), sbuf(4, 1), PAIR, 1, nl.add),
    ),
    "nl.add, nl.minimum or nl.maximum": (
        UNSUPPORTED,
        lambda x: ncc.all_reduce(hbm(), hbm(), PAIR, nl.multiply),
    ),
    "NeuronCore-v4": (
        UNSUPPORTED,
        lambda x: ncc.all_reduce(hbm(), hbm(), PAIR, nl.add, priority=1),
    ),
    "exactly one tensor": (
        UNSUPPORTED,
        lambda x: ncc.collective_permute(hbm() * 2, hbm() * 2, [(0, 1)]),
    ),
    "count up from 0": (UNSUPPORTED, lambda x: ring(1, [1])),
    "at most 2 channels": (UNSUPPORTED, lambda x: ring(3, [0, 1, 2])),
    "different instances": (
        UNSUPPORTED,
        lambda x: ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(4, 2), has_rdispls=True),
    ),
    "of one device": (UNSUPPORTED, lambda x: ncc.all_gather_v(hbm(), hbm(), PAIR, meta(3, 2))),
    "before the last one's trigger": (UNSUPPORTED, lambda x: (prepare(), prepare())),
    "never triggered": (UNSUPPORTED, lambda x: prepare()),
    "all_gather_v_trigger takes": (UNSUPPORTED, lambda x: ncc.all_gather_v_trigger(prepare())),
    "a list of tensors": (
        "kernel-exception",
        lambda x: ncc.all_reduce(hbm()[0], hbm(), PAIR, nl.add),
    ),
    "as many": ("kernel-exception", lambda x: ncc.all_reduce(hbm() * 2, hbm(), PAIR, nl.add)),
    "each of its channels": ("kernel-exception", lambda x: ring(2, [0])),
    "a ReplicaGroup": (
        "kernel-exception",
        lambda x: ncc.all_reduce(hbm(), hbm(), [[0, 1]], nl.add),
    ),
    "lists of ranks": ("kernel-exception", in_group([0, 1])),
    "rank 1 twice": ("kernel-exception", in_group([[0, 1], [1]])),
    "rank 0 receives twice": (
        "kernel-exception",
        lambda x: ncc.collective_permute(hbm(), hbm(), [(0, 0), (1, 0)]),
    ),
    "a rank is a whole number": ("kernel-exception", in_group([[0, -1]])),
    "must hold pairs": (
        "kernel-exception",
        lambda x: ncc.collective_permute(hbm(), hbm(), [(0, 1, 0)]),
    ),
    "a channel is a whole number": (
        "kernel-exception",
        lambda x: ncc.collective_permute_implicit_current_processing_rank_id(0, PAIR, -1),
    ),
    "must be contiguous": (
        "tile-shape",
        lambda x: ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(3, 4)[:, :2]),
    ),
    "does not support has_rdispls": (
        UNSUPPORTED,
        lambda x: ncc.all_gather_v(hbm(), hbm(), PAIR, meta(4, 2), has_rdispls=True),
    ),
    "names rank 2, but the launch has 2 ranks": ("bad-argument", in_group([[0, 1, 2]])),
}


def calling(step):
    def kernel(x):
        step(x)
        return copied(x, nl.shared_hbm)

    return kernel


@pytest.mark.parametrize("words", REFUSALS)
def test_a_broken_rule_is_reported_once_for_all_ranks(words):
    code, step = REFUSALS[words]
    error = on_each(calling(step), X).errors[0]
    assert (error.code, error.ranks) == (code, [0, 1])
    assert words in error.message
    assert error.location.path == __file__


def test_a_rank_outside_the_group_has_no_place_in_it():
    step = calling(lambda x: ncc.self_index_in_replica_group(ncc.ReplicaGroup([[0]])))
    error = on_each(step, X).errors[0]
    assert (error.code, error.ranks) == ("NRT_INVALID", [1])


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("whole devices", lambda x: ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(3, 2))),
        ("0 to 3", lambda x: ncc.all_reduce(hbm(), hbm(), PAIR, nl.add, priority=4)),
        ("lacks all_to_all_v_prepare", lambda x: prepare()),
    ],
)
def test_the_limits_of_trn3(words, step):
    assert any(words in each.message for each in on_each(calling(step), X, device="trn3").errors)


def test_sbuf_before_trn2_is_a_warning():
    kernel = calling(lambda x: ncc.all_reduce(sbuf(), sbuf(), PAIR, nl.add))
    (found,) = on_each(kernel, X, device="trn1").diagnostics
    assert (found.severity, found.code) == ("warning", UNSUPPORTED)


def test_a_plain_launch_of_a_kernel_for_ranks_names_the_fixture():
    assert "nki_run_ranks" in failure(calling(in_group([[0, 1]])), X[0]).help[0]


def by_flag(first, second):
    """A kernel in which a rank with a count of 1 calls ``first``, and one with 0 ``second``."""

    def kernel(counts):
        for column, step in enumerate((first, second)):
            register = nisa.register_alloc()
            nisa.register_load(register, nl.load(counts[:, column : column + 1]))
            nl.fori_loop(0, register, lambda _, step=step: step())
        return copied(counts, nl.shared_hbm)

    return kernel


def flags(*firsts):
    return np.array([[[first, 1 - first]] for first in firsts], np.int32)


def add():
    ncc.all_reduce(hbm(), hbm(), PAIR, nl.add)


@pytest.mark.parametrize(
    ("difference", "other"),
    [
        ("collective", lambda: ncc.all_to_all(hbm(), hbm(), PAIR, 0)),
        ("operator", lambda: ncc.all_reduce(hbm(), hbm(), PAIR, nl.maximum)),
        ("tensors", lambda: ncc.all_reduce(hbm(2, 4), hbm(2, 4), PAIR, nl.add)),
        ("tensors", lambda: ncc.all_reduce(hbm(dtype=nl.int32), hbm(dtype=nl.int32), PAIR, nl.add)),
        ("group", lambda: ncc.all_reduce(hbm(), hbm(), ncc.ReplicaGroup([[1, 0]]), nl.add)),
        ("group", lambda: ncc.all_reduce(hbm(), hbm(), everyone(3), nl.add)),
    ],
)
@pytest.mark.parametrize("lnc", [1, 2])
def test_ranks_that_disagree_get_each_others_lines(difference, other, lnc):
    threads = threading.active_count()
    (error,) = on_each(by_flag(add, other), flags(1, 0, 0), lnc=lnc).errors[:1]
    assert error.code == "collective-mismatch"
    assert difference in error.message
    lines = [
        f"test_refusals.py:{each.__code__.co_firstlineno + (each is add)}" for each in (add, other)
    ]
    assert all(any(line in row for row in error.evidence) for line in lines)
    assert threading.active_count() == threads


def test_waiting_for_a_rank_that_has_finished_is_a_deadlock():
    step = lambda: ncc.all_reduce(hbm(), hbm(), FOUR, nl.add)  # noqa: E731
    (error,) = on_each(by_flag(step, lambda: None), flags(1, 1, 0, 1)).errors
    assert (error.code, error.ranks) == ("deadlock", [0, 1, 3])
    assert error.evidence[0].startswith("ranks 0-1, 3: in all_reduce")
    assert error.evidence[1] == "rank 2: finished"


def test_a_fault_names_its_rank_and_is_not_buried_under_the_others_waiting():
    def kernel(table, rows):
        tile = nl.ndarray((1, 2), nl.float32)
        nisa.dma_copy(tile, table.ap([[2, 1], [1, 2]], vector_offset=nl.load(rows), indirect_dim=0))
        ncc.all_reduce([tile], [tile], everyone(3), nl.add)
        return copied(tile, nl.shared_hbm)

    rows = np.array([0, 9, 1], np.int32).reshape(3, 1, 1)
    result = on_each(kernel, shares(3, 4, 2), rows)
    assert [(each.code, each.ranks) for each in result.errors] == [("NRT_EXEC_OOB", [1])]
    assert "   on rank 1\n" in str(result.errors[0])
    assert (result.outputs, bool(result.fault_operands)) == (None, True)


def test_no_argument_changes_unless_every_rank_succeeds():
    def kernel(target, rows):
        view = target.ap([[2, 1], [1, 2]], vector_offset=nl.load(rows), indirect_dim=0)
        nisa.dma_copy(view, nl.zeros((1, 2), nl.float32))
        return target

    targets = shares(2, 4, 2)
    assert on_each(kernel, targets, np.array([0, 9], np.int32).reshape(2, 1, 1)).errors
    assert targets.all()
    rows = np.zeros((2, 1, 1), np.int32)
    assert "the same array" in on_each(kernel, [targets[0]] * 2, rows).errors[0].message
    assert targets.all()
    results(kernel, targets, rows)
    assert not targets[:, 0].any()


@pytest.mark.parametrize(
    ("collective", "spoilt"),
    [
        (lambda *both: ncc.all_reduce(*both, PAIR, nl.add), [0, 1]),
        (lambda *both: ncc.all_to_all(*both, PAIR, 0), [1]),
        (lambda *both: ncc.collective_permute_implicit(*([each] for each in both), PAIR), [0, 1]),
    ],
)
def test_garbage_travels_with_the_elements_that_hold_it(collective, spoilt):
    def kernel(x):
        src, dst = scratch(x.shape), scratch(x.shape)
        nisa.dma_copy(src[:3], x[:3])
        collective([src], [dst])
        return copied(dst, nl.shared_hbm)

    (error,) = on_each(kernel, X).errors
    assert (error.code, error.ranks) == ("uninitialized-read", spoilt)
    assert "ncc." in line_of(error)


def test_garbage_from_one_rank_is_traced_to_it():
    def kernel(x, rows):
        tile, total = nl.ndarray((1, 2), nl.float32), nl.ndarray((1, 2), nl.float32)
        view = x.ap([[2, 1], [1, 2]], vector_offset=nl.load(rows), indirect_dim=0)
        nisa.dma_copy(tile, view, oob_mode=nisa.oob_mode.skip)
        ncc.all_reduce([tile], [total], PAIR, nl.add)
        return copied(total, nl.shared_hbm)

    (error,) = on_each(kernel, X, np.array([0, 9], np.int32).reshape(2, 1, 1)).errors
    assert "all_reduce" in line_of(error)
    assert any("on rank 1" in note for note in error.notes)


def test_a_rank_that_is_sent_nothing_holds_garbage():
    def kernel(x):
        dst = copied(x)
        ncc.collective_permute([copied(x)], [dst], [(0, 1)])
        return copied(dst, nl.shared_hbm)

    (error,) = on_each(kernel, X).errors
    assert (error.code, error.ranks) == ("uninitialized-read", [0])


def test_an_endless_loop_on_one_rank_ends_all_of_them():
    def forever():
        while nisa.memset(nl.ndarray((1, 1), nl.float32), 0):
            pass

    threads = threading.active_count()
    result = on_each(by_flag(add, forever), flags(1, 0), timeout=0.3)
    assert [each.code for each in result.errors] == ["NRT_TIMEOUT"]
    assert threading.active_count() == threads


@pytest.mark.parametrize("firsts", [(1, 0), (0, 1)])
def test_ctrl_c_on_either_rank_ends_all_of_them(firsts):
    def interrupt():
        raise KeyboardInterrupt

    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        on_each(by_flag(add, interrupt), flags(*firsts), lnc=2)
    assert threading.active_count() == threads


def into_the_output(x):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    ncc.all_reduce(srcs=[copied(x)], dsts=[out], replica_group=PAIR, op=nl.add)
    return out


def exchanging(x):
    ncc.all_to_all_v(hbm(), hbm(), PAIR, meta(3, 2))
    return copied(x, nl.shared_hbm)


def gathering(x):
    ncc.all_gather_v(hbm(), hbm(), everyone(8), meta(3, 8))
    return copied(x, nl.shared_hbm)


@pytest.mark.parametrize(
    ("words", "kernel", "ranks"),
    [
        ("which is an output", into_the_output, 2),
        ("different instances", exchanging, 2),
        ("needs LNC 2", gathering, 8),
    ],
)
@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_the_rules_that_end_with_a_release(words, kernel, ranks, version):
    errors = on_each(kernel, shares(ranks, 4, 2), version=version).errors
    assert any(words in each.message for each in errors) == (version == "0.6")
