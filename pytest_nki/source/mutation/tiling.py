"""Mutations of how a kernel walks its tensors: offsets, loops and ragged edges."""

import ast
import copy
import re
from collections.abc import Iterator

from pytest_nki.source.mutation.change import Mutation, equals, quote, with_arguments, with_fields
from pytest_nki.source.mutation.sites import Scope, Site, last_name

ROUNDS_UP = re.compile(r"_?(ceil_?div|div_?ceil|cdiv|ceil_divide|div_round_up)")
_NO_RAGGED_EDGE = "no test has a ragged edge"


def move_offset(site: Site, scope: Scope) -> Iterator[Mutation]:
    match node := site.node:
        case ast.Slice(ast.expr() as lower, ast.expr() as upper, None) if not _is_zero(lower):
            if (tensor := _indexed(site, scope)) is None:
                return
            where = f"{quote(node)} of {quote(tensor)}"
            yield Mutation(
                "offset", f"shift {where} by one", site, ast.Slice(_next(lower), _next(upper))
            )
            first = ast.Slice(ast.Constant(0), ast.BinOp(upper, ast.Sub(), lower))
            yield from _freeze(site, lower, first, f"freeze {where} at offset 0")
        case ast.Call() if (offset := _offset_argument(node, scope)) is not None:
            where = f"the offset {quote(offset)} of {quote(node.func)}"
            shifted = with_arguments(node, {offset: _next(offset)})
            yield Mutation("offset", f"shift {where} by one", site, shifted)
            # The offset of a mask or an iota is often 0 on every pass, and rightly so.
            if last_name(node.func) in ("ds", "ap"):
                frozen = with_arguments(node, {offset: ast.Constant(0)})
                yield from _freeze(site, offset, frozen, f"freeze {where} at 0")
        case ast.Call() if scope.instruction(node) == "program_id":
            words, reason = f"freeze {quote(node)} at 0", "no test runs a second core or program"
            yield Mutation("offset", words, site, ast.Constant(0), equals(node, 0), reason)
        case ast.Name(name, ast.Load()) if name in scope.locals:
            if (tensor := _indexed(site, scope)) is not None:
                words = f"freeze the index {quote(node)} of {quote(tensor)} at 0"
            elif site.parent and _counts_tiles(name, site.parent, scope):
                words = f"freeze {quote(node)} at 0 in {quote(site.parent.node)}"
            else:
                return
            reason = f"{quote(node)} is 0 in every test"
            yield Mutation(
                "offset", words, site, ast.Constant(0), equals(node, 0), reason, "integers"
            )


def _freeze(site: Site, offset: ast.expr, frozen: ast.expr, words: str) -> Iterator[Mutation]:
    if not isinstance(offset, ast.Constant):
        reason = f"{quote(offset)} is 0 in every test"
        yield Mutation("offset", words, site, frozen, equals(offset, 0), reason)


def _is_zero(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value == 0


def _next(offset: ast.expr) -> ast.expr:
    return ast.BinOp(offset, ast.Add(), ast.Constant(1))


def _indexed(site: Site, scope: Scope) -> ast.expr | None:
    """What this node is one whole index of, unless that is a shape or NKI's ``mgrid``."""
    if site.parent and isinstance(site.parent.node, ast.Tuple):
        site = site.parent
    if site.field != "slice" or not site.parent or not isinstance(site.parent.node, ast.Subscript):
        return None
    indexed = site.parent.node.value
    return None if "shape" in last_name(indexed) or scope.nki_name(indexed) else indexed


def _offset_argument(call: ast.Call, scope: Scope) -> ast.expr | None:
    if scope.instruction(call) == "ds":
        offset = scope.arguments(call).get("start")
    elif last_name(call.func) == "ap":
        offset = call.args[1] if len(call.args) > 1 else scope.arguments(call).get("offset")
    else:
        return scope.arguments(call).get("offset") if scope.instruction(call) else None
    return None if offset is None or _is_zero(offset) else offset


def _counts_tiles(name: str, product: Site, scope: Scope) -> bool:
    """Whether this is a loop's variable times a size, and no slice or call has it as an offset."""
    if not isinstance(product.node, ast.BinOp) or not isinstance(product.node.op, ast.Mult):
        return False
    for outer in product.outwards():
        if isinstance(outer.node, ast.Slice) or (
            isinstance(outer.node, ast.Call) and _offset_argument(outer.node, scope)
        ):
            return False
    targets = [loop.target for loop in product.loops if isinstance(loop, ast.For)]
    return any(last_name(each) == name for target in targets for each in ast.walk(target))


def first_pass_only(site: Site, scope: Scope) -> Iterator[Mutation]:
    if isinstance(loop := site.node, ast.For | ast.While):
        body = [_ContinueBreaks().visit(each) for each in _own_copy(loop.body)]
        over = f" over {quote(loop.target)}" if isinstance(loop, ast.For) else ""
        yield Mutation(
            "first-pass",
            f"run only the first pass of the loop{over}",
            site,
            with_fields(loop, body=[*body, *loop.orelse, ast.Break()]),
            idle_reason="this loop never ran twice",
        )


def _own_copy(body: list[ast.stmt]) -> list[ast.stmt]:
    return [copy.deepcopy(each) if _continues(each) else each for each in body]


def _continues(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Continue) for node in ast.walk(statement))


class _ContinueBreaks(ast.NodeTransformer):
    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.copy_location(ast.Break(), node)

    def visit_For(self, node: ast.stmt) -> ast.stmt:
        """A ``continue`` in an inner loop belongs to that loop, and is left alone."""
        return node

    visit_While = visit_For


def ignore_ragged_edge(site: Site, scope: Scope) -> Iterator[Mutation]:
    node = site.node
    if isinstance(node, ast.expr) and (whole := _whole_tiles(node)) is not None:
        words = f"ignore the ragged edge: use {quote(whole)} for {quote(node)}"
        yield Mutation("ragged-edge", words, site, whole, equals(node, whole), _NO_RAGGED_EDGE)
    elif isinstance(node, ast.Call) and scope.instruction(node):
        for keyword in node.keywords:
            is_mask = keyword.arg == "mask" and not isinstance(keyword.value, ast.Constant)
            if is_mask or (keyword.arg == "oob_mode" and last_name(keyword.value) == "skip"):
                rest = with_fields(node, keywords=[k for k in node.keywords if k is not keyword])
                words = f"ignore the ragged edge: drop {quote(keyword)}"
                yield Mutation("ragged-edge", words, site, rest, silent_reason=_NO_RAGGED_EDGE)


def _whole_tiles(node: ast.expr) -> ast.expr | None:
    """The expression as it would be written if every size were a multiple of its tile."""
    match node:
        case ast.Call(ast.Name("min"), [first, second], []):
            ranked = sorted((first, second), key=_likeness_to_a_tile)
            is_clear = _likeness_to_a_tile(first) != _likeness_to_a_tile(second)
            return ranked[-1] if is_clear else None
        case ast.Call(function, [size, tile], []) if ROUNDS_UP.fullmatch(last_name(function)):
            return ast.BinOp(size, ast.FloorDiv(), tile)
        case ast.Call(function, [ast.BinOp(size, ast.Div(), tile)], []):
            return ast.BinOp(size, ast.FloorDiv(), tile) if last_name(function) == "ceil" else None
        # -(-size // tile)
        case ast.UnaryOp(
            ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), size), ast.FloorDiv(), tile)
        ):
            return ast.BinOp(size, ast.FloorDiv(), tile)
        # (size + tile - 1) // tile, and (size + 127) // 128
        case ast.BinOp(
            ast.BinOp(ast.BinOp(size, ast.Add(), _), ast.Sub(), ast.Constant(1))
            | ast.BinOp(size, ast.Add(), ast.Constant() | ast.BinOp(_, ast.Sub(), ast.Constant(1))),
            ast.FloorDiv(),
            tile,
        ):
            return ast.BinOp(size, ast.FloorDiv(), tile)
    return None


def _likeness_to_a_tile(bound: ast.expr) -> int:
    """In ``min(TILE, size - start)`` and ``min(start + TILE, size)``, the tile's side wins."""
    match bound:
        case ast.BinOp(_, ast.Sub(), _):
            return -1
        case ast.BinOp(_, ast.Add() | ast.Mult(), _):
            return 2
        case ast.Constant():
            return 1
    name = last_name(bound)
    return int(
        "tile" in name.lower() or name.lower().endswith("max") or (name.isupper() and len(name) > 1)
    )
