"""Random numbers. Every launch starts from the same state, so tests repeat."""

from copy import deepcopy
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator import dtypes
from pytest_nki.emulator.arithmetic.random_bits import LaneGenerator
from pytest_nki.emulator.enums import engine as Engine
from pytest_nki.emulator.isa import costs, lanes
from pytest_nki.emulator.machine.executor import needs_generation
from pytest_nki.emulator.machine.flows import EFFECT, ELEMENTWISE, INSPECT, UNMARKED
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, Value, given, step, takes, write
from pytest_nki.emulator.memory.storage import SBUF
from pytest_nki.emulator.rules.engines import (
    broken_call,
    check_direct_tiles,
    check_free_size,
    check_same_dtype,
    choose_engine,
)
from pytest_nki.emulator.rules.operands import check_buffer, check_dtype, check_same_free_size
from pytest_nki.emulator.sanitizers.definedness import Undefined, check_decides
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.run import current_core, current_instruction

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


def uniform(lanes: int, count: int) -> Value:
    """Fractions from the Vector Engine's generator."""
    return step(EFFECT, lambda: _generator_of(Engine.vector).uniform(lanes, count))


def _generator_of(engine: Engine) -> LaneGenerator:
    core = current_core()
    generator = core.part(_Generators).by_engine[engine]
    return deepcopy(generator) if core.rehearsing else generator


@instruction("vector")
def rng(dst: Operand, engine: Engine = Engine.vector, name: str | None = None) -> None:
    check_direct_tiles(dst=dst)
    check_dtype("dst", dst, dtypes.INTEGERS)
    engine = _chosen(engine, Engine.vector, dst=dst)
    if engine is Engine.gpsimd:
        needs_generation(3, "rng on the GpSimd Engine")
    size = dst.shape[0], dst.free_size
    bits = step(EFFECT, lambda: _generator_of(engine).bits(*size))
    write(dst, lanes.reinterpreted(lanes.converted(bits, f"u{dst.itemsize}"), dst.numpy_dtype))


@instruction("vector", since=4)
def rand2(dst: Operand, min: Any, max: Any, name: str | None = None) -> None:
    check_direct_tiles(dst=dst)
    check_dtype("dst", dst, _RAND2_TYPES)
    low, high = lanes.read_scalar("min", min, dst), lanes.read_scalar("max", max, dst)
    if not isinstance(min, Operand) and not isinstance(max, Operand) and min >= max:
        broken_call(f"`min` ({min}) must be less than `max` ({max})")
    fractions = uniform(dst.shape[0], dst.free_size)
    lanes.write_floats(dst, step(ELEMENTWISE, _between, fractions, low, high))
    takes(costs.four_at_once, dst)


def _between(fractions: Array, low: Array, high: Array) -> Any:
    # In float64 the width of the range cannot overflow.
    offsets = fractions.astype(np.float64) * np.subtract(high, low, dtype=np.float64)
    return (offsets + low).astype(np.float32)


@instruction("vector")
def dropout(dst: Operand, data: Operand, prob: Any, name: str | None = None) -> None:
    check_direct_tiles(dst=dst, data=data)
    check_same_free_size(dst=dst, data=data)
    check_same_dtype(dst=dst, data=data)
    if isinstance(prob, Operand):
        check_dtype("prob", prob, dtypes.FLOATS if data.dtype.is_float else [dtypes.float32])
    chance = lanes.read_scalar("prob", prob, data, any_dtype=True)
    zero = given(np.zeros((), data.numpy_dtype))
    # Garbage that was dropped by luck could be kept on another run, but not if all is dropped.
    values = lanes.select(step(ELEMENTWISE, np.less, chance, given(1)), lanes.read_rows(data), zero)
    kept = step(UNMARKED, np.greater_equal, uniform(data.shape[0], data.free_size), chance)
    write(dst, step(ELEMENTWISE, np.where, kept, values, zero))
    takes(costs.passes, 1, data, dst)


@instruction("vector")
def set_rng_seed(src_seeds: Operand, name: str | None = None) -> None:
    check_direct_tiles(src_seeds=src_seeds)
    if src_seeds.size != 1:
        refuse("tile-shape", f"set_rng_seed takes a [1, 1] tile, not {src_seeds!r}")
    if src_seeds.itemsize != 4:
        rule("wrong-dtype", f"set_rng_seed takes a 32-bit value, not {src_seeds.dtype}")
    seeds = _read_seeds(src_seeds)
    step(EFFECT, lambda each, **_: _generator_of(Engine.vector).seed(int(each[0, 0])), seeds)


@instruction("gpsimd", since=3)
def rand_set_state(
    src_seeds: Operand, engine: Engine = Engine.gpsimd, name: str | None = None
) -> None:
    check_buffer("src_seeds", src_seeds, SBUF)
    engine = _engine_for_state("src_seeds", src_seeds, engine)

    def restore(seeds: Array, undefined: Undefined = None) -> None:
        _generator_of(engine).state[: len(seeds)] = seeds

    step(EFFECT, restore, _read_seeds(src_seeds))


@instruction("gpsimd", since=3)
def rand_get_state(dst: Operand, engine: Engine = Engine.gpsimd, name: str | None = None) -> None:
    engine, rows = _engine_for_state("dst", dst, engine), dst.shape[0]
    write(dst, step(EFFECT, lambda: _generator_of(engine).state[:rows].copy()))


def _chosen(engine: Engine, default: Engine, **tiles: Operand) -> Engine:
    """Until NKI 0.5, the default was engine.unknown."""
    choose_engine(default if engine is Engine.unknown else engine, list(_STATE_WORDS), **tiles)
    return engine if engine in _STATE_WORDS else default


def _engine_for_state(name: str, tile: Operand, engine: Engine) -> Engine:
    check_direct_tiles(**{name: tile})
    check_dtype(name, tile, [dtypes.uint32])
    engine = _chosen(engine, Engine.gpsimd, **{name: tile})
    if engine is Engine.vector:
        needs_generation(4, f"{current_instruction()} on the Vector Engine")
    check_free_size(name, tile, _STATE_WORDS[engine], f"the state of nisa.{engine}")
    return engine


def _read_seeds(tile: Operand) -> Value:
    values = lanes.read_rows(tile)
    step(INSPECT, _check_defined, values)
    return lanes.reinterpreted(values, f"u{tile.itemsize}")


def _check_defined(seeds: Array, undefined: Undefined = None) -> None:
    if undefined is not None:
        check_decides(current_core(), int(undefined.max()), "a random seed")
