"""The reduction registers that ``reduce_cmd`` controls: one float32 per lane of an engine.

They are a tile that the kernel cannot name, so they are read, written and logged like any other.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from pytest_nki.emulator.arithmetic.operators import Operator
from pytest_nki.emulator.dtypes import float32
from pytest_nki.emulator.enums import reduce_cmd
from pytest_nki.emulator.isa.lanes import check_integer_results, combine, reshaped
from pytest_nki.emulator.machine.allocator import registered
from pytest_nki.emulator.machine.flows import EFFECT, ELEMENTWISE, INSPECT, MOVE, Reduce
from pytest_nki.emulator.machine.plans import (
    ABSENT,
    Operand,
    Value,
    draft,
    given,
    read,
    step,
    write,
)
from pytest_nki.emulator.memory.forms import whole_form
from pytest_nki.emulator.memory.storage import PARTITIONS, SBUF, Label
from pytest_nki.emulator.memory.view import View
from pytest_nki.emulator.rules.operands import check_member
from pytest_nki.emulator.sanitizers.definedness import UNWRITTEN
from pytest_nki.emulator.state.findings import refuse
from pytest_nki.emulator.state.run import current_core, current_instruction


class _Registers(dict[tuple[str, int], View]):
    """A core's accumulators, by engine and number of lanes."""


def _lanes_of(engine: str, lanes: int) -> View:
    core = current_core()
    registers = core.part(_Registers)
    if (engine, PARTITIONS) not in registers:
        name = f"the accumulator of the {engine.title()} Engine"
        label = Label(name, (PARTITIONS, 1), float32, SBUF, None, 4, is_accumulator=True)
        storage = registered(core, label, np.zeros(label.shape, np.float32), UNWRITTEN)
        core.run.never_held.add(storage.slot)
        registers[engine, PARTITIONS] = View.of(storage, whole_form(label))
    if (engine, lanes) not in registers:
        registers[engine, lanes] = registers[engine, PARTITIONS].derive(
            0, (lanes, 1), (1, 1), float32, None
        )
    return registers[engine, lanes]


def _forget(registers: View) -> None:
    if not current_core().rehearsing:
        registers.storage.undefined = UNWRITTEN


class Accumulator:
    """The Scalar Engine's is shared by activation, activation_reduce and activate2.

    The Vector Engine's is shared by exponential, the two selects, tensor_scalar_reduce and
    tensor_scalar_cumulative.
    """

    def __init__(self, engine: str, lanes: int) -> None:
        self._engine = engine
        # A tile with too many partitions has been reported, and may be waived.
        self._lanes = lanes
        lanes = min(lanes, PARTITIONS)
        live = step(INSPECT, lambda: _lanes_of(engine, lanes))
        self._registers = Operand(_lanes_of(engine, lanes), live)

    def hold(self, values: Value) -> None:
        if self._lanes <= PARTITIONS:
            write(self._registers, values)

    def start(self, command: reduce_cmd, operator: Operator, loaded: Value) -> Value:
        """The column that an instruction begins with."""
        if command is reduce_cmd.reduce or command is reduce_cmd.idle:
            return step(MOVE, np.copy, read(self._registers))
        if command is reduce_cmd.load_reduce:
            return step(ELEMENTWISE, np.broadcast_to, loaded, given((self._lanes, 1)))
        return given(np.full((self._lanes, 1), operator.identity, np.float32))

    def run(
        self,
        command: reduce_cmd,
        operator: Operator,
        results: Value,
        loaded: Value = ABSENT,
        of_integers: bool = False,
    ) -> Value:
        """Apply the command to an instruction's results, and give the registers after it."""
        if command is reduce_cmd.idle and self._engine == "vector":
            # Source: exponential and select_reduce; under idle the state "may still be modified".
            step(EFFECT, _forget, self._registers.live)
        state = self.start(command, operator, loaded)
        if command is reduce_cmd.idle:
            return state
        if command is not reduce_cmd.reset:
            since = len(draft().steps)
            state = combine(
                operator, state, reshaped(step(Reduce(), operator.fold, results), -1, 1)
            )
            if of_integers:
                check_integer_results(state, results, since=since)
        self.hold(state)
        return state


def check_command(command: Any, allowed: Collection[reduce_cmd]) -> None:
    check_member("reduce_cmd", command, reduce_cmd)
    if command not in allowed:
        refuse(
            "unsupported-on-device",
            f"{current_instruction()} does not have {command}",
            "pass one of: " + ", ".join(f"nisa.{each}" for each in allowed),
        )
