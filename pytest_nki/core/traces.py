"""What the analysis of a traced launch finds, as data that can cross to another process."""

import time
from dataclasses import dataclass, field
from typing import Any

from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.errors import NkiSetupError
from pytest_nki.core.text import byte_size


@dataclass(frozen=True)
class StepFacts:
    number: int  # its place on the tape
    write: int  # which of the instruction's writes is meant
    instruction: str
    location: SourceLine
    core: int
    target: str  # what it wrote, such as "`acc` (float32[128, 64])"
    execution: int  # of this call on this core, counted from 1
    executions: int
    loop_variables: dict[str, int]
    rank: int | None = None  # None in a plain launch

    @property
    def loop_pass(self) -> str:
        if self.executions == 1:
            return ""
        variables = ", ".join(f"{name}={value}" for name, value in self.loop_variables.items())
        return f"pass {self.execution:,} of {self.executions:,}" + (
            f" ({variables})" if variables else ""
        )


@dataclass(frozen=True)
class Divergence:
    step: StepFacts
    values: Any  # the array that it wrote
    counterpart: StepFacts | None = None  # in the good run
    good_values: Any = None
    missing: StepFacts | None = None  # a step of the good run that this run has nothing for


@dataclass(frozen=True)
class NonFinite:
    """Where a NaN or an infinity entered the way to an output."""

    value: str  # "nan", "inf" or "-inf"
    index: list[int]  # within what the step wrote
    step: StepFacts
    argument: str = ""  # the input that it was read from
    is_constant: bool = False
    overflowed: str = ""  # the narrow type whose range it left


@dataclass(frozen=True)
class Rounding:
    """A call that rounds its results to a narrow type."""

    step: StepFacts  # its first execution that does
    dtype: str
    accumulates: bool  # it reads what it wrote in an earlier pass
    error: float = 0.0  # that it alone leaves in the elements asked about, as a root mean square


@dataclass
class Unrounded:
    outputs: list[dict[str, Any]]  # arrays by name, for each choice of roundings to keep
    still_rounded: list[SourceLine] = field(default_factory=list)  # where bits hide the floats


@dataclass(frozen=True)
class Budget:
    """What an analysis may take. The default has no limits."""

    seconds: float | None = None
    memory: int | None = None  # bytes
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float | None:
        return None if self.seconds is None else self.started + self.seconds - time.monotonic()

    @property
    def out_of_time(self) -> str:
        return f"it would take more than its budget of {self.seconds:g} s"

    def check(self, bytes_held: int = 0) -> None:
        if self.seconds is not None and time.monotonic() > self.started + self.seconds:
            raise NkiSetupError(self.out_of_time)
        if self.memory is not None and bytes_held > self.memory:
            raise NkiSetupError(f"it would take more than its budget of {byte_size(self.memory)}")
