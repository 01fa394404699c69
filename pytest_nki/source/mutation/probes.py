"""Probes that learn, in one run of the unchanged kernel, which mutations could matter."""

import ast
import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType

from pytest_nki.source.mutation.change import Mutation
from pytest_nki.source.mutation.sites import Site, last_name
from pytest_nki.source.mutation.tiling import ROUNDS_UP

# A constant that stands for the Probes until the code is compiled, which spares the user's module
# a global.
_PLACEHOLDER = "<pytest-nki probes>"
_P = repr(_PLACEHOLDER)
# Calls that a probe may repeat, because they issue no instruction.
_PURE_CALLS = ("min", "max", "ceil")
_OWN_VARIABLES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Probes:
    """What one run showed of a function's mutations, each known by its place in the list."""

    def __init__(self) -> None:
        self.entered = False
        self.reached: set[int] = set()  # its statement ran
        self.fitting: set[int] = set()  # and it found the kind of operands that it was made for
        self.active: set[int] = set()  # and it might have changed what happened

    def bound_into(self, code: CodeType) -> CodeType:
        """``code``, compiled inside ``probed``, reporting to this object."""
        constants = [
            self.bound_into(each)
            if isinstance(each, CodeType)
            else (self if each == _PLACEHOLDER else each)
            for each in code.co_consts
        ]
        return code.replace(co_consts=tuple(constants))

    def enter(self) -> None:
        self.entered = True

    def reach(self, certain: tuple[int, ...], uncertain: tuple[int, ...]) -> None:
        self.reached.update(certain, uncertain)
        self.see(*certain)

    def see(self, *mutations: int, active: bool = True) -> None:
        self.fitting.update(mutations)
        if active:
            self.active.update(mutations)

    def count_pass(self, mutation: int, earlier: int) -> int:
        self.see(mutation, active=earlier > 0)
        return earlier + 1

    @staticmethod
    def numbers(*operands: object) -> bool:
        return all(isinstance(each, numbers.Real) for each in operands)

    @staticmethod
    def integers(*operands: object) -> bool:
        return all(isinstance(each, numbers.Integral) for each in operands)

    @staticmethod
    def values(*operands: object) -> bool:
        return any(
            not isinstance(each, numbers.Integral)
            and (isinstance(each, float) or hasattr(each, "dtype"))
            for each in operands
        )


@contextmanager
def probed(function: ast.FunctionDef, mutations: Sequence[Mutation]) -> Iterator[None]:
    """Inside the block, each statement that has mutations is preceded by their probes."""
    by_statement: dict[Site, dict[int, Mutation]] = {}
    for number, mutation in enumerate(mutations):
        by_statement.setdefault(mutation.site.statement, {})[number] = mutation
    before: dict[ast.AST, list[str]] = {function.body[0]: [f"{_P}.enter()"]}
    for statement, own in by_statement.items():
        before.setdefault(statement.node, []).extend(_probes_of(own))
        for number, mutation in own.items():
            if mutation.kind == "first-pass" and isinstance(statement.node, ast.For | ast.While):
                counter = f"_nki_passes_{number}"
                before[statement.node].append(f"{counter} = 0")
                count = f"{counter} = {_P}.count_pass({number}, {counter})"
                before.setdefault(statement.node.body[0], []).append(count)
    blocks = [
        (block, block[:])
        for node in ast.walk(function)
        for _, block in ast.iter_fields(node)
        if isinstance(block, list) and any(each in before for each in block)
    ]
    try:
        for block, statements in blocks:
            block[:] = [new for old in statements for new in (*_parse(before, old), old)]
        yield
    finally:
        for block, statements in blocks:
            block[:] = statements


def _parse(before: dict[ast.AST, list[str]], statement: ast.stmt) -> list[ast.stmt]:
    module = ast.parse("\n".join(before.get(statement, ())))
    for node in ast.walk(module):
        ast.copy_location(node, statement)
    return module.body


def _probes_of(mutations: dict[int, Mutation]) -> Iterator[str]:
    tests = {number: _test_of(number, each) for number, each in mutations.items()}
    certain = tuple(number for number, test in tests.items() if test is None)
    yield f"{_P}.reach({certain}, {tuple(number for number in tests if number not in certain)})"
    for number, test in tests.items():
        if test:
            # The statement itself may never evaluate what the test does, as in `a if a else b`.
            yield f"try:\n  {test}\nexcept Exception:\n  {_P}.see({number})"


def _test_of(number: int, mutation: Mutation) -> str | None:
    """The code that decides whether the mutation is active. None if it must be taken to be."""
    if mutation.kind == "first-pass":
        return f"{_P}.see({number}, active=False)"
    if _runs_apart_from_its_statement(mutation.site):
        return None
    see = f"{_P}.see({number})"
    if mutation.idle_if is not None and (operands := _operands(mutation.idle_if)) is not None:
        is_idle = f"{_P}.numbers({', '.join(operands)}) and ({ast.unparse(mutation.idle_if)})"
        see = f"{_P}.see({number}, active=not ({is_idle}))"
    if mutation.made_of == "anything":
        return see if mutation.idle_if else None
    return f"if {_P}.{mutation.made_of}({', '.join(_readable_parts(mutation.site.node))}): {see}"


def _runs_apart_from_its_statement(site: Site) -> bool:
    """Whether the node is evaluated again or in its own scope, out of a probe's sight."""
    for outer in site.outwards():
        if isinstance(outer.node, ast.stmt):
            return isinstance(outer.node, ast.While)
        if isinstance(outer.node, _OWN_VARIABLES):
            break
    return True


def _readable_parts(node: ast.AST) -> list[str]:
    """The leaves of an expression that are safe to read. A tensor stands for a part of itself."""
    if (operands := _operands(node)) is not None:
        return operands
    if isinstance(node, ast.Subscript):
        return _readable_parts(node.value)
    parts = ast.iter_child_nodes(node) if isinstance(node, ast.BinOp | ast.UnaryOp) else ()
    return [leaf for part in parts for leaf in _readable_parts(part)]


def _operands(node: ast.AST) -> list[str] | None:
    """The leaves of an arithmetic expression, or None if reading one might have an effect."""
    match node:
        case ast.Constant() | ast.Name():
            return [ast.unparse(node)]
        case ast.Attribute(owner) | ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant()):
            return _operands(owner) and [ast.unparse(node)]
        case ast.Call(function) if last_name(function) in ("program_id", "num_programs", "len"):
            return [ast.unparse(node)]
        case ast.Call(function, parts, []) if _is_pure(function):
            pass
        case ast.BinOp(left, _, right):
            parts = [left, right]
        case ast.UnaryOp(_, operand):
            parts = [operand]
        case ast.Compare(left, _, others):
            parts = [left, *others]
        case _:
            return None
    found = [_operands(part) for part in parts]
    return None if None in found else [leaf for leaves in found for leaf in leaves or ()]


def _is_pure(function: ast.expr) -> bool:
    name = last_name(function)
    return name in _PURE_CALLS or bool(ROUNDS_UP.fullmatch(name))
