"""``nki.simulator``. AWS does not document it, but vllm-neuron and nki-library's tests call it."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

__all__ = ["simulate_kernel"]


def simulate_kernel(
    func: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    lnc: int | None = None,
    *,
    _lnc: int | None = None,
) -> Any:
    """``nki.simulate(func[lnc])(*args, **kwargs)``. Some releases spell the keyword ``_lnc``."""
    __tracebackhide__ = True
    nki = import_module("nki")
    cores = _lnc if lnc is None else lnc
    return nki.simulate(func if cores is None else nki.jit(func)[cores])(*args, **kwargs or {})
