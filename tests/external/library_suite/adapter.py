"""A pytest plugin that makes the emulator the back end of nki-library's integration tests.

Their inputs, references, tolerances and validators are untouched. Outputs reach the validators as
raw bytes, as they do from a device, so a wrong dtype or shape fails.
"""

import os
import random
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

NEEDS_TRN3 = "this case compiles for trn3"

# Remote hosts, uploads and plots: their harness imports these, and must never use them here.
_UNUSABLE = (
    "aws_embedded_metrics",
    "aws_embedded_metrics.logger",
    "aws_embedded_metrics.logger.metrics_context",
    "aws_embedded_metrics.serializers",
    "aws_embedded_metrics.serializers.log_serializer",
    "boto3",
    "botocore",
    "botocore.credentials",
    "botocore.exceptions",
    "fabric2",
    "plotext",
    "pytest_html",
    "pytest_html.extras",
    "test.utils.host_management",
    "test.utils.perf_analysis_private",
)


def _unusable(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(self, *args, **kwargs):
        raise RuntimeError(f"{name} is not available on the emulator")

    return type(name, (Exception,), {"__init__": refuse})


def _provide(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members, __path__=[])


def _seed():
    random.seed(0)
    np.random.seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests():
    os.environ.update(NEURON_PYTHONHASHSEED="0", NKILIB_SIMULATION_RUN_ALL="1")
    for name in _UNUSABLE:
        _provide(name, __getattr__=_unusable)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    from test import conftest
    from test.utils import simulation_setup, test_orchestrator

    config.option.test_mode = "simulation"
    config.option.force_local_cleanup = True
    config.option.platform_target = config.option.nki_device
    conftest.HostManager = lambda **_: SimpleNamespace(initialize_host_stats=lambda: None)
    simulation_setup.setup_simulation_mode = lambda: None
    # Their simulation path reads this attribute, which only their compile path sets.
    test_orchestrator.Orchestrator._compiled_kernel = None
    test_orchestrator.Orchestrator.__dump_kernel_inputs__ = lambda *_: {}


def pytest_collectstart():
    # Some files draw their cases at random, and must not depend on what was collected before.
    _seed()


def pytest_runtest_call():
    import torch

    _seed()
    torch.manual_seed(0)


def _kernel_of(case, device):
    import nki

    if case.compiler_input.platform_target.is_trn3() and device.name != "trn3":
        pytest.skip(NEEDS_TRN3)
    return nki.jit(case.kernel_func)[case.compiler_input.logical_nc_config]


def _arguments_of(case, rank):
    inputs = case.kernel_input or {}
    if hasattr(inputs, "for_rank"):
        inputs = inputs.for_rank(rank)
    # Their references run after the kernel, on the same arrays, so the kernel gets copies.
    return {
        name.removesuffix(".must_alias_input"): value.copy()
        if isinstance(value, np.ndarray)
        else value
        for name, value in inputs.items()
    }


def _named_outputs(case, returned):
    from test.utils.common_dataclasses import normalize_golden_output

    items = returned if isinstance(returned, list | tuple) else [returned]
    outputs = [each for each in items if each is not None]
    names = list(normalize_golden_output(case.validation_args.golden_output))
    assert len(outputs) == len(names), f"the kernel returned {len(outputs)} tensors for {names}"
    return dict(zip(names, outputs, strict=True))


@pytest.fixture(autouse=True)
def _launch_on_emulator(request, nki_run, nki_compile, nki_device, monkeypatch):
    from test.utils.common_dataclasses import INF_ARTIFACT_DIR_NAME
    from test.utils.ranged_test_harness import is_in_negative_test_context
    from test.utils.test_orchestrator import Orchestrator

    def trace_kernel(kernel_under_test, **_):
        case = kernel_under_test
        nki_compile(_kernel_of(case, nki_device), **_arguments_of(case, 0))

    def run_and_dump(orchestrator, case):
        if is_in_negative_test_context():
            # Their harness catches the error, and checks that it is the kernel's own assertion.
            request.node.add_marker(pytest.mark.nki_options(allow="swallowed-error"))
        kernel, ranks = _kernel_of(case, nki_device), case.inference_args.collective_ranks
        if ranks == 1:
            by_folder = {"": nki_run(kernel, **_arguments_of(case, 0))}
        else:
            per_rank = [_arguments_of(case, rank) for rank in range(ranks)]
            results = request.getfixturevalue("nki_run_ranks")(kernel, per_rank)
            by_folder = {f"output_worker_{rank}": each for rank, each in enumerate(results)}
        if case.validation_args is None:
            return None
        root = orchestrator.fs_config.artifacts_output_directory_path
        for folder, returned in by_folder.items():
            target = os.path.join(root, INF_ARTIFACT_DIR_NAME, folder)
            orchestrator.__dump_tensors__(target, _named_outputs(case, returned), str)
        return os.path.join(root, INF_ARTIFACT_DIR_NAME)

    monkeypatch.setattr(Orchestrator, "_run_simulator_inference", run_and_dump)
    _provide("test.utils.kernel_tracer", trace_kernel=trace_kernel)
