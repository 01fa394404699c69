"""Stand-ins for what the library's references import from its test harness."""

import enum
from types import ModuleType

from tests.external.checkouts import from_library

_HARNESS = "test.integration.nkilib"

# The reference of moe_cte only asks which of these it was given.
Sharding = enum.Enum(
    "Sharding", "SHARD_ON_BLOCK SHARD_ON_INTERMEDIATE SHARD_ON_INTERMEDIATE_DROPPING"
)


def _norm_references():
    kinds = from_library("core.utils.common_types.NormType")
    return {
        kinds.NO_NORM: lambda hidden, *_, **__: hidden,
        kinds.RMS_NORM: from_library("core.subkernels.rmsnorm_torch.rms_norm_torch_ref"),
        kinds.LAYER_NORM: from_library("core.subkernels.layernorm_torch.layer_norm_torch_ref"),
    }


def stand_in_modules():
    contents = {
        f"{_HARNESS}.utils.test_kernel_common": {"norm_name2func_torch": _norm_references()},
        f"{_HARNESS}.core.moe.moe_cte.test_moe_cte_common": {"BWMMFunc": Sharding},
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, members in contents.items():
        vars(modules[name]).update(members)
    return modules
