"""Calls from torch and JAX. Whoever passes a tensor has imported its framework; we never do."""

import sys
from typing import TYPE_CHECKING, Any

from pytest_nki.core.nesting import named_leaves

if TYPE_CHECKING:
    from pytest_nki.backends.frameworks.exchange import Exchange


def new_exchange() -> "Exchange | None":
    """None where no framework is loaded, so that such launches pay nothing."""
    if "torch" not in sys.modules and "jax" not in sys.modules:
        return None
    from pytest_nki.backends.frameworks.exchange import Exchange

    return Exchange()


def is_jax_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def is_jax_tracer(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def is_traced_by_jax(arguments: Any) -> bool:
    return "jax" in sys.modules and any(is_jax_tracer(x) for _, x in named_leaves(arguments))
