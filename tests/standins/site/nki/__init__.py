"""A stand-in for AWS's nki. Like it, this reads its options once, at import."""

import copy
import functools
import importlib
import os
import tempfile

import standin
from standin import emulated_api, toolchain  # noqa: F401

__version__ = standin.host()["nki_version"]

standin.record("import")

_ARTIFACTS = os.environ.get("NKI_ARTIFACTS_DIR")


def _target():
    return os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE", "trn3")


class Kernel:
    def __init__(self, func):
        functools.update_wrapper(self, func, updated=())
        self.func, self.lnc, self.target, self.executor = func, 1, _target(), None

    def __getitem__(self, lnc):
        assert lnc in (1, 2), "the LNC must be 1 or 2"
        return self._with(lnc=lnc)

    def _with(self, **changes):
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _to_subclass(self, kind, *, _executor, artifacts_dir=None, _frontend_cls=None):
        forgets = standin.host()["private_interface"] == "forgets the LNC"
        return self._with(executor=_executor, lnc=1 if forgets else self.lnc)

    def _plain(self):
        from pytest_nki.core.kernel import Kernel

        return Kernel(self.func)

    def __call__(self, *args, **kwargs):
        if toolchain.is_tracing():
            return self.func(*args, **kwargs)
        if os.environ.get("NKI_SIMULATOR") == "1":
            return simulate(self)(*args, **kwargs)
        host = standin.host()
        if self.executor and host["private_interface"] == "changed":
            raise ValueError("the executor must be an Executor")
        if host["runtime_before_compiling"] and not self.executor:
            importlib.import_module("nki.runtime")
            importlib.import_module("standin.bindings").runtime()
        standin.misbehave(host["trace"].get(self.__name__, ""))
        with tempfile.TemporaryDirectory() as discarded:
            compiled = toolchain.compile_kernel(
                self._plain(),
                args,
                kwargs,
                target=self.target,
                lnc=self.lnc,
                artifacts=_ARTIFACTS or discarded,
                flags=os.environ.get("NEURON_CC_FLAGS", ""),
            )
            if self.executor:
                return self.executor(compiled, {}, {})
            tensors = toolchain.tensors_of(self.func, args, kwargs)
            return toolchain.run_on_device(
                importlib.import_module("nki.runtime"), compiled, tensors
            )


def jit(func=None, **options):
    if func is None:
        return jit
    return func if isinstance(func, Kernel) else Kernel(func)


def simulate(kernel):
    def simulated(*args, **kwargs):
        standin.borrow_emulator()
        standin.record("simulate", kernel=kernel.__name__, target=_target(), lnc=kernel.lnc)
        standin.misbehave(standin.host()["execute"].get(kernel.__name__, ""))
        result = toolchain.emulate(kernel._plain(), args, kwargs, _target(), kernel.lnc)
        toolchain.refuse(result)
        return result.outputs

    return simulated
