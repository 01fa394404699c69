"""The stand-in's NeuronCore. As a program, it serves an nrtpy whose Python lacks ml_dtypes."""

import base64
import contextlib
import pickle
import sys

import numpy as np

import standin


def execute(program, inputs_by_rank, target, lnc, timeout, fail_on_nan):
    """Each rank's bytes in, and each rank's (status name, bytes) out."""
    standin.borrow_emulator()
    from pytest_nki.backends.import_hook import provided_modules
    from pytest_nki.core.ranks import on_ranks
    from pytest_nki.transport.packed import PackedCall
    from pytest_nki.transport.unpacking import unpack_call
    from standin.toolchain import emulate

    loaded = [load(program, inputs) for inputs in inputs_by_rank]
    with provided_modules(), contextlib.ExitStack() as stack:
        first = stack.enter_context(unpack_call(PackedCall(program["manifest"], loaded[0][0])))
        kernel, args, kwargs = first.kernel, first.args, first.kwargs
        if len(loaded) > 1:
            calls = [with_arrays((args, kwargs), loaded[0][0], arrays) for arrays, _ in loaded]
            args, (kernel, kwargs) = (), on_ranks(kernel, calls)
        options = {"timeout": timeout, "fail_on_nan": fail_on_nan}
        result = emulate(kernel, args, kwargs, target, lnc, **options)
    if result.errors:
        cause = result.errors[0]
        hangs = cause.code in ("deadlock", "collective-mismatch")
        if not (hangs or cause.code.startswith("NRT_")):
            raise RuntimeError(f"the stand-in's device cannot run this kernel:\n{cause}")
        failed = () if hangs else cause.ranks or range(len(loaded))
        return [(cause.code if rank in failed else "hang", {}) for rank in range(len(loaded))]
    answers = []
    for (_, tensors), outputs in zip(
        loaded, result.outputs if len(loaded) > 1 else [result.outputs], strict=True
    ):
        returned = outputs if isinstance(outputs, tuple | list) else [outputs]
        tensors |= {name: returned[position] for name, position in program["positions"].items()}
        answers.append(
            ("NRT_SUCCESS", {key: each.tobytes() for key, each in tensors.items() if key})
        )
    return answers


def load(program, inputs):
    """The arrays by their keys in the manifest, and by their names in the NEFF."""
    from pytest_nki.core.dtypes import dtype_named

    given = {name.removesuffix(".must_alias_input"): data for name, data in inputs.items()}
    arrays, tensors = {}, {}
    for key, (shape, dtype, name, constant) in program["arrays"].items():
        data = bytearray(given[name] if name else base64.b64decode(constant))
        arrays[key] = tensors[name] = np.frombuffer(data, dtype_named(dtype)).reshape(shape)
    return arrays, tensors


def with_arrays(call, old, new):
    from pytest_nki.core.nesting import map_leaves

    replacements = {id(array): new[key] for key, array in old.items()}
    return map_leaves(call, lambda leaf: replacements.get(id(leaf), leaf))


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):
        pickle.dump(execute(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()
