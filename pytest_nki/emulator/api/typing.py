"""``nki.typing``: annotations for tensor parameters. They do not affect a launch."""

from types import GenericAlias
from typing import Any

__all__ = ["mutable_tensor", "tensor"]


class tensor:
    def __class_getitem__(cls, shape: Any) -> GenericAlias:
        return GenericAlias(cls, shape)


class mutable_tensor(tensor):
    """A parameter that the kernel writes."""
