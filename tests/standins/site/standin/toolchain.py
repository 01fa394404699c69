"""The stand-in's front end: traces a kernel, and has neuronx-cc make a NEFF of it."""

import base64
import dataclasses
import functools
import inspect
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import standin


class NCCError(Exception):
    pass


@dataclasses.dataclass
class Traced:
    returned: list  # for each returned item: None, a parameter's name, or (shape, dtype)
    is_tuple: bool


def is_tracing():
    standin.borrow_emulator()
    from pytest_nki.emulator.state.run import running_core

    return running_core.get() is not None


def emulate(kernel, args, kwargs, target, lnc, mode="run", **options):
    """Hardware has no sanitizers."""
    from pytest_nki.core.codes import SANITIZER_CODES, WARNING_CODES
    from pytest_nki.core.device import device_on
    from pytest_nki.core.launch import Launch
    from pytest_nki.core.settings import LaunchOptions
    from pytest_nki.emulator.execute import execute

    options = LaunchOptions(lnc, allow=SANITIZER_CODES | WARNING_CODES, **options)
    device = device_on(target, "emulator")
    return execute(Launch(kernel, args, kwargs, device, Path.cwd, options, mode=mode))


def refuse(result):
    """Raise as the SDK's front end would, for what the emulator found."""
    from pytest_nki.core.errors import NkiError

    if not result.errors:
        return
    cause = result.errors[0]
    if cause.code == "kernel-exception" and result.exception:
        raise result.exception.with_traceback(own_frames_only(result.exception.__traceback__))
    if cause.phase == "setup":
        raise NkiError(cause)
    raise AssertionError(cause.message)


def own_frames_only(traceback):
    while traceback.tb_next and "pytest_nki" in traceback.tb_frame.f_code.co_filename:
        traceback = traceback.tb_next
    return traceback


def tensors_of(function, args, kwargs):
    from pytest_nki.core.nesting import named_leaves

    bound = inspect.signature(function).bind(*args, **kwargs)
    return {
        name.replace("[", "_").replace("]", ""): leaf
        for parameter, value in bound.arguments.items()
        for name, leaf in named_leaves(value, parameter)
        if hasattr(leaf, "shape") and hasattr(leaf, "dtype") and leaf.shape != ()
    }


def trace(kernel, args, kwargs, target, lnc):
    from pytest_nki.core.dtypes import dtype_name

    function = kernel.function
    if not inspect.isfunction(function):
        raise TypeError(f"cannot compile a {type(function).__name__}")
    inspect.getsource(function)
    if any(isinstance(value, list) for value in (*args, *kwargs.values())):
        raise ValueError("a list argument must have one value for each rank")
    seen = {}

    @functools.wraps(function)
    def watched(*inner_args, **inner_kwargs):
        returned = function(*inner_args, **inner_kwargs)
        given = tensors_of(function, inner_args, inner_kwargs)
        seen["is_tuple"] = isinstance(returned, tuple | list)
        items = returned if seen["is_tuple"] else [returned]
        seen["items"] = [
            None
            if item is None
            else next(
                (name for name, tensor in given.items() if tensor is item),
                [list(item.shape), dtype_name(item.numpy_dtype)],
            )
            for item in items
        ]
        return returned

    watched.__signature__ = inspect.signature(function)
    refuse(
        emulate(dataclasses.replace(kernel, function=watched), args, kwargs, target, lnc, "compile")
    )
    return Traced(seen["items"], seen["is_tuple"])


def compile_kernel(kernel, args, kwargs, *, target, lnc, artifacts, flags="", options=None):
    standin.borrow_emulator()
    from pytest_nki.core.dtypes import dtype_name
    from pytest_nki.transport.packing import pack_call

    artifacts = Path(artifacts)
    if artifacts.exists() and any(artifacts.iterdir()):
        raise NCCError("[NCC_IDRV077] Compilation artifacts already exist")
    artifacts.mkdir(parents=True, exist_ok=True)
    traced = trace(kernel, args, kwargs, target, lnc)
    tensors = tensors_of(kernel.function, args, kwargs)
    inputs = {name: [list(array.shape), dtype_name(array.dtype)] for name, array in tensors.items()}
    outputs, positions = {}, {}
    for position, item in enumerate(traced.returned):
        if isinstance(item, str):
            outputs[item] = inputs[f"{item}.must_alias_input"] = inputs.pop(item)
        elif item is not None:
            positions[f"output_{len(outputs)}"] = position
            outputs[f"output_{len(outputs)}"] = item
    if kernel.legacy:
        # A legacy kernel's output may be a parameter; the stand-in knows those by their name.
        outputs |= {name: inputs.pop(name) for name in list(inputs) if name.startswith("out")}
    if not outputs:
        raise NCCError("[INTERNAL_ERROR] [NCC_INKI003] the kernel returns no tensor")
    packed = pack_call(kernel, args, kwargs)
    name_of = {id(array): name for name, array in tensors.items()}
    program = {
        "name": kernel.name,
        "options": options or {},
        "inputs": inputs,
        "outputs": outputs,
        "positions": positions,
        "manifest": packed.manifest,
        "arrays": {
            key: [
                list(array.shape),
                dtype_name(array.dtype),
                name_of.get(id(array)),
                None if id(array) in name_of else base64.b64encode(array.tobytes()).decode(),
            ]
            for key, array in packed.arrays.items()
        },
    }
    source = artifacts / f"{kernel.name}.json"
    source.write_text(json.dumps(program))
    run_compiler(source, target, lnc, flags)
    return SimpleNamespace(
        neff_path=str(artifacts / "kernel.neff"),
        input_specs=specs(inputs),
        output_specs=specs(outputs),
        input_output_aliases={n: name for n, name in enumerate(outputs) if name in tensors},
        is_tuple_return=traced.is_tuple,
        none_positions=[n for n, item in enumerate(traced.returned) if item is None],
    )


def specs(tensors):
    return [
        SimpleNamespace(name=name, shape=tuple(shape), dtype=dtype)
        for name, (shape, dtype) in tensors.items()
    ]


def run_compiler(source, target, lnc, flags):
    compiler = shutil.which("neuronx-cc")
    if compiler is None:
        os.write(2, f"python: can't open file '{source.parent}/None'\n".encode())
        raise NCCError("neuronx-cc compilation failed with exit code 2")
    command = [compiler, "compile", source, "--target", target, "--lnc", str(lnc)]
    # As in the SDK, the NEFF's path goes unquoted into a string of flags.
    flags += f" --output {source.parent}/kernel.neff"
    status = subprocess.run([*command, *shlex.split(flags)], cwd=source.parent).returncode
    if status:
        raise NCCError(f"neuronx-cc compilation failed with exit code {status}")


def run_on_device(runtime, compiled, tensors):
    """What a direct call does after compiling: it takes every visible core, and keeps them."""
    model = runtime.NrtpyModel.load_from_neff(compiled.neff_path)
    inputs = {
        name: runtime.NrtpyTensor.from_numpy(tensors[name.removesuffix(".must_alias_input")])
        for name in model.input_tensors_info
    }
    outputs = model(inputs=inputs)
    values = [
        outputs[spec.name].numpy().view(np.dtype(spec.dtype)) for spec in compiled.output_specs
    ]
    return tuple(values) if compiled.is_tuple_return else values[0]
