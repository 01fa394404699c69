"""A tensor input of a YAML case: its shape, its dtype and how it is filled."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, Array, DType, dtype_named, is_packed
from pytest_nki.core.text import did_you_mean
from pytest_nki.plugin.yaml_cases.fills import Fill, default_fill, parse_fill
from pytest_nki.plugin.yaml_cases.npy_files import NpyFile, names_a_file
from pytest_nki.regression.yaml_files.node import Node

MAX_AXES = 8
TENSOR_KEYS = ("shape", "dtype", "fill")

_DTYPE_ALIASES = {
    **dict.fromkeys(("fp32", "f32"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    "bool_": "bool",
    **{f"fp8_{kind}": f"float8_{kind}" for kind in ("e4m3", "e4m3fn", "e5m2")},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32)},
}


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[int, ...]
    dtype: DType
    fill: Fill | NpyFile

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def make(self, random: np.random.RandomState) -> Array:
        return self.fill.make(self.shape, self.dtype, random)


def parse_tensor(node: Node, entries: dict[str, Node], folder: Path) -> TensorInput:
    shape = _shape(entries["shape"]) if "shape" in entries else None
    dtype = _dtype(entries["dtype"]) if "dtype" in entries else None
    fill = entries.get("fill")
    if fill is not None and names_a_file(fill):
        file = NpyFile(fill, folder)
        return TensorInput(*file.layout(shape, dtype), file)
    if shape is None:
        raise node.error(
            f"the tensor `{node.key}` has no `shape`",
            "write a value that is no tensor directly, as in `scale: 0.5`",
        )
    dtype = np.dtype(np.float32) if dtype is None else dtype
    if is_packed(dtype):
        raise node.error("a packed dtype can be filled only from a .npy file")
    how = default_fill(dtype) if fill is None else parse_fill(fill, shape, dtype)
    return TensorInput(shape, dtype, how)


def _shape(node: Node) -> tuple[int, ...]:
    if isinstance(node.value, str):
        sizes = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", node.text().strip("()[], "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,30}", size) for size in sizes):
            raise node.misfit("a list of sizes, such as [128, 512]")
        shape = tuple(map(int, sizes))
    else:
        shape = tuple(size.integer(least=1) for size in node.items())
    if not 1 <= len(shape) <= MAX_AXES:
        raise node.error(f"a shape has 1 to {MAX_AXES} axes, but this one has {len(shape):,}")
    return shape


def _dtype(node: Node) -> DType:
    word = re.sub(r"^(np|numpy|nl|nki\.language|torch|ml_dtypes)\.", "", node.text().lower())
    name = _DTYPE_ALIASES.get(word, word)
    if name in DEVICE_DTYPE_NAMES:
        return dtype_named(name)
    # "float64" is no slip for "float16", and "fp8" could be any of three types.
    unsure = re.fullmatch(r"(float|fp|f|int|uint)(8|64)?|double|long", name)
    nearest = "" if unsure else did_you_mean(name, [*DEVICE_DTYPE_NAMES, *_DTYPE_ALIASES])
    raise node.error(
        f"{node.text()!r:.60} is not a dtype of the devices{nearest}",
        f"the dtypes are {', '.join(DEVICE_DTYPE_NAMES)}",
    )
