"""What a function's text can reach: its globals, their attributes and its imports."""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass
from types import CodeType

from pytest_nki.transport.definitions import Definition, FunctionNode, nested_code

# The attributes that follow a name: `nl.tile_size.pmax` is ("tile_size", "pmax").
Chain = tuple[str, ...]
Chains = tuple[Chain, ...]
USED_WHOLE: Chains = ((),)

_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")


@dataclass(frozen=True)
class Import:
    module: str  # with leading dots, if relative
    chains: Chains  # what is used of the module
    binds_top_level: bool = False  # `import a.b` binds `a`, and the chains start there


@dataclass(frozen=True)
class Reach:
    global_names: dict[str, Chains]
    free_names: dict[str, Chains]
    header_names: tuple[str, ...]  # in decorators, defaults and annotations
    imports: tuple[Import, ...]
    mentions: frozenset[str]  # every word that the code may use as an attribute


def reach_of(definition: Definition, node: FunctionNode, code: CodeType) -> Reach:
    classes = [scope[6:] for scope in definition.scopes if scope.startswith("class ")]
    body = _Uses(classes[-1] if classes else "")
    statements = node.body if isinstance(node.body, list) else [node.body]
    for statement in statements:
        body.visit(statement)
    in_body = set(map(id, statements))
    header = (part for part in ast.iter_child_nodes(node) if id(part) not in in_body)
    header_names = {
        each.id for part in header for each in ast.walk(part) if isinstance(each, ast.Name)
    }
    not_local: set[str] = set()
    for scope in (code, *nested_code(code)):
        # From Python 3.12 a comprehension's variable counts as a local, yet hides no global.
        local = {*scope.co_varnames, *scope.co_cellvars, *scope.co_freevars} - body.loop_variables
        not_local.update(set(scope.co_names) - local)
    return Reach(
        global_names={name: body.chains_of(name) for name in sorted(not_local & set(body.chains))},
        free_names={name: body.chains_of(name) for name in code.co_freevars},
        header_names=tuple(sorted(header_names)),
        imports=tuple(body.imports()),
        mentions=frozenset(body.mentions),
    )


class _Uses(ast.NodeVisitor):
    def __init__(self, class_name: str) -> None:
        self.chains: defaultdict[str, set[Chain]] = defaultdict(set)
        self.mentions: set[str] = set()
        self.loop_variables: set[str] = set()
        self._imports: list[ast.Import | ast.ImportFrom] = []
        self._private_prefix = f"_{class_name.lstrip('_')}" if class_name.strip("_") else ""

    def chains_of(self, name: str) -> Chains:
        return tuple(sorted(self.chains.get(name, ())))

    def imports(self) -> list[Import]:
        found = []
        for statement in self._imports:
            for alias in statement.names:
                chains = self.chains_of(alias.asname or alias.name.partition(".")[0])
                if isinstance(statement, ast.Import):
                    found.append(Import(alias.name, chains, binds_top_level=not alias.asname))
                else:
                    module = "." * statement.level + (statement.module or "")
                    through = tuple((alias.name, *chain) for chain in chains or USED_WHOLE)
                    found.append(Import(module, through))
        return found

    def visit_Name(self, node: ast.Name) -> None:
        self.chains[self._mangled(node.id)].add(())

    def visit_Attribute(self, node: ast.Attribute) -> None:
        chain: list[str] = []
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            chain.insert(0, self._mangled(root.attr))
            root = root.value
        self.mentions.update(chain)
        if isinstance(root, ast.Name):
            self.chains[self._mangled(root.id)].add(tuple(chain))
        else:
            self.visit(root)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name(name), [_, ast.Constant(str()), *_]) if name in _BY_NAME:
                # With a literal name this is plain attribute access, so the builtin gets no use.
                self.chains.setdefault(name, set())
                for argument in (*node.args, *node.keywords):
                    self.visit(argument)
            case _:
                self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            if node.value.isidentifier():
                self.mentions.add(node.value)
            elif "{" in node.value:
                self.mentions.update(re.findall(r"\.(\w+)", node.value))

    def visit_MatchClass(self, node: ast.MatchClass) -> None:
        self.mentions.update(node.kwd_attrs)
        if node.patterns:
            self.mentions.add("__dict__")
        self.generic_visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> None:
        names = (each.id for each in ast.walk(node.target) if isinstance(each, ast.Name))
        self.loop_variables.update(names)
        self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._imports.append(node)

    visit_ImportFrom = visit_Import

    def _mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__")
        return self._private_prefix + name if is_private else name
