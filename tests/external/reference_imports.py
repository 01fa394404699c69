"""Stand-ins for what the library's references import from the SDK and from its test harness."""

import enum
from types import ModuleType

import numpy as np

from pytest_nki.core.dtypes import dtype_name, is_packed
from tests.external.checkouts import from_library
from tests.mx_values import pack

_HARNESS = "test.integration.nkilib"

# The reference of moe_cte only asks which of these it was given.
Sharding = enum.Enum(
    "Sharding", "SHARD_ON_BLOCK SHARD_ON_INTERMEDIATE SHARD_ON_INTERMEDIATE_DROPPING"
)


def _static_cast(values, dtype):
    dtype = np.dtype(dtype)
    if is_packed(dtype):
        return pack(values.reshape(*values.shape[:-1], -1, 4), dtype_name(dtype))
    return values.astype(dtype)


def _norm_references():
    kinds = from_library("core.utils.common_types.NormType")
    return {
        kinds.NO_NORM: lambda hidden, *_, **__: hidden,
        kinds.RMS_NORM: from_library("core.subkernels.rmsnorm_torch.rms_norm_torch_ref"),
        kinds.LAYER_NORM: from_library("core.subkernels.layernorm_torch.layer_norm_torch_ref"),
    }


def stand_in_modules():
    contents = {
        "neuron_dtypes": {"static_cast": _static_cast},
        f"{_HARNESS}.utils.test_kernel_common": {"norm_name2func_torch": _norm_references()},
        f"{_HARNESS}.core.moe.moe_cte.test_moe_cte_common": {"BWMMFunc": Sharding},
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, members in contents.items():
        vars(modules[name]).update(members)
    return modules
