"""Compiles one function out of its file, with its true lines and without running the file."""

import __future__

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import cast

from pytest_nki.source.syntax import parse_quietly

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
LAMBDA = "<lambda>"


@dataclass(frozen=True)
class Definition:
    name: str
    scopes: Sequence[str]  # outermost first: "class Config", "def make"
    first_line: int
    last_line: int
    columns: Sequence[int]  # where a lambda starts and ends, in bytes
    lazy_annotations: bool

    def text(self, lines: Sequence[str]) -> str:
        own = list(lines[self.first_line - 1 : self.last_line])
        if self.name == LAMBDA:
            own[-1] = own[-1].encode()[: self.columns[1]].decode()
            own[0] = own[0].encode()[self.columns[0] :].decode()
        return "".join(own)

    def parse(self, lines: Sequence[str]) -> FunctionNode:
        """Only the function's own lines are read: the rest may need a newer Python."""
        text, above = self.text(lines), "\n" * (self.first_line - 1)
        if self.name == LAMBDA:
            source = f"{above}({' ' * (self.columns[0] - 1)}{text})"
            return cast(ast.Lambda, cast(ast.Expr, parse_quietly(source).body[0]).value)
        if text.lstrip("\f")[0] in " \t":
            block = cast(ast.If, parse_quietly(f"{above[1:]}if 1:\n{text}").body[0])
            return cast(ast.FunctionDef, block.body[0])
        return cast(ast.FunctionDef, parse_quietly(above + text).body[0])


def split_lines(text: str) -> list[str]:
    """As Python counts lines: ``str.splitlines`` also breaks at form feeds."""
    return [line + "\n" for line in text.removesuffix("\n").split("\n")]


def definitions_in(tree: ast.Module, *, lambdas: bool) -> Iterator[Definition]:
    lazy_annotations = any(
        isinstance(statement, ast.ImportFrom)
        and statement.module == "__future__"
        and any(alias.name == "annotations" for alias in statement.names)
        for statement in tree.body
    )
    pending: list[tuple[ast.AST, tuple[str, ...]]] = [(tree, ())]
    while pending:
        node, scopes = pending.pop()
        inner = scopes
        body: Sequence[ast.AST] = ()
        if isinstance(node, FunctionNode):
            name = getattr(node, "name", LAMBDA)
            start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            columns = (node.col_offset, node.end_col_offset or 0)
            yield Definition(name, scopes, start, node.end_lineno or 0, columns, lazy_annotations)
            inner = (*scopes, f"def {name}")
            body = node.body if isinstance(node.body, list) else [node.body]
        elif isinstance(node, ast.ClassDef):
            inner, body = (*scopes, f"class {node.name}"), node.body
        in_body = set(map(id, body))
        pending += [
            (child, inner if id(child) in in_body else scopes)
            for child in ast.iter_child_nodes(node)
            if lambdas or not isinstance(child, ast.expr)
        ]


def compile_definition(
    definition: Definition,
    node: FunctionNode,
    path: str,
    free_names: Iterable[str],
    *,
    optimize: int,
    prepare: Callable[[ast.Module], None] | None = None,
) -> CodeType:
    """Compile ``node`` inside empty copies of its scopes, which give it its closure and name."""
    scopes = [scope.split(" ", 1) for scope in definition.scopes]
    in_class = any(keyword == "class" for keyword, _ in scopes)
    to_declare = [name for name in free_names if name != "__class__" or not in_class]
    if to_declare and all(keyword == "class" for keyword, _ in scopes):
        scopes.insert(0, ["def", "<scope>"])
    if isinstance(node, ast.Lambda):
        # Defaults travel as values, and a lambda among them could be taken for this one.
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    for keyword, name in reversed(scopes):
        declared = " = ".join([*to_declare, "0"]) if keyword == "def" else "pass"
        scope = cast(ast.FunctionDef, ast.parse(f"{keyword} scope(): {declared}").body[0])
        scope.name = name
        scope.body.append(statement)
        statement = scope
    module = ast.Module([statement], [])
    flags = __future__.annotations.compiler_flag if definition.lazy_annotations else 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if prepare:
            prepare(module)
        code: CodeType = compile(module, path, "exec", flags, dont_inherit=True, optimize=optimize)
    for name in (*(name for _, name in scopes), definition.name):
        code = next(each for each in nested_code(code) if each.co_name == name)
    return code


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Every code object inside ``code``, the nearest first."""
    children = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    yield from children
    for child in children:
        yield from nested_code(child)
