"""The Python that NKI's parser refuses. It specialized kernels until tracing replaced it in 0.7.

AWS publishes no list. A form is an error if AWS documents it or users have reported the refusal.
It is a warning if only the open-source parser of early releases (leanprover/KLR) shows it.
"""

import ast
import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from pytest_nki.core import releases
from pytest_nki.core.diagnostic import Severity, SourceLine
from pytest_nki.source.definitions import Definition, body_nodes, definition_of, dotted_name
from pytest_nki.source.reach import Reached, is_current, reach_of, users_code


@dataclass(frozen=True)
class Form:
    """A piece of Python, and what to write in its place."""

    what: str
    help: str
    severity: Severity = "warning"
    parser_says: str = ""
    span: releases.Span = releases.PYTHON_SUBSET


@dataclass(frozen=True)
class Breach:
    form: Form
    location: SourceLine
    named_at: tuple[SourceLine, ...]


_MOST_ARGUMENT_SETS = 32  # remembered for one kernel

_UNSUPPORTED = "unsupported expression"
_USE_A_LOOP = "build the value with a `for` loop, or pass it to the kernel as an argument"
_MOVE_OUT = "move it to the top level of the module"
_ONE_BY_ONE = "write the values one by one"

_COMPREHENSION = Form("a comprehension", _USE_A_LOOP, "error", _UNSUPPORTED)
_GENERATOR = Form("a generator", _USE_A_LOOP)
_TRY = Form("`try`", "test for the case with `if`", "error")
_IMPORT = Form("`import` inside a function", _MOVE_OUT)
_ASYNC = Form("`async`", "use ordinary functions and loops")
_SHARED_STATE = "pass a list or a dictionary between the functions"
_PLAIN = (ast.Name, ast.Constant, ast.Attribute, ast.expr_context, ast.operator)  # most nodes
_BY_NODE = {
    "ListComp": _COMPREHENSION,
    "SetComp": _COMPREHENSION,
    "DictComp": _COMPREHENSION,
    "GeneratorExp": Form("a generator expression", _USE_A_LOOP, "error", _UNSUPPORTED),
    "Lambda": Form("`lambda`", "define a function at the top of the module", "error", _UNSUPPORTED),
    "Try": _TRY,
    "TryStar": _TRY,
    "Set": Form("a set", "use a tuple"),
    "NamedExpr": Form("`:=`", "assign the value in a statement of its own"),
    "Yield": _GENERATOR,
    "YieldFrom": _GENERATOR,
    "Starred": Form(
        "unpacking with `*`", _ONE_BY_ONE, "warning", "tuple expansion is not supported"
    ),
    "Raise": Form("`raise`", "use `assert`"),
    "Import": _IMPORT,
    "ImportFrom": _IMPORT,
    "Global": Form("`global`", _SHARED_STATE),
    "Nonlocal": Form("`nonlocal`", _SHARED_STATE),
    "Delete": Form("`del`", "remove the statement; the compiler frees a tile after its last use"),
    "Match": Form("`match`", "use `if` and `elif`"),
    "ClassDef": Form("a class inside a function", _MOVE_OUT),
    "TypeAlias": Form("a `type` statement", _MOVE_OUT),
    "AsyncFunctionDef": _ASYNC,
}
_TUPLE_TARGET = Form(
    "a tuple as the target of `for`",
    "loop over `range(len(items))`, and unpack in the body",
    "error",
    "expecting simple variable",
)
_INNER_FUNCTION = Form(
    "an inner function", _MOVE_OUT, "error", "NKI does not support inner function definitions"
)
_LOOP_BODY = Form(
    _INNER_FUNCTION.what, _MOVE_OUT, "error", _INNER_FUNCTION.parser_says, releases.NO_LOOP_BODIES
)
_KEYWORD_EXPANSION = Form(
    "`**` in a call", "write each keyword", "error", "keyword expansion is not supported"
)
_KEYWORD_ONLY = Form(
    "a keyword-only parameter of a kernel",
    "remove the `*` from the signature",
    "error",
    span=releases.NO_KEYWORD_ONLY_PARAMETERS,
)
_VARARGS = Form("`*args`", "take one tuple", "warning", "varargs are not supported in NKI")
_LOOP_ELSE = Form("`else` on a loop", "set a flag in the loop, and test it afterwards")
_MATMUL = Form("the `@` operator", "call nisa.nc_matmul")
_WITH = Form("`with`, other than `with nl.no_reorder():`", "call what the context would call")
_FORMAT = Form("a format specifier in an f-string", "remove the part after the colon")
_IS = Form("`is` with anything but None", "use == or !=", span=releases.NO_IS_OPERATOR)
_KEY = Form("a dictionary key that is not a string", "use strings as keys, or a list")
_LEAVES_LOOP = Form(
    "leaving a dynamic loop with `break`, `continue` or `return`",
    "compute the loop's bound before it starts",
)
_CLOSURE = Form(
    "a variable of an enclosing function",
    "pass the value as an argument, or define it at the top of the module",
    parser_says="unbound variable",
)
_BASE_CLASS = Form(
    "a class",
    "derive it from nl.NKIObject alone",
    "error",
    "unsupported base class",
)


_checked: "WeakKeyDictionary[FunctionType, dict[object, Any]]" = WeakKeyDictionary()


def breaches_of_subset(function: object, arguments: Iterable[object], release: str) -> list[Breach]:
    """What that release's parser refuses in all that a kernel and its arguments reach."""
    kernel = users_code(function)
    if not isinstance(kernel, FunctionType):
        return []
    kinds = (users_code(each) or users_code(type(each)) for each in arguments)
    passed = tuple(dict.fromkeys(filter(None, kinds)))
    known = _checked.setdefault(kernel, {})
    if passed not in known or not is_current(known[passed][0]):
        if len(known) >= _MOST_ARGUMENT_SETS:
            known.clear()
        reach = reach_of(kernel, passed)
        found = [breach for each in reach.reached for breach in _in(each, kernel)]
        known[passed] = (reach.bindings, found)
    return [each for each in known[passed][1] if each.form.span.covers(release)]


def _in(reached: Reached, kernel: FunctionType) -> Iterator[Breach]:
    if isinstance(reached.target, type):
        if not _has_accepted_bases(reached.target):
            code = kernel.__code__
            start = SourceLine(code.co_filename, code.co_firstlineno, code.co_name)
            first, *callers = reached.named_at or (start,)
            what = f"the class {reached.target.__name__}, whose one base must be NKIObject or Enum"
            where = SourceLine.read(first.path, first.line, first.function)
            yield Breach(replace(_BASE_CLASS, what=what), where, tuple(callers))
        return
    code = reached.target.__code__
    for form, line in _forms_in(code, code.co_filename):
        if form is not _KEYWORD_ONLY or reached.target is kernel:
            where = SourceLine.read(code.co_filename, line, code.co_name)
            yield Breach(form, where, reached.named_at)


def _has_accepted_bases(kind: type) -> bool:
    if issubclass(kind, enum.Enum | tuple | BaseException):
        return True
    return [base.__name__ for base in kind.__bases__] == ["NKIObject"]


# Code objects compare equal across files, hence the file's name.
@lru_cache(maxsize=4096)
def _forms_in(code: CodeType, filename: str) -> tuple[tuple[Form, int], ...]:
    definition = definition_of(code)
    if definition is None:
        return ()
    nodes = list(body_nodes(definition))
    found = [*_in_signature(definition), *_inner_functions(nodes), *_closures(code, nodes)]
    found += (each for node in nodes if not isinstance(node, _PLAIN) for each in _at(node))
    return tuple(dict.fromkeys(sorted(found, key=lambda each: each[1])))


def _in_signature(definition: Definition) -> Iterator[tuple[Form, int]]:
    parameters = definition.args
    if parameters.vararg:
        yield _VARARGS, parameters.vararg.lineno
    elif parameters.kwonlyargs:
        yield _KEYWORD_ONLY, parameters.kwonlyargs[0].lineno


def _inner_functions(nodes: list[ast.AST]) -> Iterator[tuple[Form, int]]:
    """The nested functions. One that is only passed on may be the body of a compiled loop."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = {dotted_name(call.func) for call in calls}
    passed = {
        dotted_name(argument)
        for call in calls
        for argument in (*call.args, *(keyword.value for keyword in call.keywords))
    }
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            yield _LOOP_BODY if (node.name,) in passed - called else _INNER_FUNCTION, node.lineno


def _closures(code: CodeType, nodes: Iterable[ast.AST]) -> Iterator[tuple[Form, int]]:
    unseen = set(code.co_freevars) - {"__class__"}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in unseen:
            unseen.remove(node.id)
            yield _CLOSURE, node.lineno


def _at(node: ast.AST) -> Iterator[tuple[Form, int]]:
    line = getattr(node, "lineno", 0)
    if form := _BY_NODE.get(type(node).__name__):
        yield form, line
    if isinstance(node, ast.For | ast.While) and node.orelse:
        yield _LOOP_ELSE, node.orelse[0].lineno
    match node:
        case ast.For(target=ast.Tuple() | ast.List()):
            yield _TUPLE_TARGET, line
        case ast.For(iter=ast.Call(func=source)) if dotted_name(source)[-1:] == ("dynamic_range",):
            yield from ((_LEAVES_LOOP, each.lineno) for each in _exits(node.body))
        case ast.keyword(arg=None):
            yield _KEYWORD_EXPANSION, line
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            yield _MATMUL, line
        case ast.With(items=items) if not _is_no_reorder(items):
            yield _WITH, line
        case ast.FormattedValue(format_spec=ast.JoinedStr()):
            yield _FORMAT, line
        case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot()], comparators=[right]):
            if not any(
                isinstance(each, ast.Constant) and each.value is None for each in (left, right)
            ):
                yield _IS, line
        case ast.Dict(keys=keys):
            if any(
                isinstance(key, ast.Constant) and not isinstance(key.value, str) for key in keys
            ):
                yield _KEY, line


def _exits(statements: Iterable[ast.AST], in_inner_loop: bool = False) -> Iterator[ast.stmt]:
    for node in statements:
        if isinstance(node, ast.Return if in_inner_loop else ast.Return | ast.Break | ast.Continue):
            yield node
        elif not isinstance(node, ast.FunctionDef):
            is_loop = isinstance(node, ast.For | ast.While)
            yield from _exits(ast.iter_child_nodes(node), in_inner_loop or is_loop)


def _is_no_reorder(items: list[ast.withitem]) -> bool:
    match items:
        case [ast.withitem(context_expr=ast.Call(func=context), optional_vars=None)]:
            return dotted_name(context)[-1:] == ("no_reorder",)
    return False
