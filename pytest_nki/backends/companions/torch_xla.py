"""``torch_xla`` with the CPU for its device. CPU tensors are eager, so nothing is ever pending."""

from importlib import import_module
from typing import Any

__all__ = ["device", "device_count", "devices", "manual_seed", "sync"]


def device(index: int | None = None) -> Any:
    return import_module("torch").device("cpu")


def devices() -> list[Any]:
    return [device()]


def device_count() -> int:
    return 1


def manual_seed(seed: int, device: object = None) -> None:
    import_module("torch").manual_seed(seed)


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    pass
