"""A worker that compiles one kernel. The SDK reads its variables at import, so it serves once."""

import contextlib
import importlib
import os
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pytest_nki.backends.workers import sdk_calls
from pytest_nki.backends.workers.serving import serve
from pytest_nki.backends.workers.wire import Message
from pytest_nki.core.dtypes import dtype_name, dtype_named
from pytest_nki.core.kernel import Kernel
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.unpacking import unpack_call

FENCE_MESSAGE = "pytest-nki keeps the runtime out of the process that compiles"
PROBE_SHAPE = (128, 16)
RUNTIME_MODULES = ("nki.runtime", "nrtpy")

_PROBE_SOURCE = """\
import nki.isa as nisa
import nki.language as nl


def copy_through_sbuf(source):
    tile = nl.ndarray(source.shape, dtype=source.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=source)
    result = nl.ndarray(source.shape, dtype=source.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result
"""


class _RuntimeFence:
    """Turns "compile, then run" into "compile": the SDK loads its runtime only to run."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in RUNTIME_MODULES:
            raise ImportError(FENCE_MESSAGE, name=name)


@contextlib.contextmanager
def _call_in(request: Message) -> Iterator[sdk_calls.Call]:
    if request.data["manifest"] is None:
        source = Path(request.data["scratch"], "core_probe.py")
        source.write_text(_PROBE_SOURCE)
        function = runpy.run_path(str(source))["copy_through_sbuf"]
        yield Kernel(function), (np.zeros(PROBE_SHAPE, np.float32),), {}
        return
    # Only shapes and dtypes reach the compiler, and untouched zeros take no memory.
    arrays = {
        name: np.zeros(shape, dtype_named(dtype))
        for name, (shape, dtype) in request.data["blanks"].items()
    }
    with unpack_call(PackedCall(request.data["manifest"], arrays | dict(request.arrays))) as call:
        assert call.kernel is not None
        yield sdk_calls.without_partials(call.kernel, call.args, call.kwargs)


def _without_running(jitted: Any, artifacts: str, report: dict[str, Any]) -> Any:
    """The kernel with its executor replaced, by an interface that AWS does not publish."""

    def record(compiled: Any, *_: object, **__: object) -> None:
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            report.update(_describe(compiled))

    options: dict[str, Any] = {"_executor": record, "artifacts_dir": artifacts}
    with contextlib.suppress(ImportError, AttributeError):
        frontend = importlib.import_module("nki.compiler.frontend")
        options["_frontend_cls"] = frontend.resolve_frontend_cls()
    try:
        standalone = importlib.import_module("nki.framework.compiled").StandaloneKernel
        return jitted._to_subclass(standalone, **options)
    except (ImportError, AttributeError, TypeError):
        return jitted


def _describe(compiled: Any) -> dict[str, Any]:
    outputs = [
        {"name": str(spec.name), "shape": list(map(int, spec.shape)), "dtype": _name(spec.dtype)}
        for spec in compiled.output_specs
    ]
    return {
        "outputs": outputs,
        "is_tuple": bool(compiled.is_tuple_return),
        "none_positions": sorted(map(int, compiled.none_positions or ())),
    }


def _name(dtype: Any) -> str:
    return dtype_name(np.dtype(dtype)) if isinstance(dtype, np.dtype | type) else str(dtype)


def _compile(request: Message) -> Message:
    job, variables = request.data, sdk_calls.neuron_variables()
    artifacts = variables["NKI_ARTIFACTS_DIR"]
    report: dict[str, Any] = {}
    api = sdk_calls.import_api(legacy=job["legacy"])
    with _call_in(request) as (kernel, args, kwargs):
        sdk_calls.restore_variables(variables)
        if job["fenced"]:
            sys.meta_path.insert(0, _RuntimeFence())
        if kernel.legacy:
            os.makedirs(artifacts)
            kernel = sdk_calls.with_legacy_flags(
                kernel,
                variables.get("NEURON_CC_FLAGS", ""),
                save_neff_name=os.path.join(job["scratch"], "file.neff"),
                artifacts_dir=artifacts,
            )
        os.chdir(job["scratch"])  # the SDK leaves files in the working folder
        decorated = sdk_calls.as_the_user_made_it(
            kernel, api.baremetal if kernel.legacy else api.jit
        )
        call = sdk_calls.on_grid(decorated, kernel, job["lnc"])
        if job["private_interface"] and not kernel.legacy:
            call = _without_running(call, artifacts, report)
        call(*args, **kwargs)
    return Message(report)


def main(channel: int) -> None:
    serve(channel, _compile)
