"""One case for each report that no test of a feature meets."""

import numpy as np
import pytest

from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, given, write
from tests.emulator.support import failure, launch, nisa, nki, nl

X = np.ones((32, 32), np.float32)
ROWS = [[32, 32], [1, 32]]


def tile(*shape, dtype=nl.float32, buffer=nl.sbuf):
    return nl.zeros(shape or (32, 32), dtype, buffer)


def indices(rows=32, columns=1):
    return tile(rows, columns, dtype=nl.uint32)


def gathered(x):
    return x.vector_select(0, indices())


def unequal_messages(x):
    width = 4 + nl.program_id(0)
    other = 1 - nl.program_id(0)
    nisa.sendrecv(tile(32, width), tile(32, width), other, other, 0)


def scatter_by_scalar_engine(x):
    dst = tile(buffer=nl.psum).indirect(tile(32, 2, dtype=nl.uint16), num_elem=32)
    nisa.activation(dst, nl.exp, tile())


def packed():
    return tile(dtype=nl.float8_e5m2_x4)


def scalar(dtype=nl.int32, engine=None):
    return nisa.scalar_load(tile(1, 1, dtype=dtype), engine)


def grid(tensor, tile_shape=(8, 8)):
    return nl.tiles(tensor, tile_shape=tile_shape)


def scatter_through_two_columns(x):
    rows = nl.ndarray((256, 4), nl.float32, nl.shared_hbm)
    nisa.dma_copy(rows.ap([[4, 256], [1, 4]], vector_offset=indices(128, 2)), tile(128, 8))


def sendrecv_with_priority(x):
    by_gpsimd, other = nisa.dma_engine.gpsimd_dma, 1 - nl.program_id(0)
    nki.lnc.sendrecv(tile(), tile(), other, other, by_gpsimd, priority=1)


@instruction("vector")
def badly_defined(dst: Operand):
    write(dst, given(np.zeros((3, 5), np.float32)))


CASES = {
    "tile-shape": {
        "constant cannot be empty": lambda x: nl.shared_constant(np.zeros(0, np.float32)),
        "identity matrix of size 4": lambda x: nl.shared_identity_matrix(4, dst=tile()),
        "takes a 2-D tensor": lambda x: nl.load_transpose2d(x.reshape((2, 16, 32))),
        "step of slice must be 1 or more": lambda x: x.slice(0, 0, 4, 0),
        "has a step of 0": lambda x: x[0:4:0],
        "no dimension can come before": lambda x: tile()[None],
        "aligned float32 elements": lambda x: tile(32, 3, dtype=nl.uint8).ap(ROWS, dtype="float32"),
        "works on dimension 0, not 1": lambda x: x.vector_select(1, indices()),
        "must have the same partitions": lambda x: tile().indirect(indices(16)),
        "only one run-time index": lambda x: gathered(gathered(x)),
        "not both": lambda x: x.ap(ROWS, scalar_offset=indices(1), vector_offset=indices()),
        "needs indirect_dim=0": lambda x: x.ap(ROWS, vector_offset=indices(), indirect_dim=1),
        "has size 32, not 1": lambda x: x.squeeze_dim(1),
        "dimension 1 comes after 0": lambda x: x.flatten_dims(1, 0),
        "source pattern has 1 dimensions": lambda x: x.rearrange(["a"], ["a"]),
        "each name must appear once": lambda x: x.rearrange(["a", "b"], ["a", "a"]),
        "view(int32) cannot apply": lambda x: gathered(x).view(nl.int32),
        "view(int16) cannot apply": lambda x: gathered(x).view(nl.int16),
        "not a whole number of float32": lambda x: nl.load(
            x.view(nl.uint8).ap([[1, 1]], scalar_offset=indices(1), indirect_dim=1, dtype="float32")
        ),
        "does not hold 32 offsets": lambda x: nisa.tensor_copy(
            tile(), tile().indirect(tile(32, 1, dtype=nl.uint16), num_elem=32)
        ),
        "sendrecv receives float32[32, 4]": unequal_messages,
        "an indirect view cannot be tiled": lambda x: grid(gathered(x)),
        "is one of (1, 0)": lambda x: nl.empty_like(tile(), transpose_axes=(0, 1)),
        "transposed, [32, 256]": lambda x: nl.empty_like(tile(32, 256), transpose_axes=(1, 0)),
        "cannot be chosen at run time": lambda x: grid(tile())[scalar(), 0],
        "> can have only one run-time index": lambda x: grid(x)[scalar(), scalar()],
        "only a gather takes several columns": scatter_through_two_columns,
        "(3, 5) does not fit": lambda x: badly_defined(tile()),
    },
    "wrong-buffer": {
        "`value` of nl.store must be a tile": lambda x: nl.store(x, x),
        "returns a NumPy array": lambda x: X,
        "works on SBUF and PSUM tiles": lambda x: x.indirect(indices()),
        "has no storage": lambda x: nl.load(nl.NkiTensor((4, 4), nl.float32, None, nl.hbm)),
        "should be in shared HBM": lambda x: nisa.core_barrier(tile(), (0, 1)),
        "must be a tile in SBUF": lambda x: x.ap(ROWS, vector_offset=[0, 1]),
        "indexes HBM tensors": lambda x: tile().ap(ROWS, vector_offset=indices()),
        "cannot scatter into PSUM": scatter_by_scalar_engine,
    },
    "wrong-dtype": {
        "cannot be tfloat32": lambda x: nisa.activation(
            tile(), nl.exp, tile(), bias=tile(32, 1, dtype=nl.tfloat32)
        ),
        "cannot add float8_e5m2_x4": lambda x: nisa.dma_compute(packed(), [packed()], nl.add),
        "if_else takes a bool": lambda x: nl.if_else(tile(1, 1), list),
        "scalar_store must be a scalar": lambda x: nisa.scalar_store(tile(1, 1), 1.5),
        "takes scalars and Python integers": lambda x: nisa.scalar_alu(scalar(), 1.5, nl.add),
        "register cannot hold": lambda x: nisa.register_alloc(packed()[0:1, 0:1]),
        "a transpose keeps its dtype": lambda x: nisa.nc_transpose(tile(), packed()),
    },
    "kernel-exception": {
        "grid has no axis 3": lambda x: nl.program_id(3),
        "cannot be a NumPy array": lambda x: nisa.tensor_scalar(tile(), tile(), nl.add, X[0]),
    },
    "static-oob": {"the slice -1:4 is outside": lambda x: x.slice(0, -1, 4)},
    "unsupported-on-device": {
        "takes cores=(0, 1)": lambda x: nisa.core_barrier(x, (0, 2)),
        "takes no priority": sendrecv_with_priority,
        "`op` of scalar_alu": lambda x: nisa.scalar_alu(scalar(), 1, nl.exp),
        "every engine needs": lambda x: nl.if_else(scalar(engine=nisa.engine.vector), list),
        "different engines' sequencers": lambda x: (
            scalar(engine=nisa.engine.vector) + scalar(engine=nisa.engine.scalar)
        ),
    },
    "not-emulated": {
        "a vector of indices into a grid": lambda x: grid(x)[indices(), 0],
        "tiles of different sizes": lambda x: grid(x, (8, 12))[0, scalar()],
        "does not fit the int32 scalar": lambda x: scalar() + 2**40,
    },
}


@pytest.mark.parametrize(
    ("code", "words"), [(code, words) for code, cases in CASES.items() for words in cases]
)
def test_is_reported(code, words):
    found = launch(CASES[code][words], X.copy(), device="trn3", lnc=2).diagnostics
    assert code in [each.code for each in found if words in each.message], found


def test_a_number_for_an_enum_is_not_guessed_at_in_the_release_that_took_one():
    error = failure(lambda x: nisa.memset(tile(), 0, engine=5), X, version="0.2")
    assert error.code == "not-emulated"
    assert "numbers that stood for nisa.engine" in error.message
