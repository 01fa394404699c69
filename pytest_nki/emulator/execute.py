"""Run one launch on the emulator."""

import re
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np

from pytest_nki.core.diagnostic import Diagnostic, SourceLine
from pytest_nki.core.errors import NkiError
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.emulator import NKI_VERSION
from pytest_nki.emulator.checks.outputs import check_output
from pytest_nki.emulator.findings import Stop, ranked_findings, report
from pytest_nki.emulator.memory.storage import SHARED_HBM
from pytest_nki.emulator.memory.tensor import NkiTensor
from pytest_nki.emulator.runtime.arguments import Arguments, map_leaves
from pytest_nki.emulator.runtime.history import describe_history, freeze_history
from pytest_nki.emulator.state import OWN_FOLDER, Core, Run, Site, running_core


def execute(launch: Launch) -> LaunchResult:
    kernel = launch.kernel
    assert kernel is not None
    run = Run(launch)
    core = Core(run, 0)
    run.cores.append(core)
    result = LaunchResult(history=partial(describe_history, run))
    arguments = Arguments(core, kernel.function)
    token = running_core.set(core)
    try:
        with np.errstate(all="ignore"):
            args, kwargs = arguments.for_core()
            __kernel_entry__ = kernel.function
            returned = __kernel_entry__(*args, **kwargs)
            tensors: list[NkiTensor] = []
            outputs = map_leaves(
                returned, "", lambda each, _: tensors.append(each) or each.array.copy()
            )
            if not run.faulted:
                for index, tensor in enumerate(tensors):
                    check_output(core, f"output {index}", tensor)
            if not any(each.severity == "error" for each in run.findings.values()):
                arguments.commit()
                result.outputs = outputs
    except Stop:
        pass
    except NkiError as error:
        run.findings[None] = error.diagnostics[0]
    except Exception as error:
        result.exception = error
        run.findings[None] = Diagnostic.of(
            "kernel-exception", "".join(traceback.format_exception(error))
        )
    finally:
        arguments.release()
        running_core.reset(token)
    result.diagnostics = ranked_findings(run)
    return result
