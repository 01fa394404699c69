"""Each case is a clean call, and one change to it that breaks one rule."""

import numpy as np
import pytest

from pytest_nki.core.dtypes import dtype_named
from tests.emulator.compute.harness import Out, Psum, codes, halves
from tests.emulator.support import nisa, nl

X, COLUMN, EIGHT = halves(16, 12), halves(16, 1), halves(16, 8)
INTEGERS, FLAGS, ZEROS = (
    X.astype(np.int32),
    np.ones((16, 12), np.uint8),
    np.zeros((16, 12), np.uint32),
)
DST, ONE, IN_PSUM = Out((16, 12)), Out((16, 1)), Out((16, 12), buffer=nl.psum)
ENGINE, COMMAND = nisa.engine, nisa.reduce_cmd
SHAPE, BUFFER, DTYPE, DEVICE, CALL = (
    "tile-shape",
    "wrong-buffer",
    "wrong-dtype",
    "unsupported-on-device",
    "kernel-exception",
)
TRN1, TRN2 = {"device": "trn1"}, {"device": "trn2"}

CASES = {
    "tensor_tensor": (
        {"dst": DST, "data1": Psum(X), "data2": X, "op": nl.add},
        [
            (SHAPE, {"data2": X[:1]}),
            (SHAPE, {"data2": COLUMN}),
            (BUFFER, {"data2": Psum(X)}),
            (BUFFER, {"data2": 2.0}),
            (BUFFER, {"data2": None}),
            (BUFFER, {"op": nl.power}),
            (BUFFER, {"engine": ENGINE.gpsimd}),
            (DEVICE, {"engine": ENGINE.scalar}),
            (CALL, {"engine": 5}),
            (DEVICE, {"op": nl.divide}),
            (DEVICE, {"op": np.mod}),
            (DEVICE, {"op": nl.exp}),
            (DEVICE, {"op": "add"}),
            (DEVICE, {"op": []}),
            (DEVICE, {"op": nl.abs_max, **TRN2}),
            (DTYPE, {"op": nl.bitwise_and}),
            (DTYPE, {"dst": Out((16, 12), nl.float8_e5m2_x4)}),
        ],
    ),
    "tensor_scalar": (
        {"dst": DST, "data": X, "op0": nl.multiply, "operand0": COLUMN},
        [
            (SHAPE, {"operand0": X}),
            (SHAPE, {"operand0": COLUMN[:1]}),
            (DTYPE, {"operand0": COLUMN.astype(np.float16)}),
            (CALL, {"operand0": None}),
            (CALL, {"operand0": "2"}),
            (CALL, {"operand1": 1.0}),
            (CALL, {"op0": nl.abs}),
            (DEVICE, {"op0": nl.maximum, "engine": ENGINE.scalar, **TRN1}),
            (DEVICE, {"op1": nl.bitwise_or, "operand1": 1}),
            (DEVICE, {"op0": None}),
            (DEVICE, {"op0": nl.square, "operand0": None, **TRN2}),
            (DEVICE, {"op0": nl.subtract, "engine": ENGINE.scalar, **TRN2}),
            (DEVICE, {"engine": ENGINE.scalar, **TRN1}),
            (DEVICE + "?", {"engine": ENGINE.gpsimd}),
            (DTYPE, {"op0": nl.left_shift, "data": INTEGERS, "operand0": 0.5}),
        ],
    ),
    "scalar_tensor_tensor": (
        {
            "dst": DST,
            "data": Psum(X),
            "op0": nl.add,
            "operand0": COLUMN.astype(np.float16),
            "op1": nl.add,
            "operand1": X,
        },
        [
            (BUFFER, {"operand1": Psum(X)}),
            (SHAPE, {"operand1": COLUMN}),
            (DEVICE, {"op1": nl.bitwise_and}),
        ],
    ),
    "reciprocal": ({"dst": DST, "data": X}, [(SHAPE, {"dst": ONE})]),
    "tensor_copy": (
        {"dst": DST, "src": Psum(X)},
        [
            (SHAPE, {"dst": Out((12, 16))}),
            (BUFFER, {"engine": ENGINE.gpsimd}),
            (DEVICE, {"engine": ENGINE.scalar, **TRN1}),
            (BUFFER, {"dst": Out((16, 12), buffer=nl.shared_hbm)}),
        ],
    ),
    "tensor_copy_predicated": (
        {"dst": DST, "src": Psum(X), "predicate": FLAGS},
        [
            (DTYPE, {"predicate": X + 9}),
            (DTYPE, {"src": INTEGERS}),
            (BUFFER, {"predicate": Psum(ZEROS + 1)}),
        ],
    ),
    "nc_stream_shuffle": (
        {"dst": DST, "src": X, "shuffle_mask": [0] * 32},
        [
            (SHAPE, {"shuffle_mask": [0] * 16}),
            (SHAPE, {"shuffle_mask": [32] * 32}),
            (DTYPE, {"src": INTEGERS}),
        ],
    ),
    "activation": (
        {"dst": DST, "op": nl.exp, "data": X, "bias": COLUMN, **TRN1},
        [
            (DEVICE, {"bias": 1.0}),
            (DEVICE, {"op": nl.reciprocal}),
            (DEVICE, {"op": nl.cos}),
            (DEVICE, {"op": nl.prelu}),
            (SHAPE, {"bias": X}),
            (DTYPE, {"scale": COLUMN.astype(np.float16)}),
            (DEVICE, {"reduce_cmd": COMMAND.reset_reduce}),
            (DEVICE, {"reduce_cmd": COMMAND.load_reduce}),
            (DEVICE, {"reduce_cmd": COMMAND.reset_reduce, "reduce_op": nl.maximum}),
            (CALL, {"reduce_cmd": 3}),
            (SHAPE, {"reduce_res": DST}),
        ],
    ),
    "activate2": (
        {
            "dst": DST,
            "op": nl.exp,
            "data": X,
            "imm0": COLUMN,
            "imm1": 1.0,
            "op0": nl.multiply,
            "op1": nl.add,
        },
        [
            (DEVICE, TRN2),
            (DEVICE, {"op0": nl.add}),
            (DTYPE, {"imm1": COLUMN.astype(np.float16)}),
            (CALL, {"op1": nl.bypass, "reverse1": True}),
        ],
    ),
    "exponential": (
        {"dst": DST, "src": X},
        [
            (DEVICE, TRN2),
            (CALL, {"reduce_init": 1.0}),
            (SHAPE, {"src": X.reshape(16, 1, 2, 3, 2)}),
            (DTYPE, {"dst": Out((16, 12), nl.uint32)}),
            (DEVICE, {"reduce_cmd": COMMAND.reset}),
        ],
    ),
    "tensor_reduce": (
        {"dst": ONE, "op": nl.add, "data": X, "axis": 1},
        [
            (SHAPE, {"axis": 0}),
            (SHAPE, {"axis": 2}),
            (SHAPE, {"axis": ()}),
            (SHAPE, {"dst": DST}),
            (DEVICE, {"op": nl.less}),
            (CALL, {"axis": None}),
            (SHAPE, {"data": X.reshape(16, 2, 3, 2), "axis": (1, 3)}),
            (
                CALL,
                {
                    "dst": Out((16, 1), nl.int32),
                    "data": INTEGERS,
                    "op": nl.bitwise_or,
                    "negate": True,
                },
            ),
        ],
    ),
    "tensor_partition_reduce": (
        {"dst": Out((1, 12)), "op": nl.add, "data": X},
        [(SHAPE, {"dst": DST}), (BUFFER, {"data": Psum(X)}), (DEVICE, {"op": nl.minimum})],
    ),
    "tensor_scalar_reduce": (
        {
            "dst": DST,
            "data": X,
            "op0": nl.add,
            "operand0": 1.0,
            "reduce_op": nl.max,
            "reduce_res": ONE,
        },
        [
            (CALL, {"reduce_init": 0.0}),
            (CALL, {"reduce_cmd": COMMAND.load_reduce}),
            (DEVICE, {"reduce_cmd": COMMAND.idle}),
            (DEVICE, {"op0": nl.bitwise_or}),
            (DEVICE + "?", {"reverse0": True}),
        ],
    ),
    "bn_stats": (
        {"dst": Out((16, 6)), "data": halves(16, 512)},
        [(SHAPE, {"data": halves(16, 513)}), (SHAPE, {"dst": DST})],
    ),
    "bn_aggr": (
        {"dst": Out((16, 2)), "data": X + 3},
        [(SHAPE, {"data": EIGHT}), (SHAPE, {"dst": ONE})],
    ),
    "tensor_tensor_scan": (
        {"dst": DST, "data0": Psum(X), "data1": X, "initial": 0, "op0": nl.add, "op1": nl.add},
        [
            (BUFFER, {"data1": Psum(X)}),
            (SHAPE, {"initial": X}),
            (DEVICE, {"op0": nl.abs}),
        ],
    ),
    "tensor_scalar_cumulative": (
        {"dst": DST, "src": X, "op0": nl.add, "op1": nl.add, "imm0": 0.0},
        [(DTYPE, {"src": INTEGERS}), (DEVICE, {"op1": nl.less})],
    ),
    "iota": (
        {"dst": DST, "pattern": [[1, 12]]},
        [
            (SHAPE, {"pattern": [[1, 11]]}),
            (SHAPE, {"pattern": [1, 12]}),
            (SHAPE, {"pattern": [[1, -3], [1, -4]]}),
            (SHAPE, {"pattern": [[1, 1]] * 4 + [[1, 12]]}),
            (BUFFER, {"dst": IN_PSUM}),
            (CALL, {"offset": 0.5}),
        ],
    ),
    "affine_select": (
        {
            "dst": DST,
            "pattern": [[1, 12]],
            "channel_multiplier": 1,
            "on_true_tile": X,
            "on_false_value": 0,
        },
        [
            (BUFFER, {"on_true_tile": Psum(X)}),
            (DEVICE, {"cmp_op": nl.add}),
            (CALL, {"on_false_value": COLUMN}),
        ],
    ),
    "range_select": (
        {
            "dst": DST,
            "on_true_tile": X,
            "comp_op0": nl.less,
            "comp_op1": nl.equal,
            "bound0": COLUMN,
            "bound1": COLUMN,
            **TRN2,
        },
        [
            (DEVICE, TRN1),
            (DEVICE, {"on_false_value": 0.0}),
            (DEVICE, {"comp_op1": nl.not_equal}),
            (DEVICE, {"reduce_op": nl.add}),
            (DTYPE, {"on_true_tile": INTEGERS}),
            (DTYPE, {"bound0": INTEGERS[:, :1]}),
            (BUFFER, {"bound1": 3.0}),
            ("integer-precision?", {"range_start": 2**24}),
        ],
    ),
    "select_reduce": (
        {"dst": DST, "predicate": FLAGS, "on_true": X, "on_false": 0.0},
        [
            (DTYPE, {"predicate": ZEROS}),
            (DTYPE, {"on_true": INTEGERS}),
            (DTYPE, {"reduce_res": Out((16, 1), nl.int32), "reduce_cmd": COMMAND.reset_reduce}),
        ],
    ),
    "nc_n_gather": (
        {"dst": DST, "data": X, "indices": ZEROS},
        [
            (DTYPE, {"indices": ZEROS.astype(np.int32)}),
            (DTYPE, {"data": INTEGERS}),
            (BUFFER, {"data": Psum(X)}),
        ],
    ),
    "local_gather": (
        {
            "dst": DST,
            "src_buffer": X,
            "index": np.zeros((16, 1), np.uint16),
            "num_valid_indices": 12,
        },
        [
            (DTYPE, {"index": ZEROS}),
            (SHAPE, {"num_valid_indices": 17}),
            (SHAPE, {"num_valid_indices": None}),
            (SHAPE, {"num_valid_indices": 4, "num_elem_per_idx": 3}),
            (
                SHAPE,
                {"dst": Out((8, 12)), "src_buffer": X[:8], "index": np.zeros((8, 1), np.uint16)},
            ),
        ],
    ),
    "max8": (
        {"dst": Out((16, 8)), "src": X},
        [
            (SHAPE, {"src": X[:, :7]}),
            (SHAPE, {"src": halves(16, 16385)}),
            (SHAPE, {"dst": DST}),
            (SHAPE, {"src": X.reshape(16, 2, 3, 2)}),
        ],
    ),
    "nc_find_index8": (
        {"dst": Out((16, 8), nl.uint16), "data": X, "vals": EIGHT},
        [(DTYPE, {"dst": Out((16, 8), nl.int32)}), (SHAPE, {"vals": X})],
    ),
    "nc_match_replace8": (
        {"dst": DST, "data": X, "vals": EIGHT, "imm": 0},
        [(SHAPE, {"vals": X}), (SHAPE, {"dst_idx": Out((16, 4), nl.uint32)})],
    ),
    "nonzero_with_count": (
        {"dst": Out((16, 13), nl.int32, fill=0), "src": X},
        [(DEVICE, TRN1), (DTYPE, {"src": FLAGS}), (SHAPE, {"src": EIGHT})],
    ),
    "sequence_bounds": (
        {"dst": Out((1, 2, 12)), "segment_ids": ZEROS[:1].astype(np.float32)},
        [
            (DTYPE, {"segment_ids": FLAGS[:1]}),
            (SHAPE, {"dst": Out((16, 24)), "segment_ids": 0 * X}),
            (DEVICE, {"segment_ids": 0 * X[:1] - 1}),
        ],
    ),
    "topk": (
        {
            "val_dst": Out((16, 8), nl.bfloat16, fill=0.0),
            "idx_dst": Out((16, 8), nl.uint32, fill=0),
            "src": X.astype(dtype_named("bfloat16")),
            "n": 192,
        },
        [
            (DTYPE, {"src": X}),
            (SHAPE, {"n": 193}),
            (SHAPE, {"n": 7}),
        ],
    ),
    "rng": (
        {"dst": Out((16, 12), nl.int32), **TRN1},
        [
            (DTYPE, {"dst": DST}),
            (DEVICE, {"engine": ENGINE.gpsimd}),
            (DEVICE, {"engine": ENGINE.scalar}),
        ],
    ),
    "rand2": ({"dst": DST, "min": 0, "max": 1}, [(DEVICE, TRN2), (CALL, {"max": 0})]),
    "dropout": (
        {"dst": DST, "data": X, "prob": 0.5},
        [(DTYPE, {"data": INTEGERS}), (DTYPE, {"prob": FLAGS[:, :1]})],
    ),
    "set_rng_seed": (
        {"src_seeds": ZEROS[:1, :1]},
        [(SHAPE, {"src_seeds": ZEROS}), (DTYPE, {"src_seeds": FLAGS[:1, :1]})],
    ),
    "rand_set_state": (
        {"src_seeds": ZEROS[:, :6], **TRN2},
        [
            (DEVICE, TRN1),
            (SHAPE, {"src_seeds": ZEROS}),
            (DEVICE, {"engine": ENGINE.vector, "src_seeds": np.tile(ZEROS, 2)}),
        ],
    ),
    "rand_get_state": (
        {"dst": Out((16, 6), nl.uint32)},
        [(DTYPE, {"dst": Out((16, 6))}), (BUFFER, {"dst": Out((16, 6), nl.uint32, nl.psum)})],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_unchanged_call_is_clean(name):
    assert codes(getattr(nisa, name), **CASES[name][0]) == []


@pytest.mark.parametrize(
    ("name", "code", "change"),
    [
        pytest.param(name, code, change, id=f"{name}-{'-'.join(change)}-{number}")
        for name, (_, changes) in CASES.items()
        for number, (code, change) in enumerate(changes)
    ],
)
def test_the_change_is_reported(name, code, change):
    assert set(codes(getattr(nisa, name), **CASES[name][0] | change)) == {code}


@pytest.mark.parametrize(("operand", "expected"), [("data1", []), ("data2", [DEVICE])])
def test_only_some_operands_may_be_indirect(operand, expected):
    def gathered(dst, tile, index):
        operands = {"data1": tile, "data2": tile, operand: tile.indirect(index, 12)}
        nisa.tensor_tensor(dst, op=nl.add, **operands)

    assert codes(gathered, dst=DST, tile=X, index=np.zeros((16, 1), np.uint16)) == expected


@pytest.mark.parametrize(
    ("order", "expected"),
    [((1, 2, 3, 4, 5), []), ((4, 5, 3, 2, 1), []), ((5, 4, 3, 2, 1), [SHAPE])],
)
@pytest.mark.parametrize("function", [nl.copy, lambda x: nl.sum(x, 5)])
def test_an_engine_steps_through_at_most_four_free_dimensions(function, order, expected):
    tile = halves(4, 2, 2, 2, 2, 2)
    assert codes(lambda tile: function(tile.permute((0, *order))), tile=tile) == expected


def test_a_packed_condition_is_refused():
    packed = np.zeros((16, 12), dtype_named("float8_e5m2_x4"))
    assert codes(nl.where, condition=packed, x=X, y=X) == [DTYPE]
