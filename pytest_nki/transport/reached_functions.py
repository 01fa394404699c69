"""The user's functions that a kernel call can reach: those that would travel with it.

This is more than ``source.reach`` finds, which follows names as NKI's parser does: it also has
the functions inside arguments and other live objects, all of which a mutation must reach.
"""

from collections.abc import Sequence
from types import FunctionType

from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.graph import Graph
from pytest_nki.transport.pack_values import encode
from pytest_nki.transport.packed import Encoded
from pytest_nki.transport.packing import pack_into


class _LenientGraph(Graph):
    def refuse(self, where: str, reason: str, advice: str = "") -> Encoded:
        """Nothing is going anywhere, so a value that cannot travel is no fault."""
        return ["missing", reason]


def reached_functions(kernel: Kernel, arguments: Sequence[object]) -> list[FunctionType]:
    graph = _LenientGraph(encode)
    pack_into(graph, kernel, [("argument", each) for each in arguments], {})
    return [each for each in graph.originals if isinstance(each, FunctionType)]
