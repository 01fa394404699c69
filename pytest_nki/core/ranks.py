"""A launch on several ranks.

It has the form of any other launch, so that it is copied, packed and replayed like one. Its kernel
has ``ranks`` set, and its keywords are ``rank0``, ``rank1`` and so on, each a dict by parameter.
"""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array, describe_tensor
from pytest_nki.core.errors import setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.nesting import named_leaves

MOST_RANKS = 256

Call = tuple[tuple[Any, ...], dict[str, Any]]


def check_count(count: int) -> None:
    __tracebackhide__ = True
    if not 1 <= count <= MOST_RANKS:
        given = "none" if count < 1 else "more"
        raise setup_error("bad-argument", f"a launch has 1 to {MOST_RANKS} ranks; this has {given}")


def on_ranks(kernel: Kernel, calls: Sequence[Call]) -> tuple[Kernel, dict[str, Any]]:
    """The kernel and the keywords of a launch in which each rank makes one of the calls."""
    __tracebackhide__ = True
    check_count(len(calls))
    signature = inspect.signature(kernel.function, follow_wrapped=False)
    bound = []
    for rank, (args, kwargs) in enumerate(calls):
        try:
            bound.append(signature.bind(*args, **kwargs))
        except TypeError as error:
            header = f"{kernel.name}({', '.join(signature.parameters)})"
            message = f"the arguments of rank {rank} do not fit {header}: {error}"
            raise setup_error("bad-argument", message) from None
    if any(each.arguments.keys() != bound[0].arguments.keys() for each in bound):
        for each in bound:
            each.apply_defaults()
    keywords = {f"rank{rank}": dict(each.arguments) for rank, each in enumerate(bound)}
    return replace(kernel, ranks=len(calls)), keywords


def rank_count(launch: Launch) -> int:
    """The number of ranks, or 0 for a launch that is not on ranks."""
    return launch.kernel.ranks if launch.kernel else 0


def launch_of_rank(launch: Launch, rank: int) -> Launch:
    """One rank's share, as a plain launch. A plain launch is its own rank 0."""
    if launch.kernel is None or not launch.kernel.ranks:
        return launch
    args, kwargs = call_of_rank(launch.kernel, launch.kwargs, rank)
    return replace(launch, kernel=replace(launch.kernel, ranks=0), args=args, kwargs=kwargs)


def call_of_rank(kernel: Kernel, keywords: Mapping[str, Any], rank: int) -> Call:
    signature = inspect.signature(kernel.function, follow_wrapped=False)
    bound = inspect.BoundArguments(signature, keywords[f"rank{rank}"])
    return bound.args, bound.kwargs


def argument_name(name: str, rank: int | None) -> str:
    """What the whole launch calls a rank's argument: ``caches[0]`` is ``rank1['caches'][0]``."""
    return name if rank is None else re.sub(r"^\w+", rf"rank{rank}['\g<0>']", name)


def check_agreement(launch: Launch) -> None:
    """All ranks run one NEFF, so only the values in their tensors may differ."""
    first, *others = launch.kwargs.values()
    for rank, arguments in enumerate(others, 1):
        for parameter, value in arguments.items():
            if difference := _difference(first[parameter], value, parameter):
                name, ours, theirs = difference
                raise setup_error(
                    "bad-argument",
                    f"`{name}` is {ours} on rank 0, but {theirs} on rank {rank}",
                    "all ranks run one compiled kernel, so shapes, dtypes and constants must "
                    "agree: pad the tensors, and put what differs in a tensor, or use rank_id()",
                )


def _difference(ours: Any, theirs: Any, where: str) -> tuple[str, str, str] | None:
    if ours is theirs:
        return None
    one, other = dict(named_leaves(ours, where)), dict(named_leaves(theirs, where))
    for name in one | other:
        if name not in one or name not in other:
            return name, *("given" if name in each else "absent" for each in (one, other))  # type: ignore[return-value]
        left, right = one[name], other[name]
        if _is_plain_object(left) and type(left) is type(right):
            if found := _difference(vars(left), vars(right), name):
                return found
        elif not _agree(left, right):
            return name, _shown(left), _shown(right)
    return None


def _is_plain_object(value: object) -> bool:
    has_no_equality = inspect.getattr_static(value, "__eq__") is object.__eq__
    is_named = callable(value) or hasattr(type(value), "__members__")
    return has_no_equality and hasattr(value, "__dict__") and not is_named


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(one.shape == other.shape and one.dtype == other.dtype)
    return type(one) is type(other) and bool(one == other or (one != one and other != other))


def _shown(value: Any) -> str:
    is_tensor = isinstance(value, np.ndarray)
    return describe_tensor(value.shape, value.dtype) if is_tensor else f"{value!r:.80}"


def check_writes_apart(launch: Launch, written: Sequence[Iterable[Array]]) -> None:
    """Each rank has memory of its own, so what one writes cannot be another's argument too."""
    __tracebackhide__ = True
    ids = [set(map(id, arrays)) for arrays in written]
    if not any(ids):
        return
    leaves = [
        {name: leaf for each in arguments.items() for name, leaf in named_leaves(*each[::-1])}
        for arguments in launch.kwargs.values()
    ]
    for rank, own in enumerate(leaves):
        for name in (name for name, leaf in own.items() if id(leaf) in ids[rank]):
            for other, theirs in enumerate(leaves):
                if other != rank and np.shares_memory(own[name], theirs[name]):
                    raise setup_error(
                        "bad-argument",
                        f"{launch.name} writes to `{name}`, and ranks {rank} and {other} were "
                        "given the same array",
                        "give each rank its own copy",
                    )
