"""A stand-in for the legacy API. It cannot compile without also trying to run."""

import dataclasses
import os
import shutil

import standin
from standin import emulated_api, toolchain

if not standin.host()["legacy_api"]:
    raise ImportError("neuronxcc.nki has been removed")

emulated_api.publish(__name__, leaving=("baremetal", "simulate_kernel"))

LegacyKernel = type(jit(standin.host))  # noqa: F821


def _target():
    return os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")


def _resolved(decorated):
    from pytest_nki.core.kernel import resolve_kernel

    return dataclasses.replace(resolve_kernel(decorated), legacy=True)


class Baremetal(LegacyKernel):
    def __call__(self, *args, **kwargs):
        from standin import bindings

        kernel = _resolved(self)
        options = {name: kwargs for name, _, kwargs in kernel.directives}
        own = dict(options.pop("jit"))
        artifacts, neff = own.pop("artifacts_dir"), own.pop("save_neff_name")
        compiled = toolchain.compile_kernel(
            kernel,
            args,
            kwargs,
            target=_target(),
            lnc=kernel.lnc or 1,
            artifacts=artifacts,
            flags=own.pop("additional_compile_opt", ""),
            options={name: repr(value) for name, value in (options | own).items()},
        )
        compiled.neff_path = shutil.move(compiled.neff_path, neff)
        tensors = toolchain.tensors_of(kernel.function, args, kwargs)
        return toolchain.run_on_device(bindings, compiled, tensors)


def baremetal(**options):
    return lambda function: Baremetal(_resolved(function).directed("jit", **options))


def simulate_kernel(decorated, *args, **kwargs):
    kernel = _resolved(decorated)
    result = toolchain.emulate(kernel, args, kwargs, _target(), kernel.lnc or 1)
    toolchain.refuse(result)
    return result.outputs
