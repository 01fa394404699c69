"""The state of one launch, and of each of its cores."""

import sys
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol, TypeVar

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import Launch
from pytest_nki.emulator.state.log import Log
from pytest_nki.emulator.state.sites import OWN_FOLDER, Site

RECENT_CALLS = 6  # their tiles stay alive, and more would push the live ones out of cache

T = TypeVar("T")

# An instruction as the kernel called it: its site, which one, and then an argument for each
# parameter.
Call = tuple[Any, ...]


class Observer(Protocol):
    """Is told of each instruction of a core. Runs without an observer pay nothing for this."""

    def before(self, core: "Core", call: Call, /) -> None:
        """The instruction is about to be executed."""

    def after(self, core: "Core", plan: Any, values: list[Any], /) -> None:
        """``values`` holds the result of each step of the plan. Some are the memory itself."""


class _Extensible:
    def __init__(self) -> None:
        self._parts: dict[Callable[[], Any], Any] = {}

    def part(self, kind: Callable[[], T]) -> T:
        """This object's one instance of ``kind``, made on first use: an accumulator, a check."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        part: T = self._parts[kind]
        return part

    def share(self, kind: Callable[[], T], instance: T) -> None:
        """Make ``part(kind)`` give this instance, so that several owners can share it."""
        self._parts[kind] = instance

    def drop_parts(self) -> None:
        self._parts.clear()


class Run(_Extensible):
    """What the cores of a launch share. In a launch on several ranks, each has its own."""

    def __init__(self, launch: Launch, rank: int | None = None, world_size: int = 1) -> None:
        super().__init__()
        self.rank = rank  # None in a plain launch
        self.world_size = world_size
        self.launch = launch
        self.allow = launch.options.allow
        self.lnc = launch.options.lnc
        self.cores: list[Core] = []
        self.sites: dict[tuple[int, int], Site] = {}
        self.recent_sites: dict[int, Site] = {}  # by bytecode offset alone, which is quicker
        # The label of each storage, at its slot. The log has another use for slot 0.
        self.labels: list[Any] = [None]
        self.addresses: dict[int, tuple[int, int]] = {}  # the partition and byte of placed tiles
        self.never_held: set[int] = set()  # slots that take no room on a device
        self.written_dynamically: set[int] = set()  # slots whose writes depend on values
        self.reports = 0  # of findings, with repeats and those that are waived
        self.findings: dict[object, Diagnostic] = {}
        self.faulted = False  # the device would have stopped; the rest is only checked for rules
        # If a `while` on a register ran no times: the slots that its unseen body may write.
        self.slots_before_skipped_code = 0
        self.fault_operands: dict[str, Array] = {}
        self.recorder: Any = None  # makes the tape of a traced launch
        self.history_at_fault: list[tuple[int, Call | Site]] | None = None

    def site_of(self, frame: FrameType) -> Site:
        """The innermost call, from ``frame`` outwards, that is not the emulator's own."""
        code = frame.f_code
        while code.co_filename.startswith(OWN_FOLDER) and (caller := frame.f_back):
            frame, code = caller, caller.f_code
        offset = frame.f_lasti
        site = self.sites.get((id(code), offset))
        if site is None:
            site = self.sites[id(code), offset] = Site(code, offset)
        self.recent_sites[offset] = site
        return site


class Core(_Extensible):
    """One physical NeuronCore."""

    def __init__(self, run: Run, index: int, plans: dict[Any, Any], tensor_type: type) -> None:
        super().__init__()
        launch = run.launch
        self.run = run
        self.index = index
        self.device = launch.device
        self.generation = self.device.generation
        self.legacy = launch.kernel is not None and launch.kernel.legacy
        self.tensor_type: Any = tensor_type  # a legacy kernel's tensors have operators
        self.grid: tuple[int, ...] = (run.lnc,) if run.lnc > 1 else ()
        self.program: tuple[int, ...] = (index,) if run.lnc > 1 else ()
        self.recent_sites = run.recent_sites
        self.plans = plans
        self.draft: Any = None  # the plan that is being made
        self.log = Log(keeps_all=launch.mode == "benchmark" or launch.settings.cost)
        self.triples = self.log.triples
        self.calls: deque[Call] = deque(maxlen=RECENT_CALLS)
        self.fold_at = self.log.fold_at
        self._observers: tuple[Observer, ...] = ()
        self._dynamic_loops = 0
        self.is_attended = False  # it has an observer or a dynamic loop
        self.site: Site = None  # type: ignore[assignment]  # of the current instruction
        self.engine = ""  # of the current instruction; empty between instructions
        self.skips_arithmetic = launch.mode == "compile"
        self.rehearsing = False  # inside a loop that runs no times: rules hold, nothing is written
        self.allocated_bytes = 0  # of a partition, by every tile so far that the compiler places

    @property
    def observers(self) -> tuple[Observer, ...]:
        return self._observers

    @observers.setter
    def observers(self, observers: tuple[Observer, ...]) -> None:
        self._observers = observers
        self.is_attended = bool(observers or self._dynamic_loops)

    @property
    def dynamic_loops(self) -> int:
        """How many enclose the current instruction."""
        return self._dynamic_loops

    @dynamic_loops.setter
    def dynamic_loops(self, count: int) -> None:
        self._dynamic_loops = count
        self.is_attended = bool(count or self._observers)

    @property
    def last_call(self) -> Call | None:
        return self.calls[-1] if self.calls else None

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


def current_instruction() -> str:
    name: str = current_core().calls[-1][1].name
    return name
