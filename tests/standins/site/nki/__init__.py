"""A stand-in for AWS's nki. Like it, this reads its options once, at import."""

import dataclasses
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


@dataclasses.dataclass(frozen=True)
class Kernel:
    func: object
    lnc: int = 1
    target: str = dataclasses.field(default_factory=_target)
    executor: object = None
    schedule: object = None
    address_rotation: bool = True
    barrier_check: bool = True
    compile_config: object = None
    specialization_config: object = None

    def __post_init__(self):
        vars(self).update({name: getattr(self.func, name) for name in ("__name__", "__doc__")})
        vars(self)["__wrapped__"] = self.func

    def __getitem__(self, lnc):
        assert lnc in (1, 2), "the LNC must be 1 or 2"
        return self._with(lnc=lnc)

    def with_schedule(self, schedule):
        return self._with(schedule=schedule)

    def _with(self, **changes):
        return dataclasses.replace(self, **changes)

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
                options={
                    each.name: repr(getattr(self, each.name))
                    for each in dataclasses.fields(self)[4:]
                    if getattr(self, each.name) != each.default
                },
            )
            if self.executor:
                return self.executor(compiled, {}, {})
            tensors = toolchain.tensors_of(self.func, args, kwargs)
            return toolchain.run_on_device(
                importlib.import_module("nki.runtime"), compiled, tensors
            )


def jit(func=None, **options):
    if func is None:
        return functools.partial(jit, **options)
    for retired in ("mode", "platform_target"):
        options.pop(retired, None)
    return func._with(**options) if isinstance(func, Kernel) else Kernel(func, **options)


def simulate(kernel):
    def simulated(*args, **kwargs):
        standin.borrow_emulator()
        standin.record("simulate", kernel=kernel.__name__, target=_target(), lnc=kernel.lnc)
        standin.misbehave(standin.host()["execute"].get(kernel.__name__, ""))
        result = toolchain.emulate(kernel._plain(), args, kwargs, _target(), kernel.lnc)
        toolchain.refuse(result)
        return result.outputs

    return simulated


if __version__ >= "0.8":

    def multi_rank_simulate(kernel, *, world_size, per_rank_inputs):
        standin.borrow_emulator()
        from pytest_nki.core.ranks import on_ranks

        assert len(per_rank_inputs) == world_size
        ranked, keywords = on_ranks(kernel._plain(), per_rank_inputs)
        result = toolchain.emulate(ranked, (), keywords, _target(), kernel.lnc)
        toolchain.refuse(result)
        return result.outputs
