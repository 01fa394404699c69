"""What is remembered of a test, as plain data that can cross to another process."""

from dataclasses import dataclass, field
from typing import Literal

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.estimate import CostReport
from pytest_nki.core.waivers import Waived

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed"]


@dataclass
class TensorRecord:
    name: str  # the expression that reaches it, such as "weights[0]" or "output[1]"
    shape: list[int]
    dtype: str


@dataclass
class LaunchRecord:
    kernel: str
    device: str
    backend: str
    lnc: int
    executed: bool  # False: only compiled, or stopped by a set-up error
    neff_cached: bool | None = None  # None: no compiler was asked
    core: str = ""
    latency_ms: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    inputs: list[TensorRecord] = field(default_factory=list)
    outputs: list[TensorRecord] = field(default_factory=list)
    cost: CostReport | None = None  # only with --nki-cost
    stopped: bool = False  # by a set-up error or a fault of the host
    failed: bool = False


@dataclass
class MismatchRecord:
    label: str  # which part of a tuple or dict, or which golden
    summary: str  # one line
    report: str  # the whole text
    shape: list[int]
    heat_map: list[list[float]]  # share of wrong elements in each cell
    cell_shape: list[int]  # rows and columns of the output in one cell
    pattern: str | None = None
    share: float = 1.0  # of the elements, that differ
    not_finite: int = 0  # elements that differ with a NaN or an infinity on either side
    largest_error: float | None = None  # among the others that differ
    relative_l2: float | None = None
    bounds: list[list[int]] = field(default_factory=list)  # start and stop of those, by axis
    first_rows: list[int] = field(default_factory=list)  # of each line of the heat map
    cause: str | None = None  # "rounding", "logic" or "unclear", if the launch was traced


@dataclass
class GoldenChange:
    """A golden that ``--nki-update`` wrote, compared with the one that its device read before."""

    golden: str  # the shared file, from the root folder
    replaces: str = ""  # what made the earlier golden; empty: there was none
    misfits: list[str] = field(default_factory=list)  # other dtypes, or other parts
    mismatches: list[MismatchRecord] = field(default_factory=list)


@dataclass
class BaselineChange:
    name: str
    metric: str
    unit: str  # "ms" only for device time
    baseline: float | None  # None: new
    measured: float
    regressed: bool


@dataclass
class TestRecord:
    __test__ = False

    nodeid: str
    name: str  # the node id without the device, which names a row of the matrix
    device: str
    backend: str
    outcome: Outcome = "passed"
    reason: str = ""  # one line on why it did not pass
    duration_s: float = 0.0
    launches: list[LaunchRecord] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    mismatches: list[MismatchRecord] = field(default_factory=list)
    baseline_changes: list[BaselineChange] = field(default_factory=list)
    golden_changes: list[GoldenChange] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    artifacts: str = ""  # the kept folder, on the host that ran the test
    cause: int | None = None  # the diagnostic that ended the test, as against one that it caught
    waived: list[Waived] = field(default_factory=list)
