"""nrtpy's documented classes, over the stand-in's runtime library."""

import itertools
import math
import os
import statistics
from types import SimpleNamespace

import numpy as np

import standin
from standin import libnrt
from standin.libnrt import NrtError

__all__ = ["NrtError", "NrtpyError", "NrtpyModel", "NrtpyTensor", "configure", "reset"]

ITEM_SIZES = {"bfloat16": 2, "float4_e2m1fn_x4": 2, "float8_e4m3fn_x4": 4, "float8_e5m2_x4": 4}
_runtime = None


class NrtpyError(RuntimeError):
    pass


def runtime():
    global _runtime
    _runtime = _runtime or libnrt.Runtime()
    return _runtime


def configure(visible_cores=None):
    if _runtime:
        raise NrtpyError("the runtime is already active")
    cores = list(visible_cores)
    os.environ["NEURON_RT_VISIBLE_CORES"] = f"{cores[0]}-{cores[-1]}"


def reset():
    global _runtime
    if _runtime:
        _runtime.close()
    _runtime = None


def metadata(shape, dtype):
    """libnrt calls FP8 int8, and has no name for some other types."""
    reported = "unknown" if dtype in ITEM_SIZES else "int8" if dtype.startswith("float8") else dtype
    item_size = ITEM_SIZES.get(dtype) or np.dtype(reported).itemsize
    return SimpleNamespace(shape=list(shape), size=math.prod(shape) * item_size, dtype=reported)


class NrtpyTensor:
    def __init__(self, tensor_ref, shape, dtype, name=None):
        self.data, self.shape, self.dtype, self.name = tensor_ref, tuple(shape), dtype, name

    @classmethod
    def from_numpy(cls, array, name=None, core_id=0):
        if core_id >= len(runtime().cores) // runtime().lnc:
            raise libnrt.error("NRT_INVALID", "Failed to allocate tensor")
        return cls(array.tobytes(), array.shape, array.dtype, name)

    def numpy(self):
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()


class NrtpyModel:
    loaded = 0

    def __init__(self, program):
        self.program, self.timed = program, itertools.count()
        self.input_tensors_info, self.output_tensors_info = (
            # Not in the parameters' order, so that binding by position fails.
            {name: metadata(*program[side][name]) for name in sorted(program[side], reverse=True)}
            for side in ("inputs", "outputs")
        )
        NrtpyModel.loaded += 1

    def __del__(self):
        type(self).loaded -= 1

    @classmethod
    def load_from_neff(
        cls, neff_path, name=None, core_id=0, cc_enabled=False, rank_id=0, world_size=1
    ):
        if cls.loaded >= runtime().host["room_for_models"]:
            raise libnrt.error("NRT_RESOURCE", "Failed to load model")
        program = runtime().load(neff_path)
        if cc_enabled:
            runtime().join(rank_id, world_size)
        return cls(program)

    def __call__(self, inputs, outputs=None, save_trace=False, ntff_name=None):
        allocated = outputs is None
        if allocated:
            outputs = {
                name: NrtpyTensor(bytes(info.size), info.shape, void(info), name)
                for name, info in self.output_tensors_info.items()
            }
        else:
            assert runtime().host["takes_outputs"], "outputs have the wrong dtype"
            check(outputs, self.output_tensors_info)
        check(inputs, self.input_tensors_info)
        for name, tensor in outputs.items():
            if inputs.get(f"{name}.must_alias_input", tensor) is not tensor:
                raise libnrt.error("NRT_INVALID", "Failed to execute model")
        given = {name: tensor.data for name, tensor in (outputs | inputs).items()}
        for name, data in runtime().execute(self.program, given).items():
            (inputs | outputs)[name].data = data
        return outputs if allocated else None

    def benchmark(self, inputs, outputs=None, warmup_iter=5, benchmark_iter=5, mode="device"):
        if mode not in ("device", "host") or benchmark_iter < 1:
            raise ValueError("bad mode or count")
        self(inputs, outputs)
        standin.record("benchmark", mode=mode, variables=sorted(runtime().variables))
        host = standin.host()
        if not host["can_trace"]:
            raise libnrt.error("NRT_FAILURE", "Failed to start sys trace")
        times = host["latencies_ms"]
        if times and runtime().lnc == 2:  # one event for each physical core
            first_core = [times[next(self.timed) % len(times)] for _ in range(benchmark_iter)]
            times = [host["second_core_ms"]] * benchmark_iter + first_core
        if not times:
            raise RuntimeError("No device execution events were captured")
        return SimpleNamespace(
            mean_ms=statistics.mean(times),
            min_ms=min(times),
            max_ms=max(times),
            std_dev_ms=statistics.pstdev(times),
            iterations=len(times),
            warmup_iterations=warmup_iter,
            durations_ms=times,
        )


def void(info):
    return np.dtype(f"V{info.size // math.prod(info.shape)}")


def check(tensors, expected):
    if set(tensors) != set(expected):
        raise libnrt.error("NRT_INVALID", "Failed to execute model")
    for name, tensor in tensors.items():
        info = expected[name]
        assert list(tensor.shape) == info.shape, f"{name}: expected shape {info.shape}"
        assert len(tensor.data) == info.size, f"{name}: expected {info.size} bytes"
        assert info.dtype in ("unknown", tensor.dtype.name), f"{name}: expected dtype {info.dtype}"
