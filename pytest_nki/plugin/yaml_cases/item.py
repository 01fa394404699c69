"""Runs one YAML case."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pytest_nki.artifacts.outputs import same_arrays
from pytest_nki.core.diagnostic import Diagnostic, display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.core.nesting import map_leaves, named_leaves
from pytest_nki.core.text import printable
from pytest_nki.plugin.goldens import Goldens
from pytest_nki.plugin.states import state_of
from pytest_nki.plugin.yaml_cases.cases import Case
from pytest_nki.regression.assertion import assert_close


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **options: Any) -> None:
        super().__init__(**options)
        self.case = case
        for mark in case.marks:
            self.add_marker(mark)

    def runtest(self) -> None:
        __tracebackhide__ = True
        case, state = self.case, state_of(self)
        given = case.make_inputs()
        # The kernel may write to its arguments, and so may the reference.
        copies = map_leaves(given, _copy) if case.reference or case.golden else {}
        outputs = state.caller.launch(case.kernel.function, *case.kernel.arguments(given)).outputs
        if case.expects_error:
            return
        in_place = outputs is None
        if in_place and copies and same_arrays(_tensors(given), _tensors(copies)):
            message = (
                "the kernel returned nothing and changed no input, so only inputs are compared"
            )
            state.caller.warn(Diagnostic.of("weak-check", message, severity="warning"))
        if case.reference:
            args, kwargs = case.reference.arguments(copies)
            expected = case.reference.function(*args, **kwargs)
            if in_place and expected is None:
                outputs, expected = _tensors(given), _tensors(copies)
            assert_close(
                outputs, expected, rtol=case.rtol, atol=case.atol, equal_nan=case.equal_nan
            )
        if case.golden:
            Goldens(self)(_tensors(given) if in_place else outputs, rtol=case.rtol, atol=case.atol)
        elif not case.reference:
            state.notice(
                f"{display_path(self.path)} has cases with no reference, golden or expect: "
                "their kernels ran, but their outputs were not checked"
            )

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.line - 1, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if self.config.getoption("fulltrace", False):
            return super().repr_failure(excinfo, style)
        place = printable(f"{display_path(self.path)}:{self.case.line}: in the case {self.name}")
        # Only frames of the user's own code, such as the reference's, are worth showing.
        frames = excinfo.traceback.cut(path=__file__).filter(excinfo)
        if frames and not isinstance(excinfo.value, NkiError):
            details = excinfo.getrepr(style="short", tbfilter=lambda _: frames)
        else:
            last = excinfo.traceback[-1:]
            details = excinfo.getrepr(style="value", chain=False, tbfilter=lambda _: last)
            if crash := details.reprcrash:
                crash.path, crash.lineno = str(self.path), self.case.line
        details.addsection("case", place)
        return details


def _copy(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _tensors(inputs: dict[str, Any]) -> dict[str, Any]:
    leaves = (leaf for name, value in inputs.items() for leaf in named_leaves(value, name))
    return {name: leaf for name, leaf in leaves if isinstance(leaf, np.ndarray)}
