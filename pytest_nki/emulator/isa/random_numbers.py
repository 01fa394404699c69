"""Random numbers. Every launch starts from the same state, so tests repeat."""

from copy import deepcopy
from typing import Any

import numpy as np

from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.operators import OPERATORS
from pytest_nki.emulator.arithmetic.random_bits import LaneGenerator
from pytest_nki.emulator.checks.definedness import check_decides, either, selected
from pytest_nki.emulator.checks.operands import check_buffer, check_dtype, check_same_free_size
from pytest_nki.emulator.findings import refuse, rule
from pytest_nki.emulator.instruction import current_instruction, instruction, needs_generation
from pytest_nki.emulator.isa import lanes
from pytest_nki.emulator.isa.constants import engine as Engine
from pytest_nki.emulator.isa.engine_rules import (
    broken_call,
    check_direct_tiles,
    check_free_size,
    check_same_dtype,
    choose_engine,
)
from pytest_nki.emulator.memory.access import write
from pytest_nki.emulator.memory.storage import SBUF
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.state import current_core

__all__ = ["dropout", "rand2", "rand_get_state", "rand_set_state", "rng", "set_rng_seed"]

_RAND2_TYPES = [
    each
    for each in (*dtypes.INTEGERS, *dtypes.FLOATS)
    if each not in (dtypes.float8_e4m3fn, dtypes.float8_e8m0fnu)
]
# Source: rand_set_state.
_STATE_WORDS = {Engine.vector: 24, Engine.gpsimd: 6}


class _Generators:
    def __init__(self) -> None:
        core = current_core().index
        self.by_engine = {
            engine: LaneGenerator(words, seed=(engine.value << 40) + (core << 32))
            for engine, words in _STATE_WORDS.items()
        }


def generator_of(engine: Engine) -> LaneGenerator:
    core = current_core()
    generator = core.part(_Generators).by_engine[engine]
    return deepcopy(generator) if core.rehearsing else generator


@instruction("vector")
def rng(dst: NkiTensor, engine: Engine = Engine.vector, name: str | None = None) -> None:
    check_direct_tiles(dst=dst)
    check_dtype("dst", dst, dtypes.INTEGERS)
    engine = _chosen(engine, Engine.vector, dst=dst)
    if engine is Engine.gpsimd:
        needs_generation(3, "rng on the GpSimd Engine")
    bits = generator_of(engine).bits(dst.shape[0], dst.free_size)
    write(dst, bits.astype(f"u{dst.itemsize}").view(dst.numpy_dtype))


@instruction("vector", since=4)
def rand2(dst: NkiTensor, min: Any, max: Any, name: str | None = None) -> None:
    check_direct_tiles(dst=dst)
    check_dtype("dst", dst, _RAND2_TYPES)
    low, high = lanes.read_scalar("min", min, dst), lanes.read_scalar("max", max, dst)
    if not isinstance(min, NkiTensor) and not isinstance(max, NkiTensor) and min >= max:
        broken_call(f"`min` ({min}) must be less than `max` ({max})")
    fractions = generator_of(Engine.vector).uniform(dst.shape[0], dst.free_size)
    # In float64 the width of the range cannot overflow.
    offsets = fractions.astype(np.float64) * np.subtract(high[0], low[0], dtype=np.float64)
    values, undefined = lanes.combine(OPERATORS["add"], (offsets, high[1]), low)
    lanes.write_floats(dst, values.astype(np.float32), undefined)


@instruction("vector")
def dropout(dst: NkiTensor, data: NkiTensor, prob: Any, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data)
    check_same_free_size(dst=dst, data=data)
    check_same_dtype(dst=dst, data=data)
    if isinstance(prob, NkiTensor):
        check_dtype("prob", prob, dtypes.FLOATS if data.dtype.is_float else [dtypes.float32])
    chance, chance_undefined = lanes.read_scalar("prob", prob, data, any_dtype=True)
    values, undefined = lanes.read_rows(data)
    kept = generator_of(Engine.vector).uniform(*values.shape) >= chance
    # Garbage that was dropped by luck could be kept on another run.
    undefined = either(selected(np.asarray(chance < 1), undefined, None), chance_undefined)
    write(dst, np.where(kept, values, np.zeros((), values.dtype)), undefined)


@instruction("vector")
def set_rng_seed(src_seeds: NkiTensor, name: str | None = None) -> None:
    check_direct_tiles(src_seeds=src_seeds)
    if src_seeds.size != 1:
        refuse("tile-shape", f"set_rng_seed takes a [1, 1] tile, not {src_seeds!r}")
    if src_seeds.itemsize != 4:
        rule("wrong-dtype", f"set_rng_seed takes a 32-bit value, not {src_seeds.dtype}")
    generator_of(Engine.vector).seed(int(_read_seeds(src_seeds)[0, 0]))


@instruction("gpsimd", since=3)
def rand_set_state(
    src_seeds: NkiTensor, engine: Engine = Engine.gpsimd, name: str | None = None
) -> None:
    check_buffer("src_seeds", src_seeds, SBUF)
    generator = _generator_for_state("src_seeds", src_seeds, engine)
    generator.state[: src_seeds.shape[0]] = _read_seeds(src_seeds)


@instruction("gpsimd", since=3)
def rand_get_state(dst: NkiTensor, engine: Engine = Engine.gpsimd, name: str | None = None) -> None:
    write(dst, _generator_for_state("dst", dst, engine).state[: dst.shape[0]])


def _chosen(engine: Engine, default: Engine, **tiles: NkiTensor) -> Engine:
    """Until NKI 0.5, the default was engine.unknown."""
    choose_engine(default if engine is Engine.unknown else engine, list(_STATE_WORDS), **tiles)
    return engine if engine in _STATE_WORDS else default


def _generator_for_state(name: str, tile: NkiTensor, engine: Engine) -> LaneGenerator:
    check_direct_tiles(**{name: tile})
    check_dtype(name, tile, [dtypes.uint32])
    engine = _chosen(engine, Engine.gpsimd, **{name: tile})
    if engine is Engine.vector:
        needs_generation(4, f"{current_instruction()} on the Vector Engine")
    check_free_size(name, tile, _STATE_WORDS[engine], f"the state of nisa.{engine}")
    return generator_of(engine)


def _read_seeds(tile: NkiTensor) -> Any:
    values, undefined = lanes.read_rows(tile)
    if undefined is not None:
        check_decides(current_core(), int(undefined.max()), "a random seed")
    return values.view(f"u{tile.itemsize}")
