"""Tensor inputs that come from ``.npy`` files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, Array, DType, dtype_name, is_float, is_packed
from pytest_nki.core.text import did_you_mean
from pytest_nki.regression.tolerance import blocks
from pytest_nki.regression.yaml_files.node import Node


def names_a_file(node: Node) -> bool:
    return isinstance(node.value, str) and node.value.strip().lower().endswith(".npy")


@dataclass(frozen=True)
class NpyFile:
    node: Node
    folder: Path  # of the YAML file

    def layout(
        self, shape: tuple[int, ...] | None, dtype: DType | None
    ) -> tuple[tuple[int, ...], DType]:
        """The tensor's shape and dtype, given those that the case states. Reads only the header."""
        stored, name = self._open(), self.node.text()
        if shape is not None and shape != stored.shape:
            raise self.node.error(f"{name} has the shape {list(stored.shape)}, not {list(shape)}")
        if stored.dtype.kind == "V":
            # numpy.save keeps the bits of bfloat16 and FP8, but forgets which type they were.
            if dtype is None or dtype.itemsize != stored.itemsize or dtype.isbuiltin == 1:
                raise self.node.error(
                    f"{name} holds untyped elements of {stored.itemsize} bytes",
                    "state the dtype that they were saved from, such as bfloat16",
                )
        elif stored.dtype.kind not in "biuf":
            raise self.node.error(f"{name} holds {stored.dtype}, not real numbers")
        elif dtype is None and dtype_name(stored.dtype) not in DEVICE_DTYPE_NAMES:
            raise self.node.error(
                f"{name} holds {stored.dtype}, which the devices lack",
                "state a `dtype` to convert it to",
            )
        elif dtype is not None and is_packed(dtype) and dtype.itemsize != stored.itemsize:
            raise self.node.error(f"{name} holds {stored.dtype}, not bits of {dtype_name(dtype)}")
        return stored.shape, stored.dtype.newbyteorder("=") if dtype is None else dtype

    def make(self, shape: tuple[int, ...], dtype: DType, random: np.random.RandomState) -> Array:
        __tracebackhide__ = True
        stored = self._open()
        if stored.dtype.kind == "V" or is_packed(dtype):
            return np.array(stored, order="C").view(dtype)
        with np.errstate(all="ignore"):
            tensor = np.array(stored, dtype, order="C")
            for block in blocks(shape):
                before, after = stored[block], tensor[block]
                kept = (
                    np.isfinite(before) == np.isfinite(after)
                    if is_float(dtype)
                    else before == after
                )
                if not kept.all():
                    raise self.node.error(
                        f"{self.node.text()} holds {before[~kept].flat[0]}, "
                        f"which {dtype_name(dtype)} cannot"
                    )
        return tensor

    def _open(self) -> Array:
        name = self.node.text().replace("\\", "/")
        path = self.folder / name
        try:
            stored: Array = np.lib.format.open_memmap(path, mode="r")
        except FileNotFoundError:
            nearest = did_you_mean(path.name, [each.name for each in path.parent.glob("*.npy")])
            raise self.node.error(
                f"there is no file {name}{nearest}", "a path starts from the YAML file's folder"
            ) from None
        except (OSError, ValueError, EOFError, OverflowError) as error:
            raise self.node.error(f"cannot read {name} as an array of numbers: {error}") from None
        return stored
