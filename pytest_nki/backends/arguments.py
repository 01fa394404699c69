"""Names a launch's tensors, and refuses a call that no back end could run."""

import inspect
from typing import Any

import numpy as np

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.dtypes import DEVICE_DTYPE_NAMES, Array, describe_tensor, dtype_name
from pytest_nki.core.errors import NkiCompileError, NkiError, setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult, TensorSpec
from pytest_nki.core.nesting import named_leaves
from pytest_nki.core.ranks import check_agreement, launch_of_rank, rank_count
from pytest_nki.core.records import TensorRecord
from pytest_nki.source.reach import names_reached

_NEAREST_DEVICE_DTYPE = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def check_launch(launch: Launch) -> None:
    if rank_count(launch):
        check_agreement(launch)
    for parameter, value in _by_parameter(launch_of_rank(launch, 0)).items():
        for name, leaf in named_leaves(value, parameter):
            if isinstance(leaf, np.ndarray) and not _holds_scalars(launch, leaf):
                _check_dtype(name, leaf)
    _check_lnc(launch)


def named_inputs(launch: Launch) -> list[tuple[str, Array]]:
    """The tensors among the arguments, each with the expression that reaches it."""
    try:
        parameters = launch.kwargs if rank_count(launch) else _by_parameter(launch)
        return [each for name, value in parameters.items() for each in _arrays_in(value, name)]
    except NkiError:  # check_launch reports it
        return []


def input_records(launch: Launch) -> list[TensorRecord]:
    return [_record_of(name, array) for name, array in named_inputs(launch)]


def output_records(result: LaunchResult) -> list[TensorRecord]:
    """What the launch returned or, if it only compiled, what it would return."""
    if result.outputs is not None:
        return [_record_of(name, array) for name, array in _arrays_in(result.outputs, "output")]
    return [_record_of(name, spec) for name, spec in result.output_specs.items()]


def _arrays_in(value: Any, name: str) -> list[tuple[str, Array]]:
    leaves = named_leaves(value, name)
    return [(path, leaf) for path, leaf in leaves if isinstance(leaf, np.ndarray)]


def _record_of(name: str, tensor: "Array | TensorSpec") -> TensorRecord:
    return TensorRecord(name, list(tensor.shape), dtype_name(tensor.dtype))


def _by_parameter(launch: Launch) -> dict[str, Any]:
    if launch.kernel is None:
        return launch.kwargs
    function, args = launch.kernel.function, launch.args
    # Reading a signature is slow, and the usual call gives every parameter by position.
    if inspect.isfunction(function) and not launch.kwargs:
        code = function.__code__
        if code.co_argcount == len(args) and not code.co_kwonlyargcount:
            return dict(zip(code.co_varnames, args, strict=False))
    return bind(launch.kernel, args, launch.kwargs).arguments


def bind(
    kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], *, partial: bool = False
) -> inspect.BoundArguments:
    signature = inspect.signature(kernel.function, follow_wrapped=False)
    try:
        return (signature.bind_partial if partial else signature.bind)(*args, **kwargs)
    except TypeError as error:
        raise setup_error(
            "bad-argument",
            f"the arguments do not fit {kernel.name}({', '.join(signature.parameters)}): {error}",
        ) from None


def _holds_scalars(launch: Launch, array: Array) -> bool:
    """Whether an int64 array is meant for ``scalar_load``, and is not just NumPy's default."""
    if array.dtype != np.int64 or launch.kernel is None:
        return False
    return "scalar_load" in names_reached(launch.kernel.function)


def _check_dtype(name: str, array: Array) -> None:
    dtype = dtype_name(array.dtype)
    if not array.dtype.isnative:
        raise setup_error(
            "bad-argument",
            f"argument `{name}` is big-endian, and a NeuronCore is not",
            f"convert it with .astype(np.{dtype})",
        )
    if dtype not in DEVICE_DTYPE_NAMES:
        nearest = _NEAREST_DEVICE_DTYPE.get(dtype)
        raise setup_error(
            "bad-argument",
            f"argument `{name}` is {describe_tensor(array.shape, array.dtype)}, "
            f"and a NeuronCore has no {dtype}",
            f"convert it with .astype(np.{nearest}), or a torch tensor with .to(torch.{nearest})"
            if nearest
            else f"use one of {', '.join(DEVICE_DTYPE_NAMES)}",
        )


def _check_lnc(launch: Launch) -> None:
    lnc, device = launch.options.lnc, launch.device
    if lnc not in (1, 2):
        raise setup_error("bad-argument", f"the LNC must be 1 or 2, not {lnc!r}")
    if lnc > device.max_lnc:
        raise NkiCompileError(
            Diagnostic.of(
                "unsupported-on-device",
                f"{launch.name} was launched at LNC {lnc}, and {device.name} has only LNC 1",
                help='use nki_device.max_lnc, or mark the test nki_devices("trn2", "trn3")',
            )
        )
