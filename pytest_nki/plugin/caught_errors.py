"""Follows each launch error outwards, to learn who caught it and whether the test heard of it."""

import dis
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any, NamedTuple, cast

import pytest

from pytest_nki.core.diagnostic import SourceLine, display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.user_code import is_users_frame, last_line_of_user, package_of
from pytest_nki.plugin import handlers
from pytest_nki.plugin.usage import exception_chain

_TEST_FRAMEWORKS = ("_pytest", "doctest", "hypothesis", "unittest")
_CARRIERS = ("asyncio", "concurrent", "multiprocessing", "threading")
_MOST_WATCHED = 40  # each holds its frames, and so the arrays in them


class Site(NamedTuple):
    """A frame, and the line at which it was when the error passed."""

    frame: FrameType
    line: int


class Swallowed(NamedTuple):
    error: BaseException | None  # None: it ended a thread, and only Python's hook saw it
    by: str
    location: SourceLine | None


@dataclass
class _Watched:
    """An error on its way out; or, with no error, a thread's task that may yet end in one."""

    error: NkiError | AssertionError | None
    stack: list[Site]  # innermost first
    future: Any = None  # that of the pool's task, if it is one
    async_task: Any = None


class ErrorWatch:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._watched: list[_Watched] = []
        self._tasks: dict[FrameType, _Watched] = {}
        self.last: NkiError | None = None

    def watch(self, error: NkiError | AssertionError) -> None:
        """Call this just before raising a launch's error, or a comparison's."""
        if isinstance(error, NkiError):
            self.last = error
        if len(self._watched) >= _MOST_WATCHED:
            older = self._watched[: _MOST_WATCHED // 2]
            swallowed = [each for each in older if self._swallowed(each)]
            of_host = [each for each in older if self._is_unnamed_host_fault(each)]
            self._watched[: len(older)] = swallowed[:1] + of_host[:1]
        stack = _stack_from(sys._getframe(1))
        stack = list(dropwhile(lambda site: package_of(site.frame) == "pytest_nki", stack))
        self._watched.append(_Watched(error, stack, _task_in(stack)[1], _current_async_task()))

    def blind_catcher(self) -> SourceLine | None:
        """The line, if any, of a ``pytest.raises`` that will accept the last error unexamined."""
        sites = [site for site in self._watched[-1].stack if is_users_frame(site.frame)]
        return last_line_of_user(site for site in sites if handlers.accepts_any_error(*site))

    def watch_thread(self) -> None:
        """Watch the current thread's task, since its failure does not reach the test by itself."""
        if threading.current_thread() is threading.main_thread():
            return
        stack = _stack_from(sys._getframe(1))
        start, future = _task_in(stack)
        if start is not None and stack[start].frame not in self._tasks:
            for frame, task in list(self._tasks.items()):
                if task.future and task.future.done() and not task.future.exception():
                    self._tasks.pop(frame, None)
            self._tasks[stack[start].frame] = _Watched(None, stack[start:], future)

    def swallowed(self) -> Iterator[Swallowed]:
        """The failures that were caught on their way, and so never reached the test."""
        return filter(None, map(self._swallowed, [*self._watched, *self._tasks.values()]))

    def host_fault(self) -> NkiError | None:
        """A failure of the host, unless the code that caught it was written for just that."""
        faults = (each.error for each in self._watched if self._is_unnamed_host_fault(each))
        return cast("NkiError | None", next(faults, None))

    def link_to_cause(self, raised: BaseException | None) -> None:
        """JAX and torch.compile raise errors of their own, which keep only the text of ours."""
        if self.last is None or not isinstance(raised, RuntimeError | ValueError):
            return
        is_linked = any(isinstance(each, NkiError) for each in exception_chain(raised))
        if not is_linked and self.last.diagnostics[0].headline in str(raised):
            raised.__cause__ = self.last

    def forget(self) -> None:
        for task in (each.async_task for each in self._watched):
            if task and task.done() and not task.cancelled():
                task.exception()  # or asyncio reports it again, from inside the garbage collector
        self._watched, self._tasks = [], {}

    def is_tests(self, frame: FrameType) -> bool:
        """Whether the frame's code is in the test's own module."""
        return frame.f_code.co_filename in self._test_files

    def _swallowed(self, watched: _Watched) -> Swallowed | None:
        error: BaseException | None = watched.error
        catcher = _catcher(watched.stack)
        if catcher is None or (error is None and catcher is watched.stack[0]):
            return None
        passed = watched.stack[: watched.stack.index(catcher) + 1]
        # What wraps the whole test, as a retry does, hides nothing that the test could check.
        if self._hears(catcher) or any(self._is_test_function(site.frame) for site in passed):
            return None
        # A helper may well try a comparison, and go on to a looser one.
        if isinstance(error, AssertionError) and package_of(catcher.frame) not in _CARRIERS:
            return None
        # `gather` and a task group collect what the test's own coroutines raise, and hand it over.
        is_collected = not getattr(watched.async_task, "_log_traceback", True)
        is_tests_own = any(self.is_tests(site.frame) for site in passed)
        if is_collected and is_tests_own and package_of(catcher.frame) == "asyncio":
            return None
        code = catcher.frame.f_code
        by = f"{display_path(code.co_filename)} in {code.co_name}"
        outcome = error
        if watched.future is not None and package_of(catcher.frame) == "concurrent":
            outcome = watched.future.exception() if watched.future.done() else None
            if outcome is None or self._has_heard_from_a_future(outcome):
                return None
            by = "a future that nobody read"
        elif package_of(catcher.frame) == "threading":
            by = "a thread"
        elif package_of(catcher.frame) in _CARRIERS:
            by = "a task that nobody read"
        if (again := _raised_again(outcome, passed)) and self._hears(again):
            return None
        return Swallowed(error or outcome, by, last_line_of_user(reversed(passed)))

    def _has_heard_from_a_future(self, outcome: BaseException) -> bool:
        """Whether a future gave the test a failure of this kind. ``map`` raises only the first."""
        for task in list(self._tasks.values()):
            other = task.future.exception() if task.future and task.future.done() else None
            is_alike = type(other) is type(outcome) and _code_of(other) == _code_of(outcome)
            if is_alike and (again := _raised_again(other, task.stack)) and self._hears(again):
                return True
        return handlers.asks_futures_for_errors(self._function)

    def _hears(self, catcher: Site) -> bool:
        return (
            self.is_tests(catcher.frame)
            or package_of(catcher.frame) in _TEST_FRAMEWORKS
            or package_of(catcher.frame).startswith("pytest_")  # a plugin, such as this one
            or any(handlers.raises_blocks_around(*catcher))
        )

    def _is_unnamed_host_fault(self, watched: _Watched) -> bool:
        if not isinstance(watched.error, NkiError) or not is_host_fault(watched.error):
            return False
        sites = [site for site in watched.stack if is_users_frame(site.frame)]
        parameters = getattr(getattr(self._item, "callspec", None), "params", {})
        return not handlers.is_prepared_for(watched.error, sites, parameters.values())

    def _is_test_function(self, frame: FrameType) -> bool:
        name = getattr(self._item, "originalname", None)
        return frame.f_code.co_name == name and self.is_tests(frame)

    @property
    def _function(self) -> Any:
        return getattr(self._item, "function", self._item.runtest)

    @cached_property
    def _test_files(self) -> frozenset[str]:
        # An inherited test lives in another file, and a YAML case in none of Python's.
        code = handlers.code_of(self._function)
        return frozenset({str(self._item.path), code.co_filename if code else ""})


def is_host_fault(error: NkiError) -> bool:
    """Whether the host or a worker broke, so that the error says nothing about the kernel."""
    return error.diagnostics[0].blames_host or error.code == "worker-crash"


def _code_of(error: BaseException | None) -> str | None:
    return error.code if isinstance(error, NkiError) else None


def _current_async_task() -> Any:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        return None


def _stack_from(frame: FrameType) -> list[Site]:
    """The frames outwards from this one, as far as the hook that runs the test or the fixture."""
    sites = (Site(*each) for each in traceback.walk_stack(frame))
    return list(takewhile(lambda site: package_of(site.frame) != "pluggy", sites))


def _task_in(stack: list[Site]) -> tuple[int | None, Any]:
    """Where in a stack the work that a thread or a pool was given starts, and the pool's future."""
    for depth, (frame, _) in enumerate(stack):
        if package_of(frame) == "concurrent":
            if (future := getattr(frame.f_locals.get("self"), "future", None)) is not None:
                return depth - 1, future
        elif frame.f_code is threading.Thread._bootstrap_inner.__code__:  # type: ignore[attr-defined]
            return depth - 1, None
    return None, None


def _catcher(stack: list[Site]) -> Site | None:
    """The frame that swallowed the error: the first that still runs or that ended normally."""
    running = {
        frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)
    }
    for site in stack:
        last_instruction = dis.opname[site.frame.f_code.co_code[site.frame.f_lasti]]
        if site.frame in running or last_instruction.startswith(("RETURN", "YIELD", "RESUME")):
            return site
    return None


def _raised_again(error: BaseException | None, passed: list[Site]) -> Site | None:
    """Who caught the error last, if its first catcher handed it on, as a future does."""
    head = error and error.__traceback__
    if not head or any(head.tb_frame is site.frame for site in passed):
        return None
    return _catcher([Site(head.tb_frame, head.tb_lineno), *_stack_from(head.tb_frame)[1:]])
