"""Calls from torch and JAX. Whoever passes a tensor has imported its framework; we never do."""

import sys
from importlib import import_module
from types import ModuleType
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


def _is_fake_torch_tensor(value: object) -> bool:
    """``torch.compile`` and ``torch.export`` trace with these, which have shapes but no values."""
    fakes = sys.modules.get("torch._subclasses.fake_tensor")
    return fakes is not None and fakes.is_fake(value)


def tracer_of(*arguments: Any) -> ModuleType | None:
    """If a framework is tracing these arguments, our module that has its ``add_to_graph``."""
    if "torch" in sys.modules or "jax" in sys.modules:
        for _, leaf in named_leaves(arguments):
            if is_jax_tracer(leaf):
                return import_module(f"{__name__}.jax_graphs")
            if _is_fake_torch_tensor(leaf):
                return import_module(f"{__name__}.torch_graphs")
    return None
