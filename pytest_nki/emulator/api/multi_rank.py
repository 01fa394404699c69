"""``nki.multi_rank_simulate`` and ``nki.multi_rank_execute``."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_nki.core.errors import NkiError, NkiSetupError, error_for, setup_error
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.ranks import Call, check_count, on_ranks
from pytest_nki.emulator.api.jit import launch_directly

__all__ = ["MultiRankExecutionError", "multi_rank_execute", "multi_rank_simulate"]


class MultiRankExecutionError(RuntimeError):
    """What these functions raise for a failed kernel is this, and one of pytest-nki's errors."""

    rank_failures: dict[int, BaseException]


_WITH_BOTH_BASES = {
    kind: type(kind.__name__, (kind, MultiRankExecutionError), {"__module__": kind.__module__})
    for kind in NkiError.__subclasses__()
}


def multi_rank_simulate(kernel: Any, *, world_size: int, per_rank_inputs: Any) -> list[Any]:
    __tracebackhide__ = True
    return _launch(kernel, world_size, per_rank_inputs, on_cpu=True)


def multi_rank_execute(kernel: Any, *, world_size: int, per_rank_inputs: Any) -> list[Any]:
    __tracebackhide__ = True
    return _launch(kernel, world_size, per_rank_inputs, on_cpu=False)


def _launch(kernel: Any, world_size: int, per_rank_inputs: Any, *, on_cpu: bool) -> list[Any]:
    __tracebackhide__ = True
    ranked, keywords = on_ranks(resolve_kernel(kernel), _calls(world_size, per_rank_inputs))
    try:
        return list(launch_directly(ranked, (), keywords, on_cpu=on_cpu))
    except NkiSetupError:
        raise
    except NkiError as error:
        errors = [each for each in error.diagnostics if each.severity == "error"]
        by_rank = {
            rank: [each for each in errors if rank in each.ranks or not each.ranks]
            for rank in range(world_size)
        }
        # The same object goes on, since the test's record of its launches holds it.
        error.__class__ = _WITH_BOTH_BASES[type(error)]
        vars(error)["rank_failures"] = {
            rank: error_for(own) for rank, own in by_rank.items() if own
        }
        raise


def _calls(world_size: Any, inputs: Any) -> list[Call]:
    __tracebackhide__ = True
    if isinstance(world_size, bool) or not hasattr(world_size, "__index__"):
        raise setup_error("bad-argument", f"world_size must be a whole number, not {world_size!r}")
    check_count(world_size)
    keys = range(len(inputs)) if isinstance(inputs, Sequence) else inputs
    if not isinstance(inputs, Sequence | Mapping) or set(keys) != set(range(world_size)):
        message = f"per_rank_inputs must have one item for each rank from 0 to {world_size - 1}"
        raise setup_error("bad-argument", message)
    calls = []
    for rank in range(world_size):
        match inputs[rank]:
            case (tuple() | list() as args, Mapping() as kwargs):
                calls.append((tuple(args), dict(kwargs)))
            case _:
                message = f"per_rank_inputs[{rank}] must be a pair of a tuple and a dict"
                raise setup_error("bad-argument", message, "write ((x,), {})")
    return calls
