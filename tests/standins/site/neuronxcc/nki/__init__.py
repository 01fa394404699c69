"""A stand-in for the legacy API. It cannot compile without also trying to run."""

import dataclasses
import os
import shutil

import standin
from standin import emulated_api, toolchain

if not standin.host()["legacy_api"]:
    raise ImportError("neuronxcc.nki has been removed")

emulated_api.publish(__name__, leaving=("baremetal", "simulate_kernel"))


def _target():
    return os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")


def _resolved(decorated):
    from pytest_nki.core.kernel import resolve_kernel

    return dataclasses.replace(resolve_kernel(decorated), legacy=True)


class Baremetal:
    def __init__(self, decorated, options):
        self.decorated, self.options = decorated, options

    def __getitem__(self, grid):
        return Baremetal(self.decorated[grid], self.options)

    def __call__(self, *args, **kwargs):
        from standin import bindings

        kernel = _resolved(self.decorated)
        compiled = toolchain.compile_kernel(
            kernel,
            args,
            kwargs,
            target=_target(),
            lnc=kernel.lnc or 1,
            artifacts=self.options["artifacts_dir"],
            flags=self.options.get("additional_compile_opt", ""),
        )
        compiled.neff_path = shutil.move(compiled.neff_path, self.options["save_neff_name"])
        tensors = toolchain.tensors_of(kernel.function, args, kwargs)
        return toolchain.run_on_device(bindings, compiled, tensors)


def baremetal(**options):
    assert set(options) <= {"save_neff_name", "additional_compile_opt", "artifacts_dir"}
    return lambda function: Baremetal(jit(function), options)  # noqa: F821


def simulate_kernel(decorated, *args, **kwargs):
    kernel = _resolved(decorated)
    result = toolchain.emulate(kernel, args, kwargs, _target(), kernel.lnc or 1)
    toolchain.refuse(result)
    return result.outputs
