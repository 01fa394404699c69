"""The values of generated tensors. A fill that the dtype would distort is refused."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from pytest_nki.core.dtypes import Array, DType, dtype_name, is_float
from pytest_nki.core.text import did_you_mean
from pytest_nki.regression.tolerance import float_info
from pytest_nki.regression.yaml_files.node import Node

_CONSTANTS = {"zeros": 0, "ones": 1, "false": 0, "true": 1}
_PARAMETERS = {
    "normal": ("mean", "std"),
    "uniform": ("min", "max"),
    "integers": ("min", "max"),
    "arange": (),
    "permutation": (),
    "identity": (),
}
_RANGE = re.compile(r"([-+]?\w+)\s*\.\.\s*([-+]?\w+)")
_DEFAULT_LARGEST_INTEGER = 99
_LIKELY_DEVIATIONS = 6
_CHUNK = 2**20  # generated at a time, since NumPy draws 8 bytes for each element


@dataclass(frozen=True)
class Fill:
    kind: str  # "constant", or a distribution
    first: float = 0.0  # the constant, the mean or the minimum
    second: float = 1.0  # the standard deviation or the maximum

    def make(self, shape: tuple[int, ...], dtype: DType, random: np.random.RandomState) -> Array:
        if self.kind == "constant":
            return np.full(shape, np.float64(self.first).astype(dtype), dtype)
        if self.kind == "identity":
            return np.eye(shape[0], shape[1], dtype=bool).astype(dtype)
        flat = np.empty(math.prod(shape), dtype)
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            part[...] = self._draw(start, part.size, random).astype(dtype)
        if self.kind == "permutation":
            random.shuffle(flat)
        return flat.reshape(shape)

    def _draw(self, start: int, count: int, random: np.random.RandomState) -> Array:
        if self.kind == "normal":
            return random.normal(self.first, self.second, count)
        if self.kind == "uniform":
            return random.uniform(self.first, self.second, count)
        if self.kind == "integers":
            return random.randint(int(self.first), int(self.second) + 1, count, dtype=np.int64)
        return np.arange(start, start + count)


def default_fill(dtype: DType) -> Fill:
    if is_float(dtype):
        return Fill("normal") if _range_of(dtype)[0] < 0 else Fill("uniform", 0.5, 2.0)
    return Fill("integers", 0, min(_DEFAULT_LARGEST_INTEGER, _range_of(dtype)[1]))


def parse_fill(node: Node, shape: tuple[int, ...], dtype: DType) -> Fill:
    if isinstance(node.value, list):
        raise node.misfit(
            "a number, a distribution, a range or a .npy file", "write a range as 0..127"
        )
    if isinstance(node.value, dict):
        return _distribution(node, node.mapping(), shape, dtype)
    word = node.text().lower()
    constant = _CONSTANTS[word] if word in _CONSTANTS else node.as_number()
    if constant is not None:
        _check_constant(node, constant, dtype)
        return Fill("constant", constant)
    if found := _RANGE.fullmatch(word):
        parts = {"distribution": "integers", "min": found[1], "max": found[2]}
    else:
        parts = {"distribution": word}
    entries = {key: replace(node, value=text) for key, text in parts.items()}
    return _distribution(node, entries, shape, dtype)


def _distribution(
    node: Node, entries: dict[str, Node], shape: tuple[int, ...], dtype: DType
) -> Fill:
    node = replace(node, value=entries)
    if "distribution" not in entries:
        node.mapping(("distribution", "mean", "std", "min", "max"), required=("distribution",))
    kind = entries["distribution"].text().lower()
    if kind not in _PARAMETERS:
        raise entries["distribution"].error(
            f"unknown fill {kind!r:.60}{did_you_mean(kind, [*_PARAMETERS, 'zeros', 'ones'])}",
            f"write a number, a range such as 0..127, a .npy file, or {', '.join(_PARAMETERS)}",
        )
    node.mapping(("distribution", *_PARAMETERS[kind]))
    if kind in ("normal", "uniform") and not is_float(dtype):
        raise node.error(
            f"`{kind}` gives fractions, which {dtype_name(dtype)} cannot hold",
            "write a range of integers, such as 0..127",
        )
    if kind == "normal":
        mean = entries["mean"].number() if "mean" in entries else 0.0
        deviation = entries["std"].number(least=0) if "std" in entries else 1.0
        reach = _LIKELY_DEVIATIONS * deviation
        _check_range(node, mean - reach, mean + reach, dtype)
        return Fill(kind, mean, deviation)
    if kind == "identity":
        if len(shape) != 2:
            raise node.error(f"`identity` needs a shape of two axes, not {len(shape)}")
        return Fill(kind)
    if kind in ("arange", "permutation"):
        _check_range(node, 0, math.prod(shape) - 1, dtype)
        return Fill(kind)
    read = Node.number if kind == "uniform" else Node.integer
    largest = 1 if kind == "uniform" else min(_DEFAULT_LARGEST_INTEGER, _range_of(dtype)[1])
    low = read(entries["min"]) if "min" in entries else 0
    high = read(entries["max"]) if "max" in entries else largest
    if low > high:
        raise node.error(f"the range is empty: {low} is above {high}")
    if kind == "integers" and max(-low, high) >= 2**53:
        raise node.error("a range of integers must stay below 2**53")
    _check_range(node, low, high, dtype)
    return Fill(kind, low, high)


def _range_of(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        return float(float_info(dtype).min), float(float_info(dtype).max)
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _check_range(node: Node, low: float, high: float, dtype: DType) -> None:
    least, most = _range_of(dtype)
    if low < least or high > most:
        raise node.error(
            f"this fill reaches {low if low < least else high}, "
            f"but {dtype_name(dtype)} holds only {least:.10g} to {most:.10g}"
        )


def _check_constant(node: Node, constant: float, dtype: DType) -> None:
    if not is_float(dtype):
        held = math.isfinite(constant) and constant == int(constant)
        if held:
            _check_range(node, constant, constant, dtype)
    else:
        with np.errstate(all="ignore"):
            stored = float(np.float64(constant).astype(dtype))
        if math.isfinite(constant):
            held = math.isfinite(stored) and (stored == 0) == (constant == 0)
        else:
            held = str(stored) == str(constant)
    if not held:
        raise node.error(f"{dtype_name(dtype)} cannot hold {node.text()}")
