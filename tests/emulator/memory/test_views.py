"""Views against NumPy's view of an array that holds its own flat indices."""

import itertools
import operator
import random

import numpy as np
import pytest

from pytest_nki.emulator.api.views.indexing import by_the_rules
from pytest_nki.emulator.state.findings import Stop
from pytest_nki.emulator.state.run import current_core
from tests.emulator.support import failure, launch, line_of, load, nisa, nl, run, store


def numbered(*shape, dtype=np.int32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def copied_out(view):
    output = nl.ndarray(view.shape, view.dtype, nl.shared_hbm)
    nisa.dma_copy(output, view)
    return output


def random_step(rng, model, first):
    """One view method that leaves axes before ``first`` in place, and what NumPy makes of it."""
    axis = rng.randrange(first, model.ndim)
    size, before, after = model.shape[axis], model.shape[:axis], model.shape[axis + 1 :]
    kind = rng.choice(["slice", "index", "select", "permute", "split", "expand", "broadcast"])
    if kind == "slice":
        axis = rng.randrange(model.ndim)
        start = rng.randrange(model.shape[axis])
        end = rng.randint(start + 1, model.shape[axis])
        step = rng.randint(1, 3) if axis >= first else 1
        key = (*[slice(None)] * axis, slice(start, end, step))
        return rng.choice([lambda t: t[key], lambda t: t.slice(axis, start, end, step)]), model[key]
    if kind in ("index", "select") and model.ndim > first + 1:
        index = rng.randrange(size)
        if kind == "select":
            return lambda t: t.select(axis, index), model.take(index, axis)
        key = (..., index - size, *[slice(None)] * len(after))
        return lambda t: t[key], model[key]
    if kind == "permute":
        order = (*range(first), *rng.sample(range(first, model.ndim), model.ndim - first))
        return lambda t: t.permute(order), model.transpose(order)
    if kind == "split":
        part = rng.choice([each for each in range(1, size + 1) if size % each == 0])
        return lambda t: t.reshape_dim(axis, (part, -1)), model.reshape(*before, part, -1, *after)
    wider = np.expand_dims(model, axis)
    if kind == "broadcast":
        return lambda t: t.expand_dim(axis).broadcast(axis, 2), wider.repeat(2, axis)
    return lambda t: t.expand_dim(axis).expand_dim(axis).squeeze_dim(axis), wider


@pytest.mark.parametrize("place", ["hbm", "sbuf", "address"])
def test_chains_of_views_pick_the_elements_that_numpy_does(place):
    rng = random.Random(place)
    source = numbered(6, 4, 12)

    def kernel(tensor, steps):
        if place != "hbm":
            address = (32, 20) if place == "address" else None
            tile = nl.ndarray(tensor.shape, tensor.dtype, address=address)
            nisa.dma_copy(tile, tensor)
            tensor = tile
        for step in steps:
            tensor = step(tensor)
        return copied_out(tensor), tensor.offset, tensor.strides

    for _ in range(20 if place == "address" else 150):
        model, steps = source, []
        for _ in range(rng.randint(1, 5)):
            step, model = random_step(rng, model, first=int(place != "hbm"))
            steps.append(step)
        output, offset, strides = run(kernel, source, steps)
        np.testing.assert_array_equal(output, model, strict=True)
        for index in itertools.islice(np.ndindex(model.shape), 0, None, 7):
            assert offset + np.dot(index, strides) == model[index]


def test_access_patterns_follow_the_documented_loop():
    rng = random.Random(1)
    source = numbered(8, 25)
    outside = 0
    for _ in range(200):
        pattern = [[rng.randint(-9, 30), rng.randint(1, 4)] for _ in range(rng.randint(1, 4))]
        offset = rng.randrange(150)
        steps, counts = zip(*pattern, strict=True)
        addresses = [offset + np.dot(index, steps) for index in np.ndindex(counts)]

        def kernel(tensor, pattern=pattern, offset=offset):
            return copied_out(tensor.ap(pattern, offset))

        if min(addresses) < 0 or max(addresses) >= source.size:
            outside += 1
            assert failure(kernel, source).code == "static-oob"
        else:
            np.testing.assert_array_equal(run(kernel, source), np.reshape(addresses, counts))
    assert 20 < outside < 180


def test_reshape_succeeds_exactly_where_numpy_needs_no_copy():
    rng = random.Random(2)
    source = numbered(4, 6, 8)
    refused = 0
    for _ in range(150):
        key = tuple(
            slice(0, rng.choice([size, size // 2]), rng.choice([1, 1, 2])) for size in source.shape
        )
        model = source[key]
        first = rng.choice([each for each in range(1, model.size + 1) if model.size % each == 0])
        expected = model.reshape(first, -1)

        def kernel(tensor, key=key, shape=expected.shape):
            return copied_out(tensor[key].reshape(shape))

        if np.shares_memory(expected, source):
            np.testing.assert_array_equal(run(kernel, source), expected)
        else:
            refused += 1
            assert failure(kernel, source).code == "tile-shape"
    assert 20 < refused < 130


def test_shapes_and_layout_are_those_of_the_language_guide():
    def kernel():
        tile = nl.ndarray((64, 64, 64), nl.float32, name="weights")
        matrix = nl.ndarray((128, 64), nl.float32)
        hbm = nl.ndarray((4, 128, 32), nl.float32, nl.shared_hbm)
        part = matrix.slice(dim=1, start=8, end=24)
        return [
            (tile[0, 0, 10].shape, tile[:, 0].shape, tile[:, 0, 10].shape, tile[0, ...].shape),
            (hbm[0, :, :].shape, hbm[0, 0, 0].shape, matrix[:, nl.ds(4, 8)].shape),
            (part.get_pattern(), part.offset, part.ndim, part.size, tile.name),
            (part.is_contiguous(), tile[:8].is_contiguous(), tile[:, :, :8].is_contiguous()),
            (matrix.view(nl.uint8).shape, tile.flatten_dims(1, 2).shape, part.is_indirect()),
        ]

    assert run(kernel) == [
        ((1, 1), (64, 64), (64, 1), (1, 64, 64)),
        ((128, 32), (1,), (128, 8)),
        ([[64, 128], [1, 16]], 8, 2, 2048, "weights"),
        (True, True, False),
        ((128, 256), (64, 4096), False),
    ]


def test_rearrange_splits_reorders_and_merges():
    def kernel(tensor):
        split = load(tensor).rearrange(("b", ("h", "w")), ("b", "w", "h"), {"h": 4})
        return copied_out(split), copied_out(split.rearrange(("b", "w", "h"), ("b", ("h", "w"))))

    source = numbered(3, 24)
    split, merged = run(kernel, source)
    np.testing.assert_array_equal(split, source.reshape(3, 4, 6).transpose(0, 2, 1))
    np.testing.assert_array_equal(merged, source)


def test_reinterpreting_keeps_the_bits():
    def kernel(tensor):
        tile = load(tensor)
        halves = tile.ap([[16, 4], [2, 8]], offset=1, dtype=nl.uint16)
        return store(tile[:, 2:6].view(nl.uint8).view(nl.int16)), store(halves)

    source = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    narrow, halves = run(kernel, source)
    np.testing.assert_array_equal(narrow, source[:, 2:6].view(np.int16))
    np.testing.assert_array_equal(halves, source.view(np.uint16)[:, 1::2])


def test_a_pattern_on_a_view_starts_at_the_view():
    source = numbered(4, 8)
    output = run(lambda tensor: copied_out(tensor[1:, 2:].ap([[8, 2], [1, 3]], 1)), source)
    np.testing.assert_array_equal(output, source[1:3, 3:6])


def test_assignment_fills_and_copies():
    def kernel(tensor):
        tile = nl.ndarray((4, 8), nl.int32)
        tile[:, :4] = tensor[:, :4]
        tile[:, 4:6] = 7
        tile[:, 6:] = tile[:, :2]
        return store(tile)

    source = numbered(4, 8)
    expected = np.hstack([source[:, :4], np.full((4, 2), 7), source[:, :2]])
    np.testing.assert_array_equal(run(kernel, source), expected)


@pytest.mark.parametrize(
    ("view", "code", "text"),
    [
        (lambda t: t[:, 0:5], "static-oob", "the slice 0:5 is outside dimension 1"),
        (lambda t: t[8:16], "static-oob", "whose size is 8"),
        (lambda t: t[:, :, 4:12:2], "static-oob", "the slice 4:12"),
        (lambda t: t[:, 4], "static-oob", "index 4"),
        (lambda t: t[:, -5], "static-oob", "index -5"),
        (lambda t: t[:, -5:], "static-oob", "the slice -5:"),
        (lambda t: t.select(1, -1), "static-oob", "index -1"),
        (lambda t: nisa.memset(t.ap([[24, 8], [1, 8]], 20), 0), "static-oob", "elements 20 to 27"),
        (lambda t: nisa.memset(t.ap([[24, 9], [1, 8]]), 0), "static-oob", "partitions 0 to 8"),
        (lambda t: nisa.memset(t[:, 2:2], 0), "tile-shape", "empty"),
        (lambda t: nisa.dma_copy(t[3:3], t[4:2]), "tile-shape", "empty"),
        (lambda t: nisa.tensor_copy(t[:0], t[:0]), "tile-shape", "empty"),
        (lambda t: nl.ds(nisa.register_alloc(0), 0), "tile-shape", "cannot be 0"),
        (lambda t: t[::2], "tile-shape", "skips or reverses partitions"),
        (lambda t: t[0, 0, 0, 0], "tile-shape", "3 dimensions, but 4 indices"),
        (lambda t: t.ap([[48, 4], [1, 8]]), "tile-shape", "must be 24"),
        (lambda t: t.ap([24, 8]), "tile-shape", "[step, count] pairs"),
        (lambda t: t.permute((1, 0, 2)), "tile-shape", "partition dimension"),
        (lambda t: t.permute((0, 1)), "tile-shape", "not an order"),
        (lambda t: t.reshape((4, 48)), "tile-shape", "partition dimension"),
        (lambda t: t.reshape((8, 25)), "tile-shape", "192 elements"),
        (lambda t: t[:1].broadcast(0, 4), "tile-shape", "partition dimension"),
        (lambda t: t.broadcast(1, 8), "tile-shape", "size 4, not 1"),
        (lambda t: t.squeeze_dim(3), "tile-shape", "no dimension 3"),
        (lambda t: t[:, :, :3].flatten_dims(1, 2), "tile-shape", "not contiguous"),
        (lambda t: t[:, :, ::2].view(nl.uint8), "tile-shape", "not contiguous"),
        (lambda t: t.view(nl.uint8)[:, :, :6].view(nl.int32), "tile-shape", "groups of 4 bytes"),
        (lambda t: t.view(np.float64), "wrong-dtype", "no dtype float64"),
        (lambda t: t.vector_select(0, t), "wrong-buffer", "HBM tensors"),
        (lambda t: t[:, 4 / 2], "kernel-exception", "must be an integer"),
        (lambda t: np.asarray(t), "kernel-exception", "NumPy cannot read"),
    ],
)
def test_impossible_views_are_refused_at_their_line(view, code, text):
    diagnostic = failure(lambda: view(nl.ndarray((8, 4, 6), nl.int32)))
    assert diagnostic.code == code
    assert text in diagnostic.message
    assert diagnostic.location.line == view.__code__.co_firstlineno


def test_the_stop_of_a_stepped_slice_must_lie_inside():
    source = numbered(2, 8)
    np.testing.assert_array_equal(run(lambda t: copied_out(t[:, 1:8:2]), source), source[:, 1::2])
    found = failure(lambda t: copied_out(t[:, 1:9:2]), source)
    assert (found.code, found.help[0][-11:]) == ("static-oob", "end it at 8")


def test_an_empty_slice_is_no_error_until_it_is_used():
    def kernel(tensor):
        share = tensor[nl.ds(1, 0)]
        assert share.shape == (0, 8)
        return copied_out(tensor)

    source = numbered(2, 8)
    np.testing.assert_array_equal(run(kernel, source), source)


def test_a_waived_slice_is_clipped_but_a_waived_index_still_stops():
    source = numbered(2, 8)
    output = run(lambda t: copied_out(t[:, 4:12]), source, allow=["static-oob"])
    np.testing.assert_array_equal(output, source[:, 4:])
    diagnostic = failure(lambda t: t[2], source, allow=["static-oob"])
    assert "cannot continue" in diagnostic.notes[0]
    assert "t[2]" in line_of(diagnostic)


def test_a_tensor_without_storage_describes_views():
    tensor = nl.NkiTensor((128, 4, 8), "bfloat16", storage=None)
    view = tensor[:, 1]._copy(shape=(128, 2), strides=(32, 4))
    assert (view.get_pattern(), view.offset) == ([[32, 128], [4, 2]], 8)
    assert view._storage_shape == (128, 4, 8)


def test_a_pattern_past_the_end_is_an_error_only_if_it_is_used():
    def kernel(tensor, use):
        past_the_end = tensor.ap([[8, 3], [1, 8]])
        return copied_out(past_the_end[:1] if use else tensor)

    source = numbered(2, 8)
    np.testing.assert_array_equal(run(kernel, source, False), source)
    diagnostic = failure(kernel, source, True)
    assert diagnostic.code == "static-oob"
    assert diagnostic.notes[0].endswith(f":{kernel.__code__.co_firstlineno + 1}")
    assert failure(lambda tensor: tensor.ap([[8, 3]]), source).code == "static-oob"


def test_a_ragged_tile_is_one_error_however_often_it_recurs():
    def kernel(tensor):
        for _ in range(3):
            load(tensor[:4, :])
        nisa.dma_copy(nl.ndarray((4, 8), nl.int32), load(tensor))

    [diagnostic] = launch(kernel, numbered(2, 8)).diagnostics
    assert (diagnostic.code, diagnostic.count) == ("static-oob", 3)


def test_a_pattern_that_steps_by_the_width_of_its_slice_warns():
    source = numbered(2, 8)
    result = launch(lambda tensor: store(load(tensor)[:, 4:].ap([[4, 2], [1, 4]])), source)
    np.testing.assert_array_equal(result.outputs, source[:, 4:])
    assert [(each.code, each.severity) for each in result.diagnostics] == [
        ("tile-shape", "warning")
    ]


def test_a_negative_start_of_ds_counts_from_the_end():
    x = numbered(2, 5)
    assert np.array_equal(run(lambda x: copied_out(x[:, nl.ds(-3, 2)]), x), x[:, -3:-1])


def test_a_broadcast_dst_keeps_one_of_its_values():
    def kernel(x):
        column = nl.ndarray((2, 1), x.dtype)
        nisa.tensor_copy(column.broadcast(1, 4), load(x))
        return store(column)

    x = numbered(2, 4)
    assert (run(kernel, x) == x).any(axis=1).all()


def random_key(rng, shape):
    def bound(size):
        return rng.choice([None, rng.randint(0, size), rng.randint(-size - 1, size + 1)])

    def part(size):
        step = rng.choice([None] * 8 + [1, 2])
        others = [rng.randint(-size, size), ..., None, np.int64(0), slice(0, 1.0)]
        others.append(slice(np.int32(0), np.int64(rng.randint(0, size + 1))))
        return rng.choice([slice(bound(size), bound(size), step)] * 12 + others + others[:1] * 3)

    return tuple(part(size) for size in (*shape, 2)[: rng.randint(1, len(shape) + 1)])


@pytest.mark.parametrize("buffer", [nl.sbuf, nl.shared_hbm])
def test_a_repeated_subscript_gives_what_the_rules_give(buffer):
    """``tensor[key]`` remembers forms, and ``by_the_rules`` never does."""

    def outcome(subscript, tensor, key):
        findings = current_core().run.findings
        findings.clear()
        try:
            view = subscript(tensor, key)
            found = view.form, view.offset, view.array is not None and view.array.tolist()
        except Stop:
            found = None
        return found, [each.message for each in findings.values()]

    def kernel(x):
        rng, tensor = random.Random(0), nl.ndarray(x.shape, x.dtype, buffer)
        nisa.dma_copy(tensor, x)
        for _ in range(3000):
            key = random_key(rng, x.shape)
            expected = outcome(by_the_rules, tensor, key)
            if outcome(operator.getitem, tensor, key) != expected:
                differing.append(key)
            legal.append(not expected[1])

    differing, legal = [], []
    launch(kernel, numbered(3, 2, 3))
    assert differing == []
    assert len(legal) == 3000
    assert sum(legal) > 500


@pytest.mark.parametrize(
    ("key", "code"),
    [
        (np.s_[0:3.0, 0:9], "kernel-exception"),
        (np.s_[0.0:3, :], "kernel-exception"),
        (np.s_[:, 0:9:1.0], "kernel-exception"),
        (np.s_[..., ...], "tile-shape"),
        (np.s_[:, :, 0:0], "tile-shape"),
    ],
)
def test_a_bad_subscript_is_refused_although_it_would_take_the_whole(key, code):
    def kernel(x):
        x[0:3, 0:9], x[:, :], x[:, 0:9:1], x[:, ...]
        return copied_out(x[key])

    assert [each.code for each in launch(kernel, numbered(3, 9)).errors] == [code]


def test_slices_of_one_size_each_pick_their_own_elements():
    def kernel(x):
        return [copied_out(x[1:, start : start + 2]) for _ in range(2) for start in range(7)]

    x = numbered(3, 9)
    np.testing.assert_array_equal(run(kernel, x), [x[1:, at : at + 2] for at in range(7)] * 2)
