"""The reduction registers that ``reduce_cmd`` controls: one float32 per lane of an engine."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.arithmetic.operators import Operator
from pytest_nki.emulator.checks.definedness import Undefined, reduced
from pytest_nki.emulator.checks.operands import check_member
from pytest_nki.emulator.findings import refuse
from pytest_nki.emulator.instruction import current_instruction
from pytest_nki.emulator.isa.constants import reduce_cmd
from pytest_nki.emulator.isa.lanes import Lanes, check_exact, combine, garbage
from pytest_nki.emulator.memory.shadow import MARK
from pytest_nki.emulator.memory.storage import PARTITIONS
from pytest_nki.emulator.state import current_core


class Accumulator:
    def __init__(self) -> None:
        self._values = np.zeros((PARTITIONS, 1), np.float32)
        self._undefined = np.zeros((PARTITIONS, 1), MARK)
        self._lanes_set = 0

    def held(self, lanes: int) -> Lanes:
        undefined = self._undefined[:lanes].copy()
        if lanes > self._lanes_set:
            undefined[self._lanes_set :] = garbage((1, 1))
        return self._values[:lanes].copy(), undefined if undefined.any() else None

    def hold(self, values: Array, undefined: Undefined) -> None:
        if not current_core().rehearsing:
            lanes = len(values)
            self._values[:lanes] = values
            self._undefined[:lanes] = 0 if undefined is None else undefined
            self._lanes_set = max(self._lanes_set, lanes)

    def start(self, command: reduce_cmd, operator: Operator, lanes: int, loaded: Lanes) -> Lanes:
        """The value that an instruction begins with."""
        if command is reduce_cmd.reduce or command is reduce_cmd.idle:
            return self.held(lanes)
        value, undefined = (
            loaded if command is reduce_cmd.load_reduce else (operator.identity, None)
        )
        return np.full((lanes, 1), value, np.float32), undefined

    def run(
        self,
        command: reduce_cmd,
        operator: Operator,
        results: Lanes,
        loaded: Lanes = (0.0, None),
        of_integers: bool = False,
    ) -> Lanes:
        """Apply the command to an instruction's results, and give the registers after it."""
        values, undefined = results
        state = self.start(command, operator, len(values), loaded)
        if command is reduce_cmd.idle:
            return state
        if command is not reduce_cmd.reset:
            assert operator.fold is not None
            start = state[0]
            state = combine(operator, state, (operator.fold(values)[:, None], reduced(undefined)))
            if of_integers:
                folded = operator.fold(values.astype(np.float64))[:, None]
                check_exact(state, operator.apply(start, folded))
        self.hold(*state)
        return state


class ScalarAccumulator(Accumulator):
    """Shared by activation, activation_reduce and activate2."""


class VectorAccumulator(Accumulator):
    """Shared by exponential, the two selects, tensor_scalar_reduce and tensor_scalar_cumulative."""

    def run(
        self,
        command: reduce_cmd,
        operator: Operator,
        results: Lanes,
        loaded: Lanes = (0.0, None),
        of_integers: bool = False,
    ) -> Lanes:
        # Source: exponential and select_reduce; under idle the state "may still be modified".
        if command is reduce_cmd.idle and not current_core().rehearsing:
            self._lanes_set = 0
        return super().run(command, operator, results, loaded, of_integers)


def check_command(command: Any, allowed: Collection[reduce_cmd]) -> None:
    check_member("reduce_cmd", command, reduce_cmd)
    if command not in allowed:
        refuse(
            "unsupported-on-device",
            f"{current_instruction()} does not have {command}",
            "pass one of: " + ", ".join(f"nisa.{each}" for each in allowed),
        )
