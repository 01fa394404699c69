import json

from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_call


def pack(kernel, *args, **kwargs):
    """The call as the other side gets it: through JSON, with its own arrays."""
    packed = pack_call(resolve_kernel(kernel), args, kwargs)
    manifest = json.loads(json.dumps(packed.manifest, allow_nan=False))
    return PackedCall(manifest, {name: array.copy() for name, array in packed.arrays.items()})


def run(packed):
    with unpack_call(packed) as call:
        return call.kernel.function(*call.args, **call.kwargs)
