"""One mutation: a node of the user's function, and what takes its place."""

import ast
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pytest_nki.source.mutation.sites import Site

Kind = Literal[
    "drop", "operator", "operands", "constant", "offset", "first-pass", "ragged-edge", "accumulator"
]
Node = TypeVar("Node", bound=ast.AST)

_LONGEST_QUOTE = 48


@dataclass(frozen=True, eq=False)
class Mutation:
    kind: Kind
    change: str  # in words
    site: Site
    replacement: ast.AST
    # Python arithmetic that is true on a pass in which the change has no effect, and the reason
    # to give if it is true on every pass.
    idle_if: ast.expr | None = None
    idle_reason: str = ""
    # The text alone cannot tell an index from a tile. The change makes sense only if the node
    # turns out to be made of integers, or else of values, which are floats and tensors.
    made_of: Literal["anything", "integers", "values"] = "anything"
    silent_reason: str = ""  # the likely reason, if the change runs and the outputs stay the same

    @property
    def line(self) -> int:
        return int(getattr(self.site.node, "lineno", 0))

    @property
    def key(self) -> str:
        """Unique within the file."""
        return f"{self.line}:{getattr(self.site.node, 'col_offset', 0)}:{self.change}"

    @property
    def drops_a_statement(self) -> bool:
        return isinstance(self.replacement, ast.Pass)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Inside the block, the function's tree holds the change. Every line keeps its number."""
        if not hasattr(self.replacement, "lineno"):
            ast.copy_location(self.replacement, self.site.node)
        self.site.put(ast.fix_missing_locations(self.replacement))
        try:
            yield
        finally:
            self.site.put(self.site.node)


def with_fields(node: Node, **fields: Any) -> Node:
    """A shallow copy that differs in these fields."""
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def with_arguments(call: ast.Call, changes: dict[ast.expr, ast.expr]) -> ast.Call:
    keywords = [with_fields(k, value=changes.get(k.value, k.value)) for k in call.keywords]
    return with_fields(call, args=[changes.get(a, a) for a in call.args], keywords=keywords)


def equals(left: ast.expr, right: ast.expr | int) -> ast.expr:
    return ast.Compare(left, [ast.Eq()], [ast.Constant(right) if isinstance(right, int) else right])


def quote(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[: _LONGEST_QUOTE - 3]}...`"
