"""A kernel in a torch graph, as a custom operator."""

import sys
from typing import Any

from pytest_nki.backends.frameworks.node import Node
from pytest_nki.core.dtypes import dtype_name, dtype_named
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import TensorSpec
from pytest_nki.core.nesting import map_leaves
from pytest_nki.core.torch_tensors import is_torch_tensor, to_numpy, to_torch

_nodes: list[Node] = []


def add_to_graph(node: Node, arguments: Any) -> Any:
    __tracebackhide__ = True
    operands = node.trace(map_leaves(arguments, _as_constant), _spec_of)
    _nodes.append(node)
    results = _operator()([each.detach() for each in operands], len(_nodes) - 1)
    count = len(node.outputs)
    for index, written in zip(node.written, results[count:], strict=True):
        operands[index].detach().copy_(written)
    return node.as_returned(results[:count])


def _as_constant(leaf: Any) -> Any:
    """Reading a symbolic number makes torch compile again when it changes, as NKI must."""
    torch = sys.modules["torch"]
    plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(leaf))
    return plain(leaf) if plain else leaf


def _spec_of(leaf: Any) -> TensorSpec | None:
    if not is_torch_tensor(leaf):
        return None
    dtype = dtype_named(str(leaf.dtype).removeprefix("torch."))
    return TensorSpec(tuple(map(int, leaf.shape)), dtype)


def _operator() -> Any:
    """Our torch operator, which is pure: it returns the outputs, then what it wrote."""
    torch = sys.modules["torch"]
    if not hasattr(torch.ops.pytest_nki, "launch"):
        schema = "(Tensor[] operands, int node) -> Tensor[]"
        declare = torch.library.custom_op("pytest_nki::launch", mutates_args=(), schema=schema)
        declare(_launch).register_fake(_empty_results)
    return torch.ops.pytest_nki.launch


def _launch(operands: list[Any], number: int) -> list[Any]:
    node = _nodes[number]
    arrays = [to_numpy(each).copy() for each in operands]
    outputs = node.launch(arrays)
    for index, (array, operand) in enumerate(zip(arrays, operands, strict=True)):
        if index not in node.written and array.tobytes() != to_numpy(operand).tobytes():
            raise setup_error(
                "bad-argument",
                f"{node.kernel.name} writes an argument that it does not return, "
                "so a compiled graph would lose the write",
                "return that argument too",
            )
    results = [*outputs, *(arrays[index] for index in node.written)]
    return [to_torch(each).to(operands[0].device) for each in results]


def _empty_results(operands: list[Any], number: int) -> list[Any]:
    node, torch = _nodes[number], sys.modules["torch"]
    outputs = [
        operands[0].new_empty(each.shape, dtype=getattr(torch, dtype_name(each.dtype)))
        for each in node.outputs
    ]
    return outputs + [operands[index].new_empty(operands[index].shape) for index in node.written]
