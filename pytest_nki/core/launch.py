"""What goes into a back end, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pytest_nki.core.device import Device
from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.estimate import CostReport
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.mutants import Sighting
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.core.traces import Budget
from pytest_nki.core.waivers import Waived

if TYPE_CHECKING:
    import numpy as np

# "compile" checks the kernel and finds its tensors, but has no outputs and no runtime faults.
# "benchmark" is "run" that also fills in the result's counts or timing.
Mode = Literal["run", "compile", "benchmark"]

# A NEFF lists an argument that is written and returned as an input with this ending.
ALIAS_SUFFIX = ".must_alias_input"


def _stay_silent(message: str) -> None:
    """The default for progress messages."""


@dataclass(frozen=True)
class Launch:
    """One call of a kernel. Tensors in the arguments are NumPy arrays. Provisional."""

    kernel: Kernel | None  # None: run `neff`, with its tensors by name in `kwargs`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    device: Device
    folder: Callable[[], Path]  # creates this launch's own folder on first call
    options: LaunchOptions = field(default_factory=LaunchOptions)
    settings: Settings = field(default_factory=Settings)
    mode: Mode = "run"
    neff: Path | None = None
    compiled: object = None  # the `compiled` of an earlier result for the same kernel and shapes
    test_id: str = ""
    progress: Callable[[str], None] = _stay_silent  # tells the user about a long wait
    trace: Budget | None = None  # asks the emulator for the result's `recording`
    repetition: int = 0  # counts from 0, under nki_options(repeat=N)

    @property
    def name(self) -> str:
        return self.kernel.name if self.kernel else Path(self.neff or "").name


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"


@dataclass(frozen=True)
class LineCost:
    location: SourceLine
    instructions: int = 0
    dma_transfers: int = 0
    dma_bytes: int = 0
    matmul_operations: int = 0


@dataclass(frozen=True)
class Counts:
    """Exact costs from the emulator, summed over cores. They are not times."""

    instructions: dict[str, int]  # by engine
    dma_transfers: int
    dma_bytes: int
    matmul_operations: int  # multiply-accumulates
    peak_sbuf_bytes: int  # per partition, on the fullest core
    peak_psum_bytes: int
    by_line: tuple[LineCost, ...] = ()


@dataclass(frozen=True)
class Timing:
    """Device time, as nrtpy measured it."""

    mean_ms: float
    min_ms: float
    max_ms: float
    std_dev_ms: float
    iterations: int
    cores: int = 1  # physical; each execution counts with the time of its slowest


@dataclass
class LaunchResult:
    """Outputs, or diagnostics with the cause first. Provisional."""

    outputs: Any = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    input_specs: dict[str, TensorSpec] = field(default_factory=dict)
    output_specs: dict[str, TensorSpec] = field(default_factory=dict)
    counts: Counts | None = None
    timing: Timing | None = None
    neff: Path | None = None
    # Whether the back end began to run the kernel. None leaves it to the runner to infer.
    executed: bool | None = field(default=None, kw_only=True)
    neff_cached: bool | None = None  # None: no compiler was asked
    compiled: object = None  # the back end's own handle, to run again without compiling
    core: str = ""  # "nd0:nc0"
    versions: dict[str, str] = field(default_factory=dict)
    waived: list[Waived] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # for the summary: how to view a profile
    recording: Any = None  # of a traced launch; it answers questions about its values
    # Built on demand, since most launches pass and are never kept.
    history: Callable[[], list[str]] = list  # the last instructions executed, oldest first
    fault_operands: "dict[str, np.ndarray[Any, Any]]" = field(default_factory=dict)
    exception: BaseException | None = None  # raised inside the kernel, for tracebacks and pdb
    # From the emulator, if the kernel returns a tuple: which of its items are tensors.
    returned_slots: list[bool] | None = None
    # From the emulator, if --nki-mutate asked: the mutations of the code that the launch entered.
    sightings: list[Sighting] = field(default_factory=list, kw_only=True)
    # From the emulator, for a benchmark; from any back end, if --nki-cost asked.
    cost: CostReport | None = field(default=None, kw_only=True)
    chrome_trace: str = field(default="", kw_only=True)  # the estimate's timeline, as JSON
    compiler_estimate_us: float | None = field(default=None, kw_only=True)
    # False: the back end knows that every argument is as it was.
    may_have_written_arguments: bool = field(default=True, kw_only=True)
    # Set after a hardware launch: runs a copy of it on the emulator.
    emulate: "Callable[[], tuple[Launch, LaunchResult]] | None" = None

    @property
    def errors(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "error"]

    @property
    def warnings(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "warning"]
