"""Each rule, as the text that it turns a statement into."""

import ast
import textwrap

import neuronxcc.nki.isa as legacy_isa
import neuronxcc.nki.language as legacy
import nki.isa as nisa
import nki.language as nl
import pytest

from pytest_nki.source.mutation.catalogue import mutations_of

NAMES = {
    "nl": nl,
    "nisa": nisa,
    "old": legacy,
    "old_isa": legacy_isa,
    "copy_tile": nisa.tensor_copy,
    "EPSILON": 1e-6,
    "MASKED": -9984.0e3,
    "GAIN": 3.0,
}


def mutants(body, kind=None):
    source = "def kernel(a, b, c, i, n):\n" + textwrap.indent(textwrap.dedent(body), "    ")
    tree = ast.parse(source)
    function, before, texts = tree.body[0], ast.dump(tree, include_attributes=True), []
    for mutation in mutations_of(function, NAMES):
        with mutation.applied():
            compile(tree, "kernel.py", "exec")
            if kind in (None, mutation.kind):
                texts.append("\n".join(map(ast.unparse, function.body)))
    assert ast.dump(tree, include_attributes=True) == before
    return texts


@pytest.mark.parametrize(
    ("kind", "statement", "expected"),
    [
        ("drop", "nisa.tensor_copy(a, b)", ["pass"]),
        ("drop", "copy_tile(a, b)", ["pass"]),
        ("drop", "a[i] = old.load(b)", ["pass"]),
        ("drop", "a += b", ["pass"]),
        ("drop", "a = old.exp(b)", ["a = b"]),
        ("drop", "a = old_isa.activation(c, b, bias=n)", ["a = old_isa.activation(c, b)"]),
        (
            "operator",
            "nisa.tensor_tensor(a, b, c, nl.add)",
            ["nisa.tensor_tensor(a, b, c, nl.subtract)"],
        ),
        ("operator", "nisa.tensor_reduce(a, nl.add, b)", ["nisa.tensor_reduce(a, nl.maximum, b)"]),
        ("operator", "nisa.activation(a, nl.exp, b)", ["nisa.activation(a, nl.copy, b)"]),
        ("operator", "a = old.max(b)", ["a = old.min(b)"]),
        ("operator", "return a * -b", ["return a / -b", "return a * b"]),
        ("operands", "nisa.nc_matmul(a, b, moving=c)", ["nisa.nc_matmul(a, c, moving=b)"]),
        ("operands", "a = old_isa.nc_matmul(b, c)", ["a = old_isa.nc_matmul(c, b)"]),
        ("operands", "a = nl.subtract(b, c)", ["a = nl.subtract(c, b)"]),
        ("operands", "nisa.tensor_tensor(a, b, c, nl.add)", []),
        ("constant", "nisa.memset(a, 0)", ["nisa.memset(a, 1)"]),
        ("constant", "a = 2.0", ["a = 2.25"]),
        ("constant", "a = EPSILON", ["a = 0.0"]),
        ("constant", "a = MASKED", ["a = -MASKED"]),
        ("constant", "a = GAIN", ["a = GAIN * 1.125"]),
        (
            "constant",
            "nisa.tensor_reduce(a, c, b, 1, True)",
            ["nisa.tensor_reduce(a, c, b, 1, False)"],
        ),
        ("constant", "nisa.nc_matmul(accumulate=i > 0)", ["nisa.nc_matmul(accumulate=False)"]),
        ("offset", "a = b[i:n, :]", ["a = b[i + 1:n + 1, :]", "a = b[0:n - i, :]"]),
        ("offset", "a = b[i, 0:n]", ["a = b[0, 0:n]"]),
        ("offset", "a = nl.ds(i, n)", ["a = nl.ds(i + 1, n)", "a = nl.ds(0, n)"]),
        ("offset", "a = b.ap(c, offset=i)", ["a = b.ap(c, offset=i + 1)", "a = b.ap(c, offset=0)"]),
        ("offset", "a = nl.program_id(0)", ["a = 0"]),
        ("offset", "for i in b:\n    a = i * n + c", ["for i in b:\n    a = 0 * n + c"]),
        ("ragged-edge", "a = min(128, n - i)", ["a = 128"]),
        ("ragged-edge", "a = min(n, i + c)", ["a = i + c"]),
        ("ragged-edge", "a = min(n, nl.tile_size.pmax)", ["a = nl.tile_size.pmax"]),
        ("ragged-edge", "a = (n + c - 1) // c", ["a = n // c"]),
        ("ragged-edge", "a = (n + 127) // 128", ["a = n // 128"]),
        ("ragged-edge", "a = -(-n // c)", ["a = n // c"]),
        ("ragged-edge", "a = math.ceil(n / c)", ["a = n // c"]),
        ("ragged-edge", "a = div_ceil(n, c)", ["a = n // c"]),
        ("ragged-edge", "a = old.load(b, mask=c < n)", ["a = old.load(b)"]),
    ],
)
def test_a_rule(kind, statement, expected):
    assert mutants(statement, kind) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "assert min(128, n - i) > 0.5, f'{n * 2.0}'",
        "print(b[i:n], 1.5)",
        "nl.device_print('a', b[i:n])",
        "a = b.shape[i]",
        "a = old.mgrid[1:n, 0:c]",
        "a.append(b)",
        "a = nl.ndarray((128, n + 1), nl.float32)",
    ],
)
def test_what_cannot_reach_an_output_or_is_no_slip_is_left_alone(statement):
    assert mutants(statement) == []


def test_a_loop_ends_after_one_pass_even_if_that_pass_continues():
    (mutant,) = mutants("for i in b:\n  if i: continue\n  c(i)", "first-pass")
    assert mutant == "for i in b:\n    if i:\n        break\n    c(i)\n    break"


def test_only_tiles_that_hold_a_sum_are_narrowed():
    found = mutants(
        """
        total = nl.ndarray(n, nl.float32)
        bank = nl.ndarray(n, nl.float32, nl.psum)
        for i in b:
            part = nl.ndarray(n, nl.float32)
            nisa.tensor_scalar(part, part, nl.multiply, c)
            nisa.tensor_tensor(total, total, part, nl.add)
            nisa.tensor_tensor(bank, bank, part, nl.add)
        """,
        "accumulator",
    )
    assert [text.splitlines()[0] for text in found] == ["total = nl.ndarray(n, nl.bfloat16)"]


def test_an_import_inside_the_function_counts_and_a_local_of_the_same_name_does_not():
    assert len(mutants("import nki.isa as isa\nisa.tensor_copy(a, b)")) == 1
    assert len(mutants("from nki.isa import dma_copy\ndma_copy(a, b)")) == 1
    assert mutants("nisa = c\nnisa.tensor_copy(a, b)") == []
