"""Every mutation of one function."""

import ast
from collections.abc import Mapping
from typing import Any

from pytest_nki.source.mutation import arithmetic, tiling
from pytest_nki.source.mutation.change import Mutation
from pytest_nki.source.mutation.sites import Scope

_RULES = (
    arithmetic.drop_instruction,
    arithmetic.drop_operand,
    arithmetic.swap_operator,
    arithmetic.swap_operands,
    arithmetic.change_constant,
    arithmetic.never_accumulate,
    arithmetic.narrow_accumulator,
    tiling.move_offset,
    tiling.first_pass_only,
    tiling.ignore_ragged_edge,
)


def mutations_of(function: ast.FunctionDef, namespace: Mapping[str, Any]) -> list[Mutation]:
    """In source order. ``namespace`` holds the function's globals and the values it closes over."""
    scope = Scope(function, namespace)
    found = (each for site in scope.sites for rule in _RULES for each in rule(site, scope))
    return list({each.key: each for each in found}.values())
