"""The state of one launch, and of each of its cores."""

import os
import sys
from array import array
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import Launch

HISTORY_LENGTH = 6  # their tiles stay alive, and more would push the live ones out of cache
TRAIL_LENGTH = 32  # instructions remembered by their line alone
OWN_FOLDER = os.path.join(os.path.dirname(__file__), "")

T = TypeVar("T")


class Site:
    """A call in the user's source, and what it cost. Its line is looked up only when shown."""

    __slots__ = (
        "code",
        "dma_bytes",
        "dma_transfers",
        "instructions",
        "matmul_operations",
        "plan",
        "step",
    )

    def __init__(self, code: CodeType, step: int) -> None:
        self.code = code
        self.step = step  # the offset in the bytecode
        self.plan: Any = None  # the last allocation made here, already checked
        self.instructions = self.dma_transfers = self.dma_bytes = self.matmul_operations = 0

    @property
    def source(self) -> SourceLine:
        code = self.code
        lines = (line for start, end, line in code.co_lines() if start <= self.step < end)
        line = next(lines, None) or code.co_firstlineno
        return SourceLine.read(code.co_filename, line, code.co_name)

    def __str__(self) -> str:
        return str(self.source)


# One executed instruction: where, its definition, and its arguments.
Call = tuple[Site, Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class _Extensible:
    def __init__(self) -> None:
        self._parts: dict[Callable[[], Any], Any] = {}

    def part(self, kind: Callable[[], T]) -> T:
        """This object's one instance of ``kind``, made on first use: an accumulator, a check."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return cast(T, self._parts[kind])

    def drop_parts(self) -> None:
        self._parts.clear()


class Run(_Extensible):
    """What the cores of a launch share."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch
        self.allow = launch.options.allow
        self.lnc = launch.options.lnc
        self.cores: list[Core] = []
        self.sites: dict[tuple[int, int], Site] = {}
        self.recent_sites: dict[int, Site] = {}  # by bytecode offset alone, which is quicker
        self.findings: dict[object, Diagnostic] = {}
        self.faulted = False  # the device would have stopped; the rest is only checked for rules
        self.skipped_code = False  # a `while` on a register ran no times, so its stores are unknown
        self.fault_operands: dict[str, Array] = {}
        self.history_at_fault: list[tuple[int, Call | Site]] | None = None

    def site_of(self, frame: FrameType) -> Site:
        """The innermost call, from ``frame`` outwards, that is not the emulator's own."""
        while frame.f_code.co_filename.startswith(OWN_FOLDER) and frame.f_back:
            frame = frame.f_back
        key = id(frame.f_code), frame.f_lasti
        site = self.sites.get(key)
        if site is None:
            site = self.sites[key] = Site(frame.f_code, frame.f_lasti)
        self.recent_sites[site.step] = site
        return site


class Core(_Extensible):
    """One physical NeuronCore."""

    def __init__(self, run: Run, index: int) -> None:
        super().__init__()
        kernel = run.launch.kernel
        self.run = run
        self.index = index
        self.device = run.launch.device
        self.generation = self.device.generation
        self.legacy = kernel is not None and kernel.legacy
        self.grid: tuple[int, ...] = (run.lnc,) if run.lnc > 1 else ()
        self.program: tuple[int, ...] = (index,) if run.lnc > 1 else ()
        self.recent_sites = run.recent_sites
        self.history: deque[Call] = deque(maxlen=HISTORY_LENGTH)
        self.trail: deque[Site] = deque(maxlen=TRAIL_LENGTH)
        self.site: Site = None  # type: ignore[assignment]  # of the current instruction
        self.engine = ""  # of the current instruction; empty between instructions
        self.tick = 0  # instructions begun
        self.counts_costs = run.launch.mode == "benchmark"
        self.by_engine: defaultdict[str, int] = defaultdict(int)
        self.dynamic_loops = 0  # how many enclose the current instruction
        self.rehearsing = False  # inside a loop that runs no times: rules hold, nothing is written
        # For each tile, in order of allocation: what it is, and the ticks between which it is live.
        self.tile_labels: list[Any] = []
        self.first_use = array("Q")  # Python stores into a signed array far more slowly
        self.last_use = array("Q")

    def here(self) -> Site:
        """Where the user's code is now."""
        return self.run.site_of(sys._getframe(1))


running_core: ContextVar[Core | None] = ContextVar("running_core", default=None)
core_if_running = running_core.get  # Python binds a method of an imported name anew on each call


def current_core() -> Core:
    core = core_if_running()
    if core is None:
        __tracebackhide__ = True
        raise setup_error(
            "bad-argument",
            "this part of NKI works only inside a running kernel",
            "decorate the function with @nki.jit, or run it with nki_run(function, ...)",
        )
    return core
