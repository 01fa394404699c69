"""``memset``."""

from numbers import Real
from typing import Any

import numpy as np

from pytest_nki.core import releases
from pytest_nki.emulator import enums
from pytest_nki.emulator.isa import costs
from pytest_nki.emulator.isa.lanes import given_as
from pytest_nki.emulator.machine.instruction import instruction
from pytest_nki.emulator.machine.plans import Operand, given, runs_on, takes, write
from pytest_nki.emulator.rules.operands import check_member, check_tiles
from pytest_nki.emulator.state.findings import refuse, rule
from pytest_nki.emulator.state.versions import (
    holds,
)

__all__ = ["memset"]

_ENGINES = (enums.engine.vector, enums.engine.gpsimd)


@instruction("vector")
def memset(
    dst: Operand,
    value: Any,
    engine: enums.engine = enums.engine.unknown,
    name: str | None = None,
) -> None:
    check_tiles(dst=dst)
    if engine is not enums.engine.unknown:
        check_member("engine", engine, enums.engine)
        if engine not in _ENGINES:
            rule("unsupported-on-device", f"memset runs on vector or gpsimd, not {engine.name}")
        runs_on(engine)
    if not isinstance(value, (int, float, Real, np.generic)):
        refuse("wrong-dtype", f"memset takes a number known at compile time, not {value!r}")
    dtype = dst.dtype
    if dtype.is_packed:
        if value != 0:
            rule("wrong-dtype", f"memset can fill {dtype} only with 0, not {value!r}")
        write(dst, given(np.zeros((), dtype.dtype)))
    elif dtype.is_integer and isinstance(value, (int, np.integer)):
        # The constant is a bit pattern: it does not pass through float32.
        write(dst, given(np.array(int(value) % 2**32, np.uint32).astype(dtype.dtype)))
    else:
        # AWS's own kernels pass 0.0, whose bits are those of 0.
        if dtype.is_integer and value != 0 and holds(span := releases.MEMSET_NEEDS_MATCHING_TYPE):
            rule(
                "wrong-dtype",
                f"memset cannot fill {dst!r} with the float {value!r}",
                "pass an integer",
                notes=[f"this rule holds {span}"],
                legacy=False,
            )
        write(dst, given_as(value, dst))
    takes(costs.memset, value == 0, dst)
