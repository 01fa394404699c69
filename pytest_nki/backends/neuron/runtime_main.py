"""The worker that holds one logical NeuronCore, and runs NEFFs on it through nrtpy."""

import contextlib
import gc
import importlib
import math
import os
import select
import socket
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pytest_nki.backends.neuron.leases import is_wanted
from pytest_nki.backends.workers.probe_main import runtime_facts
from pytest_nki.backends.workers.serving import serve
from pytest_nki.backends.workers.wire import Message, dtype_or_bits
from pytest_nki.core.dtypes import Array, is_packed
from pytest_nki.core.plain_data import to_plain

WARMUP_ITERATIONS = 5
FEWEST_TIMED_ITERATIONS = 10
TIMING_BUDGET_S = 2.0

_MOST_TIMED_ITERATIONS = 100
_MODELS_KEPT = 16
_QUEUE_CHECK_S = 0.05
_FIRST_LAUNCH_WITHIN_S = 5.0
_SHORTEST_TURN_S = 1.0
_DEAREST_START_S = 10.0


class _Core:
    def __init__(self) -> None:
        self._nrtpy: Any = None
        self._models: dict[str, Any] = {}
        self._locks = Path()
        self._held: list[str] = []
        self._start_cost = 0.0
        self._turn_ends = math.inf
        self._has_executed = False
        self._as_rank: dict[str, Any] = {}

    def handle(self, request: Message) -> Message:
        operation = {
            "start": self._start,
            "describe": self._describe,
            "execute": self._execute,
            "benchmark": self._benchmark,
        }[request.data["operation"]]
        try:
            return operation(request)
        except RuntimeError as error:
            if "NRT_RESOURCE" not in str(error) or not self._has_executed:
                raise
        # The models of earlier tests must not cost this one its device memory.
        self._models.clear()
        gc.collect()
        return operation(request)

    def stays(self, channel: socket.socket) -> bool:
        """Wait for the next request, unless another process should have the core first."""
        # The launch that it was started for is always served. After that, its turn and its idle
        # time grow with the cost of starting, or a queue would do little but start runtimes.
        patience = _FIRST_LAUNCH_WITHIN_S
        if self._has_executed:
            turn = max(_SHORTEST_TURN_S, 3 * self._start_cost)
            self._turn_ends = min(self._turn_ends, time.monotonic() + turn)
            patience = min(self._start_cost, patience)
        if time.monotonic() > self._turn_ends and is_wanted(self._locks, self._held):
            return False
        while not select.select([channel], [], [], patience)[0]:
            if is_wanted(self._locks, self._held):
                return False
            patience = _QUEUE_CHECK_S
        return True

    def close(self) -> None:
        self._models.clear()
        gc.collect()
        if self._nrtpy is not None:
            # This is also when the runtime writes a profile.
            self._nrtpy.reset()

    def _start(self, request: Message) -> Message:
        os.chdir(request.data["scratch"])  # the runtime dumps inputs into the working folder
        facts = runtime_facts()
        if not facts.import_error:
            self._nrtpy = importlib.import_module("nrtpy")
            sent = np.arange(16, dtype=np.int32)
            if self._nrtpy.NrtpyTensor.from_numpy(sent).numpy().tobytes() != sent.tobytes():
                raise RuntimeError("a tensor written to the device came back changed")
        self._locks, self._held = Path(request.data["locks"]), request.data["cores"]
        if rank := request.data["rank"]:
            self._as_rank = {"cc_enabled": True, "rank_id": rank[0], "world_size": rank[1]}
            self._held = []  # a rank never makes way: the others could not go on without it
        self._start_cost = min(abs(time.time() - request.data["sent_at"]), _DEAREST_START_S)
        return Message(to_plain(facts))

    def _model(self, request: Message) -> Any:
        path = request.data["neff"]
        model = self._models.pop(path, None)
        if model is None:
            while len(self._models) >= _MODELS_KEPT:
                del self._models[next(iter(self._models))]
            model = self._nrtpy.NrtpyModel.load_from_neff(path, **self._as_rank)
        self._models[path] = model
        return model

    def _describe(self, request: Message) -> Message:
        model = self._model(request)
        described: dict[str, Any] = {
            side: [
                {"name": name, "shape": list(map(int, info.shape)), "size": int(info.size)}
                | {"dtype": str(getattr(info, "dtype", "unknown"))}
                for name, info in tensors.items()
            ]
            for side, tensors in (
                ("inputs", model.input_tensors_info),
                ("outputs", model.output_tensors_info),
            )
        }
        return Message(described | {"aliases": dict(getattr(model, "alias_info", None) or {})})

    def _tensors(self, model: Any, request: Message) -> tuple[dict[str, Any], dict[str, Any]]:
        def upload(name: str, array: Array, info: Any) -> Any:
            return self._nrtpy.NrtpyTensor.from_numpy(_as_reported(array, info), name=name)

        inputs = {
            name: upload(name, request.arrays[name], info)
            for name, info in model.input_tensors_info.items()
        }
        outputs = {}
        for name, info in model.output_tensors_info.items():
            shape, dtype, item_size, alias = request.data["outputs"][name]
            if alias:
                outputs[name] = inputs[alias]
            elif name in request.arrays:
                outputs[name] = upload(name, request.arrays[name], info)
            else:
                # Zeros, since reused device memory could hold an earlier launch's right answer.
                outputs[name] = upload(name, np.zeros(shape, dtype_or_bits(dtype, item_size)), info)
        return inputs, outputs

    def _execute(self, request: Message) -> Message:
        model = self._model(request)
        for _ in range(request.data["executions"]):
            inputs, outputs = self._tensors(model, request)
            try:
                model(inputs=inputs, outputs=outputs)
            except AssertionError:
                # nrtpy refused our outputs before running. It can make its own, but not aliases.
                if any(alias for *_, alias in request.data["outputs"].values()):
                    raise
                outputs = model(inputs=inputs)
        self._has_executed = True
        arrays = {name: _bits(tensor.numpy()) for name, tensor in outputs.items()}
        # A NEFF need not list an argument that the kernel writes but does not return.
        changed = []
        for name, tensor in inputs.items():
            if not any(tensor is output for output in outputs.values()):
                after = _bits(tensor.numpy())
                if not np.array_equal(after, _bits(request.arrays[name])):
                    changed.append(name)
                    arrays[name] = after
        return Message({"changed_inputs": changed}, arrays)

    def _benchmark(self, request: Message) -> Message:
        model = self._model(request)
        inputs, outputs = self._tensors(model, request)
        began = time.perf_counter()
        model(inputs=inputs, outputs=outputs)
        affordable = int(TIMING_BUDGET_S / max(time.perf_counter() - began, 1e-6))
        count = max(FEWEST_TIMED_ITERATIONS, min(affordable, _MOST_TIMED_ITERATIONS))
        self._has_executed = True

        def measure(warmups: int, executions: int) -> Any:
            return model.benchmark(
                inputs=inputs,
                outputs=outputs,
                warmup_iter=warmups,
                benchmark_iter=executions,
                mode="device",
            )

        if request.data["lnc"] > 1:
            return Message(_time_slower_core(measure, count) | {"cores": request.data["lnc"]})
        measured = measure(WARMUP_ITERATIONS, count)
        names = ("mean_ms", "min_ms", "max_ms", "std_dev_ms")
        times: dict[str, Any] = {name: float(getattr(measured, name)) for name in names}
        return Message(times | {"iterations": int(measured.iterations)})


def _time_slower_core(measure: Callable[[int, int], Any], count: int) -> dict[str, Any]:
    """nrtpy mixes the times of both cores, in no stated order, so time each execution alone."""
    deadline = time.monotonic() + TIMING_BUDGET_S
    times = [float(measure(WARMUP_ITERATIONS, 1).max_ms)]
    while len(times) < (count if time.monotonic() < deadline else FEWEST_TIMED_ITERATIONS):
        times.append(float(measure(1, 1).max_ms))
    return {
        "mean_ms": statistics.mean(times),
        "min_ms": min(times),
        "max_ms": max(times),
        "std_dev_ms": statistics.pstdev(times),
        "iterations": len(times),
    }


def _as_reported(array: Array, info: Any) -> Array:
    """The same bytes under the model's own description, which calls FP8 int8 and may flatten."""
    reported = dtype_or_bits(str(getattr(info, "dtype", "unknown")), array.itemsize)
    if reported.itemsize == array.itemsize and reported.name != f"void{8 * array.itemsize}":
        array = array.view(reported)
    elif is_packed(array.dtype):
        array = array.view(f"u{array.itemsize}")
    return array.reshape(info.shape) if math.prod(info.shape) == array.size else array


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def main(channel: int) -> None:
    core = _Core()
    with contextlib.closing(core):
        serve(channel, core.handle, core.stays)
