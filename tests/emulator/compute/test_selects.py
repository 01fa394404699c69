import math

import numpy as np
import pytest

from tests.emulator.compute.harness import ARITHMETIC, Out, Padded, call, codes, each, halves, same
from tests.emulator.support import nisa, nl

X = halves(4, 12)
PATTERN = [[5, 2], [0, 1], [-1, 3], [2, 2]]
LOWEST = float(np.finfo(np.float32).min)


def affine(offset, multiplier):
    return np.array(
        [
            [
                offset + lane * multiplier + w * 5 - y + x * 2
                for w in range(2)
                for y in range(3)
                for x in range(2)
            ]
            for lane in range(4)
        ]
    )


@pytest.mark.parametrize(
    ("dtype", "offset"), [(nl.float32, -3), (nl.int32, 2**30 + 1), (nl.uint32, 2**30 + 1)]
)
def test_iota(dtype, offset):
    same(
        call(
            nisa.iota, dst=Out((4, 12), dtype), pattern=PATTERN, offset=offset, channel_multiplier=7
        ),
        affine(offset, 7),
    )


def test_iota_wraps_in_int32_and_saturates_when_it_narrows():
    same(
        call(nisa.iota, dst=Out((1, 2), nl.int32), pattern=[[1, 2]], offset=2**31 - 1),
        [[2**31 - 1, -(2**31)]],
    )
    same(call(nisa.iota, dst=Out((1, 3), nl.uint8), pattern=[[200, 3]], offset=-1), [[0, 199, 255]])
    assert codes(nisa.iota, dst=Out((1, 2)), pattern=[[1, 2]], offset=2**24) == [
        "integer-precision?"
    ]


def test_iota_takes_its_offset_from_a_register():
    def from_register(dst):
        nisa.iota(dst, PATTERN, nisa.register_alloc(9))

    same(call(from_register, dst=Out((4, 12))), affine(9, 0))


@pytest.mark.parametrize(
    "name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
)
def test_affine_select(name):
    result = call(
        nisa.affine_select,
        dst=Out((4, 12), nl.float16),
        pattern=PATTERN,
        channel_multiplier=-1,
        on_true_tile=X,
        on_false_value=LOWEST,
        cmp_op=getattr(nl, name),
        offset=1,
    )
    same(
        result,
        each(lambda x, value: x if ARITHMETIC[name](value, 0) else -math.inf, X, affine(1, -1)),
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda dst, tile: nisa.affine_select(dst, PATTERN, -1, tile, 9.0, offset=2),
        lambda dst, tile: nisa.affine_select(dst, PATTERN, 2, -1, tile, 9.0, nl.equal),
        lambda dst, tile: nisa.affine_select(
            dst, PATTERN, 2, channel_multiplier=-1, on_true_tile=tile, on_false_value=9.0
        ),
    ],
    ids=["current", "old", "old-with-keywords"],
)
def test_affine_select_in_either_order_keeps_integer_bits(form):
    data = np.full((4, 12), 2**24 + 1, np.int32)
    same(
        call(form, dst=Out((4, 12), nl.int32), tile=data, allow=["unsupported-in-version"]),
        each(lambda x, value: 9 if value else x, data, affine(2, -1)),
    )


@pytest.mark.parametrize(("valid", "expected"), [(5, []), (6, ["uninitialized-read"])])
def test_garbage_that_is_masked_away_is_no_fault(valid, expected):
    tile, dst = Padded(X, 5), Out((4, 12))
    assert (
        codes(
            nisa.affine_select,
            dst=dst,
            pattern=[[1, 12]],
            channel_multiplier=0,
            on_true_tile=tile,
            on_false_value=0.0,
            cmp_op=nl.less,
            offset=-valid,
        )
        == expected
    )
    bound = np.full((4, 1), valid, np.float32)
    assert (
        codes(
            nisa.range_select,
            dst=dst,
            on_true_tile=tile,
            comp_op0=nl.less,
            comp_op1=nl.less,
            bound0=bound,
            bound1=bound,
            reduce_res=Out((4, 1)),
        )
        == expected
    )
    flags = np.tile(np.arange(12) < valid, (4, 1)).astype(np.uint8)
    assert (
        codes(nisa.select_reduce, dst=dst, predicate=flags, on_true=tile, on_false=0.0) == expected
    )


def test_range_select_fills_narrow_tiles_with_minus_infinity_but_not_its_maximum():
    low, high = np.float32([[10], [13], [30], [0]]), np.float32([[12], [99], [40], [11]])
    values, largest = call(
        nisa.range_select,
        dst=Out((4, 12), nl.bfloat16),
        on_true_tile=X,
        comp_op0=nl.greater_equal,
        comp_op1=nl.less,
        bound0=low,
        bound1=high,
        reduce_res=Out((4, 1)),
        range_start=10,
    )
    expected = each(
        lambda x, i, a, b: x if a <= i + 10 < b else -math.inf, X, np.arange(12), low, high
    )
    same(values, expected)
    same(largest, [[max(*row, LOWEST)] for row in expected])


@pytest.mark.parametrize("reverse", [False, True])
def test_select_reduce_continues_the_maximum_of_another_instruction(reverse):
    flags, other = (halves(4, 12, seed=3) > 0).astype(np.int8), halves(4, 1, seed=4)

    def after_another(dst, largest, predicate, on_true, on_false):
        nisa.tensor_scalar_reduce(dst, on_true, nl.multiply, -1.0, nl.maximum)
        nisa.select_reduce(
            dst, predicate, on_true, on_false, largest, nisa.reduce_cmd.reduce, reverse_pred=reverse
        )

    values, largest = call(
        after_another,
        dst=Out((4, 12)),
        largest=Out((4, 1)),
        predicate=flags.reshape(4, 2, 6),
        on_true=X,
        on_false=other,
    )
    expected = each(lambda flag, x, y: x if bool(flag) != reverse else y, flags, X, other)
    same(values, expected)
    same(largest, [[max(*row, *-earlier)] for row, earlier in zip(expected, X, strict=True)])
