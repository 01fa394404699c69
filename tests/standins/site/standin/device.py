"""The stand-in's NeuronCore. As a program, it serves an nrtpy whose Python lacks ml_dtypes."""

import base64
import pickle
import sys

import numpy as np

import standin


def execute(program, inputs, target, lnc, timeout, fail_on_nan):
    """Bytes in, and (status name, bytes) out."""
    standin.borrow_emulator()
    from pytest_nki.backends.import_hook import provided_modules
    from pytest_nki.core.dtypes import dtype_named
    from pytest_nki.transport.packed import PackedCall
    from pytest_nki.transport.unpacking import unpack_call
    from standin.toolchain import emulate

    given = {name.removesuffix(".must_alias_input"): data for name, data in inputs.items()}
    arrays, tensors = {}, {}
    for key, (shape, dtype, name, constant) in program["arrays"].items():
        data = given[name] if name else base64.b64decode(constant)
        arrays[key] = tensors[name] = np.frombuffer(bytearray(data), dtype_named(dtype)).reshape(
            shape
        )
    with provided_modules(), unpack_call(PackedCall(program["manifest"], arrays)) as call:
        options = {"timeout": timeout, "fail_on_nan": fail_on_nan}
        result = emulate(call.kernel, call.args, call.kwargs, target, lnc, **options)
    if result.errors:
        cause = result.errors[0]
        if not cause.code.startswith("NRT_"):
            raise RuntimeError(f"the stand-in's device cannot run this kernel:\n{cause}")
        return cause.code, {}
    returned = result.outputs if isinstance(result.outputs, tuple | list) else [result.outputs]
    tensors |= {name: returned[position] for name, position in program["positions"].items()}
    return "NRT_SUCCESS", {name: array.tobytes() for name, array in tensors.items() if name}


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):
        pickle.dump(execute(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()
