"""Breaks the example kernels in every small way. Each break must be caught, or change nothing."""

import ast
import copy
import inspect
from dataclasses import dataclass

import numpy as np
import pytest

from example_kernels import gather, matmul, rmsnorm, row_sums, softmax
from example_kernels.test_matmul import reference as matmul_reference
from example_kernels.test_rmsnorm import reference as rmsnorm_reference
from example_kernels.test_softmax import reference as softmax_reference
from pytest_nki import NkiError, assert_close, nki_backends, nki_devices

pytestmark = [nki_backends("emulator"), nki_devices("trn2")]
RNG = np.random.default_rng(8)


def normal(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


def gathered(table, rows):
    return np.array([table[row] if row < len(table) else 0 * table[0] for row in rows[:, 0]])


@dataclass
class Case:
    module: object
    name: str
    arguments: tuple
    reference: object
    lnc: int = 1


CASES = [
    Case(gather, "gather_rows", (normal(16, 8), np.int32([[5], [2], [9]])), gathered),
    Case(gather, "gather_rows_or_zeros", (normal(16, 8), np.int32([[5], [16], [9]])), gathered),
    Case(matmul, "matmul", (normal(300, 130), normal(300, 520)), matmul_reference),
    Case(softmax, "softmax", (normal(200, 32),), softmax_reference),
    Case(rmsnorm, "rmsnorm", (normal(400, 32), normal(1, 32)), rmsnorm_reference, lnc=2),
    Case(row_sums, "row_sums", (normal(8, 32),), lambda x: x.sum(axis=1, keepdims=True), lnc=2),
]


def plus(node, amount):
    return ast.BinOp(node or ast.Constant(0), ast.Add(), amount)


def drop(node):
    node.value = ast.Constant(None)


def shift(node):
    node.lower, node.upper = plus(node.lower, ast.Constant(1)), plus(node.upper, ast.Constant(1))


def shorten(node):
    node.iter = ast.Subscript(node.iter, ast.Slice(None, ast.Constant(-1)), ast.Load())


def mutation_for(node):
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return drop
    if isinstance(node, ast.Slice) and node.upper is not None:
        return shift
    return shorten if isinstance(node, ast.For) else None


def mutants():
    for case in CASES:
        tree = ast.parse(inspect.getsource(case.module))
        function = next(node for node in tree.body if getattr(node, "name", "") == case.name)
        for position, node in enumerate(ast.walk(function)):
            if mutate := mutation_for(node):
                mutant = copy.deepcopy(function)
                mutate(list(ast.walk(mutant))[position])
                label = f"{case.name}-{mutate.__name__}-{node.lineno}:{node.col_offset}"
                yield pytest.param(case, mutant, id=label)


@pytest.mark.parametrize(("case", "mutant"), list(mutants()))
def test_a_mutant_is_caught_or_harmless(nki_run, case, mutant):
    original = nki_run(getattr(case.module, case.name)[case.lnc], *case.arguments)
    expected = case.reference(*case.arguments)
    assert_close(original, expected)
    namespace = dict(vars(case.module))
    tree = ast.fix_missing_locations(ast.Module([mutant], []))
    exec(compile(tree, case.module.__file__, "exec"), namespace)
    try:
        actual = nki_run(namespace[case.name][case.lnc], *case.arguments)
        assert_close(actual, expected)
    except NkiError as error:
        caught_by = error.code
    except AssertionError:
        caught_by = "the reference"
    else:
        caught_by = None
        assert actual.tobytes() == original.tobytes()
    print("caught by", caught_by)
    # Either would mean that the mutation, not the mutant, is at fault.
    assert caught_by not in ("kernel-exception", "not-emulated")
