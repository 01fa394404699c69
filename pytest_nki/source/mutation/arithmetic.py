"""Mutations of what a kernel computes: instructions, operators, operands, constants, precision."""

import ast
from collections.abc import Iterator
from typing import Literal

from pytest_nki.source.mutation.change import Mutation, quote, with_arguments, with_fields
from pytest_nki.source.mutation.sites import Scope, Site, last_name


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _both_ways(text: str) -> dict[str, str]:
    pairs = [pair.split("/") for pair in text.split()]
    return {one: other for a, b in pairs for one, other in ((a, b), (b, a))}


_OTHER_OPERATOR = _both_ways(
    "add/subtract maximum/minimum max/min abs_max/abs_min greater/greater_equal less/less_equal "
    "equal/not_equal logical_and/logical_or bitwise_and/bitwise_or left_shift/right_shift "
    "sqrt/rsqrt sin/cos tanh/sigmoid gelu/silu floor/ceil sum/mean zeros/ones"
) | {"multiply": "add", "divide": "multiply", "power": "multiply", "square": "abs"}
_OTHER_REDUCTION = _both_ways("maximum/minimum max/min") | {"add": "maximum", "multiply": "add"}
_OTHER_SYMBOL: dict[type[ast.operator], tuple[ast.operator, str]] = {
    ast.Add: (ast.Sub(), "`+` to `-`"),
    ast.Sub: (ast.Add(), "`-` to `+`"),
    ast.Mult: (ast.Div(), "`*` to `/`"),
    ast.Div: (ast.Mult(), "`/` to `*`"),
}
_UNARY = _words(
    "abs arctan ceil cos erf erf_dx exp floor gelu gelu_apprx_sigmoid gelu_apprx_tanh gelu_dx log "
    "mish negative reciprocal relu rsqrt sigmoid sign silu silu_dx sin softmax softplus sqrt "
    "square tan tanh transpose trunc"
)
_ORDERED = _words(
    "subtract divide power mod fmod greater greater_equal less less_equal left_shift right_shift"
)
_ALLOCATIONS = _words("ndarray zeros ones full zeros_like empty_like")
_REDUCTIONS = _words("tensor_reduce tensor_partition_reduce loop_reduce")
_OPERATOR_PARAMETERS = _words("op op0 op1 reduce_op cmp_op comp_op0 comp_op1 dst_rmw_op")
_VALUE_PARAMETERS = _words(
    "operand0 operand1 value fill_value scale bias on_false_value on_false initial imm imm0 imm1 "
    "channel_multiplier range_start reduce_init padding_val x y"
)
_TILE_PARAMETERS = _words("data data1 data2 src")
_INDEX_MAKERS = _words("arange mgrid program_id num_programs")
_SWITCHES = _words("negate reverse0 reverse1 reverse_pred transpose_x accumulate")
_OPTIONAL_OPERANDS = ("bias", "scale")

_UNSEEN_MEMSET = (
    "what it writes is overwritten, unused or multiplied by zero; "
    "in the last case a device still needs it, since garbage can be NaN"
)

_TINY = 1e-3  # an epsilon, which matters by being there
_HUGE = 1e4  # a stand-in for infinity, which matters by its sign
_NUDGE = 1.125


def drop_instruction(site: Site, scope: Scope) -> Iterator[Mutation]:
    match site.node:
        case ast.Expr(ast.Call(function) as call) if scope.instruction(call):
            reason = _UNSEEN_MEMSET if scope.instruction(call) == "memset" else ""
            yield Mutation(
                "drop", f"drop {quote(function)}", site, ast.Pass(), silent_reason=reason
            )
        case ast.AugAssign(target):
            yield Mutation("drop", f"drop the update of {quote(target)}", site, ast.Pass())
        # The legacy API writes a tile by assigning to a part of it.
        case ast.Assign([ast.Subscript() as target], value) if _computes(value, scope):
            yield Mutation("drop", f"drop the write to {quote(target)}", site, ast.Pass())
        case ast.Call(function) as call if scope.instruction(call) in _UNARY:
            if operand := scope.arguments(call).get("x"):
                yield Mutation("drop", f"skip {quote(function)}", site, operand)


def _computes(value: ast.expr, scope: Scope) -> bool:
    called = {scope.instruction(node) for node in ast.walk(value)}
    return bool(called - {"", "ds", "ndarray", "par_dim"})


def drop_operand(site: Site, scope: Scope) -> Iterator[Mutation]:
    if not isinstance(call := site.node, ast.Call) or not scope.instruction(call):
        return
    for keyword in call.keywords:
        if keyword.arg in _OPTIONAL_OPERANDS and not isinstance(keyword.value, ast.Constant):
            rest = with_fields(call, keywords=[k for k in call.keywords if k is not keyword])
            yield Mutation("drop", f"drop {quote(keyword)}", site, rest)


def swap_operator(site: Site, scope: Scope) -> Iterator[Mutation]:
    match node := site.node:
        case ast.Attribute(module, name):
            other = _other_operator(site, name, scope)
            if other and scope.value_of(changed := ast.Attribute(module, other, ast.Load())):
                parameter = scope.parameter(site)
                what = f"{parameter} from {quote(node)}" if parameter else quote(node)
                yield Mutation("operator", f"change {what} to {quote(changed)}", site, changed)
        case ast.BinOp(_, symbol, right) if type(symbol) in _OTHER_SYMBOL:
            if _may_be_data(site, scope):
                other_symbol, swap = _OTHER_SYMBOL[type(symbol)]
                words, swapped = (
                    f"change {swap} before {quote(right)}",
                    with_fields(node, op=other_symbol),
                )
                yield Mutation("operator", words, site, swapped, made_of=_needs(node, scope))
        case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, ast.Constant):
            if _may_be_data(site, scope):
                words = f"drop the sign of {quote(node)}"
                yield Mutation("operator", words, site, operand, made_of=_needs(node, scope))


def _other_operator(site: Site, name: str, scope: Scope) -> str | None:
    parameter = scope.parameter(site)
    if parameter not in _OPERATOR_PARAMETERS:
        is_called = site.field == "func" and scope.nki_name(site.node)
        return _OTHER_OPERATOR.get(name) if is_called else None
    call = next(each.node for each in site.outwards() if isinstance(each.node, ast.Call))
    if parameter == "reduce_op" or scope.instruction(call) in _REDUCTIONS:
        return _OTHER_REDUCTION.get(name)
    return _OTHER_OPERATOR.get(name, "copy" if name in _UNARY else None)


def _may_be_data(site: Site, scope: Scope) -> bool:
    """Whether this may compute values. Shapes and indices are left to the mutations of tiling."""
    whole = _whole_expression(site)
    if any(scope.nki_name(node) in _INDEX_MAKERS for node in ast.walk(whole.node)):
        return False
    is_assigned = whole.parent is whole.statement and whole.field == "value"
    return is_assigned or scope.parameter(whole) in _VALUE_PARAMETERS | _TILE_PARAMETERS


def _needs(node: ast.expr, scope: Scope) -> Literal["anything", "values"]:
    """What a probe must find here. A quotient or an instruction's result is never an index."""
    parts = ast.walk(node)
    is_value = any(isinstance(each, ast.Div) or scope.instruction(each) for each in parts)
    return "anything" if is_value else "values"


def _whole_expression(site: Site) -> Site:
    while site.parent and isinstance(site.parent.node, ast.BinOp | ast.UnaryOp):
        site = site.parent
    return site


def swap_operands(site: Site, scope: Scope) -> Iterator[Mutation]:
    if not isinstance(call := site.node, ast.Call) or not (name := scope.instruction(call)):
        return
    given = scope.arguments(call)
    operator = last_name(given.get("op", call))
    if "stationary" in given:
        pair = "stationary", "moving"
    elif name == "tensor_tensor" and operator in _ORDERED:
        pair = "data1", "data2"
    elif name == "scalar_tensor_tensor" and not _same(given.get("op0"), given.get("op1")):
        pair = "data", "operand1"
    elif name in _ORDERED or name in ("matmul", "where"):
        pair = "x", "y"
    else:
        return
    first, second = map(given.get, pair)
    if first and second and not _same(first, second):
        swapped = with_arguments(call, {first: second, second: first})
        yield Mutation("operands", f"swap {quote(first)} and {quote(second)}", site, swapped)


def _same(one: ast.AST | None, other: ast.AST | None) -> bool:
    return one is not None and other is not None and ast.dump(one) == ast.dump(other)


def change_constant(site: Site, scope: Scope) -> Iterator[Mutation]:
    if not isinstance(node := site.node, ast.Constant | ast.Name | ast.Attribute):
        return
    value = node.value if isinstance(node, ast.Constant) else scope.value_of(node)
    changed: ast.expr
    if type(value) is float:
        changed = _other_float(node, value)
    elif type(value) is bool and scope.parameter(site) in _SWITCHES:
        changed = ast.Constant(not value)
    elif type(value) is int and scope.parameter(_whole_expression(site)) in _VALUE_PARAMETERS:
        changed = _adjusted(node, ast.Add(), 1, value + 1)
    else:
        return
    parameter = scope.parameter(site)
    what = f"{parameter} from {quote(node)}" if parameter else quote(node)
    yield Mutation("constant", f"change {what} to {quote(changed)}", site, changed)


def _other_float(node: ast.expr, value: float) -> ast.expr:
    if abs(value) < _TINY:
        return ast.Constant(0.0 if value else 1.0)
    if abs(value) >= _HUGE:
        return ast.UnaryOp(ast.USub(), node)
    return _adjusted(node, ast.Mult(), _NUDGE, float(f"{value * _NUDGE:.6g}"))


def _adjusted(node: ast.expr, symbol: ast.operator, step: float, literal: float) -> ast.expr:
    """Replace a literal, but adjust any other expression, whose value may vary between launches."""
    if isinstance(node, ast.Constant):
        return ast.Constant(literal)
    return ast.BinOp(node, symbol, ast.Constant(step))


def never_accumulate(site: Site, scope: Scope) -> Iterator[Mutation]:
    if isinstance(node := site.node, ast.Compare) and scope.parameter(site) == "accumulate":
        words = f"change accumulate from {quote(node)} to `False`"
        idle, reason = ast.UnaryOp(ast.Not(), node), "no test adds up more than one product here"
        yield Mutation("constant", words, site, ast.Constant(False), idle, reason)


def narrow_accumulator(site: Site, scope: Scope) -> Iterator[Mutation]:
    match site.node:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(module)) as call):
            given = scope.arguments(call) if scope.instruction(call) in _ALLOCATIONS else {}
        case _:
            return
    dtype = given.get("dtype")
    # The Tensor Engine accumulates in float32 whatever the kernel asks for.
    if (
        dtype is None
        or last_name(dtype) != "float32"
        or "psum" in ast.dump(given.get("buffer", dtype))
    ):
        return
    depth = len(site.loops)
    if any(_accumulates_in(name, each, depth, scope) for each in scope.sites):
        narrow = with_arguments(call, {dtype: ast.Attribute(module, "bfloat16", ast.Load())})
        changed = with_fields(site.node, value=narrow)
        yield Mutation("accumulator", f"narrow `{name}` from float32 to bfloat16", site, changed)


def _accumulates_in(name: str, site: Site, depth: int, scope: Scope) -> bool:
    """Whether this sums into the tile: by a reduction, or from pass to pass of a deeper loop."""
    target: ast.expr
    inputs: list[ast.expr]
    match site.node:
        case ast.AugAssign(target):
            inputs = [target]
        case ast.Assign([ast.Subscript() as target], value):
            inputs = [value]
        case ast.Call() as call if "dst" in (given := scope.arguments(call)):
            sums = {"dst": "op"} if scope.instruction(call) in _REDUCTIONS else {}
            for result, operator in {**sums, "reduce_res": "reduce_op"}.items():
                is_sum = last_name(given.get(operator, call)) == "add"
                if is_sum and result in given and _mentions(given[result], name):
                    return True
            target, inputs = given.pop("dst"), list(given.values())
        case _:
            return False
    feeds_itself = _mentions(target, name) and any(_mentions(each, name) for each in inputs)
    return feeds_itself and len(site.loops) > depth


def _mentions(node: ast.AST, name: str) -> bool:
    return any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))
