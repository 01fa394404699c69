"""Walks a function, and tells of each node where it stands and which NKI name it means."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_NKI_MODULES = re.compile(r"(nki|neuronxcc|pytest_nki\.emulator)(\.|$)")
# What happens inside these never reaches an output.
_REPORTS = re.compile(r"assert|print|^(debug|info|warn|warning|error)$")
_REPORTING_NODES = (ast.Assert, ast.Raise, ast.JoinedStr)
_NOT_EXECUTED = ("annotation", "returns", "decorator_list", "type_params")


@dataclass(frozen=True, eq=False)
class Site:
    """A node, and the slot of its parent that holds it."""

    node: ast.AST
    parent: "Site | None" = None
    field: str = ""
    index: int | None = None

    def put(self, node: ast.AST) -> None:
        assert self.parent is not None
        if self.index is None:
            setattr(self.parent.node, self.field, node)
        else:
            getattr(self.parent.node, self.field)[self.index] = node

    def outwards(self) -> Iterator["Site"]:
        """This site, and then each that encloses it."""
        site: Site | None = self
        while site is not None:
            yield site
            site = site.parent

    @property
    def statement(self) -> "Site":
        return next(site for site in self.outwards() if isinstance(site.node, ast.stmt))

    @property
    def loops(self) -> list[ast.For | ast.While]:
        """The loops in whose body this stands, the innermost first."""
        return [
            site.parent.node
            for site in self.outwards()
            if site.field == "body"
            and site.parent is not None
            and isinstance(site.parent.node, ast.For | ast.While)
        ]


def sites_in(site: Site) -> Iterator[Site]:
    """Every node below ``site`` that can affect what a kernel computes, in source order."""
    is_function = isinstance(site.node, ast.FunctionDef | ast.Lambda)
    for field, value in ast.iter_fields(site.node):
        if field in _NOT_EXECUTED or (is_function and field != "body"):
            continue
        for index, child in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(child, ast.stmt | ast.expr | ast.keyword) and not _only_reports(child):
                yield (inner := Site(child, site, field, index))
                yield from sites_in(inner)


def _only_reports(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(function)):
            return bool(_REPORTS.search(last_name(function)))
    return isinstance(node, _REPORTING_NODES)


def last_name(node: ast.AST) -> str:
    """``exp`` for both ``exp`` and ``nl.exp``."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


class Scope:
    """What the names in one function stand for, as far as that is known before it runs."""

    def __init__(self, function: ast.FunctionDef, namespace: Mapping[str, Any]) -> None:
        self.sites = list(sites_in(Site(function)))
        self._namespace = namespace
        self._imported: dict[str, Any] = {}
        self.locals: set[str] = set()
        for node in ast.walk(function):
            match node:
                case ast.arg(name) | ast.Name(name, ast.Store()):
                    self.locals.add(name)
                case ast.Import() | ast.ImportFrom():
                    self._imported.update(_bound_by(node))

    def value_of(self, node: ast.AST) -> Any:
        """The object behind a global name, or behind a module's attribute. Otherwise None."""
        match node:
            case ast.Name(name) if name not in self.locals:
                return self._imported.get(name) or self._namespace.get(name)
            case ast.Attribute(owner, name):
                if isinstance(module := self.value_of(owner), ModuleType):
                    return (
                        getattr(module, name, None) if _is_nki(module) else vars(module).get(name)
                    )
        return None

    def nki_name(self, node: ast.AST) -> str:
        """The name, without its module, of the part of NKI that ``node`` is. Otherwise empty."""
        match node:
            case ast.Attribute(owner, name) if isinstance(self.value_of(owner), ModuleType):
                if _is_nki(self.value_of(owner)):
                    return name
        value = self.value_of(node)
        return str(getattr(value, "__name__", last_name(node))) if _is_nki(value) else ""

    def instruction(self, node: ast.AST) -> str:
        """The name of the NKI function that ``node`` calls. Otherwise empty."""
        return self.nki_name(node.func) if isinstance(node, ast.Call) else ""

    def arguments(self, call: ast.Call) -> dict[str, ast.expr]:
        """By the name of their parameter, where the callee is NKI's or they are keywords."""
        names = _parameters(self.value_of(call.func)) if self.instruction(call) else ()
        starred = any(isinstance(each, ast.Starred) for each in call.args)
        given = {} if starred else dict(zip(names, call.args, strict=False))
        return given | {each.arg: each.value for each in call.keywords if each.arg}

    def parameter(self, site: Site) -> str:
        """The parameter of an NKI function to which this very node is passed. Otherwise empty."""
        holder = site.parent
        if holder is not None and isinstance(holder.node, ast.keyword):
            holder = holder.parent
        if holder is None or not isinstance(holder.node, ast.Call):
            return ""
        given = self.arguments(holder.node) if self.instruction(holder.node) else {}
        return next((name for name, value in given.items() if value is site.node), "")


def _is_nki(value: object) -> bool:
    # A jitted helper is an object of NKI's class, but it holds the user's code.
    home = vars(value).get("__name__") if isinstance(value, ModuleType) else None
    return bool(_NKI_MODULES.match(str(home or getattr(value, "__module__", ""))))


@functools.lru_cache(maxsize=1024)
def _parameters(function: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)


def _bound_by(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Any]]:
    """What an import inside the function binds. Only NKI is imported for the purpose."""
    for alias in statement.names:
        source = statement.module if isinstance(statement, ast.ImportFrom) else alias.name
        is_relative = isinstance(statement, ast.ImportFrom) and statement.level > 0
        if not source or is_relative or not _NKI_MODULES.match(source):
            continue
        try:
            top = __import__(source)
            if isinstance(statement, ast.ImportFrom):
                module = __import__(source, fromlist=[alias.name])
                yield alias.asname or alias.name, getattr(module, alias.name, None)
            else:
                yield (alias.asname, sys.modules[source]) if alias.asname else (top.__name__, top)
        except ImportError:
            continue
