"""NKI's releases, and the one table of what differs between them.

A release is a string such as "0.6". Where a function takes ``None``, no release was chosen: the
emulator then declares 0.6, and runs the older and newer forms too.

Sources: AWS's release notes and migration guide for NKI, and its API reference at each release.
"""

import re
from dataclasses import dataclass

from pytest_nki.core.errors import setup_error

RELEASES = ("0.2", "0.3", "0.4", "0.5", "0.6", "0.7", "0.8")
OLDEST, DECLARED, NEWEST = RELEASES[0], "0.6", RELEASES[-1]
SDK_OF = {release: f"2.{28 + position}" for position, release in enumerate(RELEASES)}

_NUMBERS = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:[.+a-z][\w.+]*)?")


@dataclass(frozen=True)
class Span:
    """The releases in which a name exists or a rule holds. Both ends are included."""

    since: str = OLDEST
    until: str = NEWEST

    def covers(self, release: str | None) -> bool:
        """With no release chosen: whether it covers both the declared one and the newest."""
        if release is None:
            return self.covers(DECLARED) and self.covers(NEWEST)
        return RELEASES.index(self.since) <= RELEASES.index(release) <= RELEASES.index(self.until)

    def __str__(self) -> str:
        if self.since == self.until:
            return f"since NKI {self.since}" if self.since == NEWEST else f"in NKI {self.since}"
        if self.until == NEWEST:
            return f"since NKI {self.since}"
        if self.since == OLDEST:
            return f"until NKI {self.until}"
        return f"from NKI {self.since} until NKI {self.until}"


# Rules: the releases that refuse a form.
OUTPUT_NEEDS_SHARED_HBM = Span(since="0.3")
DMA_CANNOT_READ_PSUM = Span(since="0.3")
HWDGE_NEEDS_EQUAL_DTYPES = Span(since="0.3")
NO_STRING_FOR_BUFFER = Span(since="0.3")
NO_INTEGER_FOR_ENUM = Span(since="0.3")
MEMSET_NEEDS_MATCHING_TYPE = Span(since="0.3")
AXIS_1_IS_NOT_THE_LAST_AXIS = Span(since="0.3")
NO_LIST_ARGUMENTS = Span(since="0.3", until="0.7")
NO_PLATFORM_TARGET = Span(since="0.3")
NO_FORMS_OF_0_2 = Span(since="0.3")  # its keywords, and its orders of arguments
NO_ORDERS_OF_0_3 = Span(since="0.4")
SENDRECV_NEEDS_16_PARTITIONS = Span(until="0.3")
DMA_TRANSPOSE_NEEDS_EQUAL_RANKS = Span(since="0.4")
LOOP_INDEX_IS_READ_ONLY = Span(since="0.4")
RSQRT_CANNOT_READ_PSUM = Span(since="0.5")
HWDGE_TRANSPOSE_NEEDS_16_ROWS = Span(until="0.5")
BARRIER_NEEDS_TWO_CORES = Span(until="0.6")
PYTHON_SUBSET = Span(until="0.6")
NO_KEYWORD_ONLY_PARAMETERS = Span(since="0.3", until="0.6")
COLLECTIVE_CANNOT_TOUCH_OUTPUTS = Span(until="0.6")
ALL_GATHER_V_NEEDS_LNC_2 = ALL_TO_ALL_V_NEEDS_INSTANCES = Span(until="0.6")
NO_LOOP_BODIES = Span(until="0.5")  # from 0.6 an inner function may be the body of a loop
NO_IS_OPERATOR = Span(since="0.3", until="0.6")
NO_BATCHED_GATHER = NO_RUN_TIME_SUBSCRIPT = Span(until="0.6")
ACTIVATION_ON_GPSIMD_NEEDS_TRN3 = Span(until="0.7")
NO_PYTHON_LOOP_ON_REGISTER = Span(since="0.7")
NO_SCALAR_COMPARISON = NO_UNSIGNED_SCALAR = Span(until="0.7")
SCALAR_LOAD_NEEDS_SCRATCH = SCALAR_STORE_NEEDS_A_SCALAR = Span(since="0.8")
NO_BOOL_AS_CONDITION = Span(since="0.8")
NO_LEGACY_API = Span(since="0.8")

# AWS's known issues: the releases whose notes list them.
KNOWN_ISSUES_OF_NL = Span(since="0.3")
MATMUL_NEEDS_TRANSPOSE_X = Span(since="0.3", until="0.7")  # an example of 0.8 omits it
NO_BROADCASTING = Span(since="0.3", until="0.7")
NO_BROADCASTING_OF_A_COLUMN = Span(since="0.3", until="0.6")  # it ran on a device with 0.7
COPY_CANNOT_READ_PSUM = Span(since="0.3", until="0.5")
LOOP_INDEX_IS_NO_OFFSET = Span(since="0.3", until="0.3")
STORE_CANNOT_READ_PSUM = Span(since="0.3", until="0.3")

# Behaviour: the releases that compute or decide this way.
RANGE_SELECT_IGNORES_OPTIONS = Span(until="0.2")  # `reduce_cmd` and `on_false_value`
COPY_ROUNDS_THROUGH_FLOAT32 = Span(since="0.3", until="0.5")
MX_SCALE_IS_DOUBLED = Span(since="0.5")
OBJECTS_COMPARE_BY_FIELDS = Span(until="0.6")
LOOP_INDEX_IS_A_SCALAR = Span(since="0.7")
PIPE_ID_IS_IGNORED = Span(since="0.8")
WHILE_CONDITION_IS_A_SCALAR = RUN_TIME_PATTERNS = Span(since="0.8")


def _each(span: Span, owner: str, names: str) -> dict[str, Span]:
    return {f"{owner}.{name}": span for name in names.split()}


# Names that only some releases have. Any other name of the emulator's is in all of them.
NAMES: dict[str, Span] = {
    **_each(Span(until="0.2"), "nki.language", "par_dim"),
    **_each(Span(since="0.3"), "nki", "simulate typing"),
    **_each(Span(since="0.3"), "nki.collectives", "all_to_all_v"),
    **_each(
        Span(since="0.3"),
        "nki.language",
        """all broadcast_to dropout empty_like expand_dims full gather_flattened load
        load_transpose2d matmul mean ones prod rand random_seed rms_norm softmax store sum
        transpose var where zeros_like""",
    ),
    **_each(Span(until="0.3"), "nki.isa", "tensor_copy_dynamic_dst tensor_copy_dynamic_src"),
    **_each(Span(since="0.4"), "nki.isa", "activate2"),
    **_each(Span(since="0.4"), "nki.language", "abs_max abs_min bypass prelu"),
    **_each(
        Span(since="0.4"),
        "nki.language.tile_size",
        "psum_bank_fmax psum_bank_fmax_bytes sbuf_fmax sbuf_fmax_bytes sbuf_size_bytes",
    ),
    **_each(Span(since="0.5"), "nki.isa", "get_nc_sub_version"),
    **_each(Span(since="0.5"), "nki.language", "float8_e8m0fnu"),
    **_each(Span(since="0.5"), "nki.language.tile_size", "psum_num_banks"),
    **_each(
        Span(since="0.5"),
        "nki.language.NkiTensor",
        """broadcast expand_dim flatten_dims indirect is_contiguous is_indirect permute rearrange
        reshape_dim select slice squeeze_dim vector_select""",
    ),
    **_each(Span(since="0.6"), "nki.collectives", "all_gather_v"),
    **_each(Span(since="0.6"), "nki.isa", "topk"),
    **_each(Span(since="0.6"), "nki.language", "fori_loop while_loop"),
    **_each(
        Span(since="0.7"),
        "nki.collectives",
        """all_gather_v_prepare all_gather_v_trigger all_to_all_v_prepare all_to_all_v_trigger
        rg_partition_op""",
    ),
    **_each(Span(since="0.7"), "nki.collectives.ReplicaGroup", "from_partition_op"),
    **_each(
        Span(since="0.7"), "nki.compiler", "AddressRotation CompileConfig SpecializationConfig"
    ),
    **_each(Span(since="0.7"), "nki.isa", "NkiScalar scalar_load scalar_store sendrecv_compute"),
    **_each(
        Span(since="0.7"),
        "nki.language",
        """NkiBlockGrid NkiGrid NkiTileGrid alloc_blocks alloc_tiles blocks int64 log1p
        profiler_region_close profiler_region_open tiles""",
    ),
    **_each(Span(since="0.7"), "nki.language.NkiTensor", "data"),
    **_each(
        Span(since="0.8"),
        "nki",
        "MultiRankExecutionError execute lnc multi_rank_execute multi_rank_simulate",
    ),
    **_each(Span(since="0.8"), "nki.collectives", "self_index_in_replica_group"),
    **_each(
        Span(since="0.8"), "nki.compiler", "Allocation AllocationMode OptLevel SchedulingHeuristic"
    ),
    **_each(Span(since="0.8"), "nki.isa", "scalar_alu"),
    **_each(Span(since="0.8"), "nki.language", "if_else"),
    "neuronxcc.nki": Span(until="0.7"),
}

_MOVING_COLLECTIVES = """all_gather all_reduce all_to_all all_to_all_v collective_permute
    collective_permute_implicit collective_permute_implicit_reduce reduce_scatter""".split()  # noqa: SIM905

# Parameters that the older releases lack, as `function.parameter`.
PARAMETERS: dict[str, Span] = {
    **_each(Span(since="0.3"), "nki.isa.dma_compute", "unique_indices"),
    **_each(Span(since="0.3"), "nki.isa.dma_copy", "engine"),
    **_each(Span(since="0.3"), "nki.isa.nc_matmul", "accumulate"),
    **_each(Span(since="0.3"), "nki.isa.nc_matmul_mx", "accumulate"),
    **_each(Span(since="0.3"), "nki.isa.register_move", "src"),
    **_each(Span(since="0.3"), "nki.isa.sendrecv", "dma_engine"),
    **_each(Span(since="0.3"), "nki.language.ndarray", "address"),
    **_each(Span(since="0.4"), "nki.isa.dma_compute", "oob_mode"),
    **_each(Span(since="0.4"), "nki.isa.dma_copy", "priority"),
    **_each(Span(since="0.4"), "nki.isa.dma_transpose", "priority"),
    **_each(Span(since="0.4"), "nki.isa.tensor_scalar_reduce", "reduce_cmd reduce_init"),
    **{f"nki.collectives.{name}.priority": Span(since="0.4") for name in _MOVING_COLLECTIVES},
    **_each(Span(since="0.6"), "nki.isa.tensor_scalar_reduce", "reduce_res_negate"),
    **_each(Span(since="0.7"), "nki.isa.activate2", "engine"),
    **_each(Span(since="0.7"), "nki.isa.activation", "engine"),
    **_each(Span(since="0.7"), "nki.isa.scalar_tensor_tensor", "reduce_cmd reduce_op reduce_res"),
    **_each(Span(since="0.7"), "nki.isa.topk", "sorted"),
    **_each(Span(since="0.7"), "nki.language.empty_like", "address transpose_axes"),
    **_each(Span(since="0.8"), "nki.isa.scalar_load", "engine"),
    **_each(Span(since="0.8"), "nki.isa.scalar_store", "engine"),
    **_each(Span(since="0.8"), "nki.language.fori_loop", "unroll"),
}

# The order of the parameters in NKI 0.2, where leaving out the newer ones does not give it.
OLDEST_ORDERS = {
    "nki.isa.affine_select": "dst pattern offset channel_multiplier on_true_tile on_false_value "
    "cmp_op name",
    "nki.isa.dma_compute": "dst srcs scales reduce_op name",
    "nki.isa.dma_copy": "dst src dst_rmw_op oob_mode dge_mode unique_indices name",
    "nki.isa.register_move": "dst imm",
}


def parse_release(value: object) -> str:
    """The release that a user wrote as 0.7, 0.7.0 or v0.7."""
    found = _NUMBERS.fullmatch(str(value).strip(" \t'\"").lower())
    release = f"{int(found[1])}.{int(found[2])}" if found else ""
    if release in RELEASES:
        return release
    of_sdk = {sdk: each for each, sdk in SDK_OF.items()}.get(release)
    hint = f" (Neuron SDK {release} has NKI {of_sdk})" if of_sdk else ""
    raise setup_error(
        "bad-setting", f"unknown NKI version {value!r}{hint}; choose from {', '.join(RELEASES)}"
    )


def nearest_release(version: str) -> str | None:
    """The release that stands for an SDK's version. None for PyPI's placeholder, which is 0.0."""
    found = _NUMBERS.fullmatch(version.strip().lower())
    if not found or (numbers := (int(found[1]), int(found[2]))) == (0, 0):
        return None
    earlier = [each for each in RELEASES if tuple(map(int, each.split("."))) <= numbers]
    return earlier[-1] if earlier else OLDEST


def declared_version(release: str | None) -> str:
    """What ``nki.__version__`` is on the emulator."""
    return f"{release or DECLARED}.0"
