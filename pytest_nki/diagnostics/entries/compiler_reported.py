"""The compiler's codes that have no page of their own: users' reports explain them."""

from pytest_nki.diagnostics.entries.compiler import TOO_MANY_INSTRUCTIONS
from pytest_nki.diagnostics.entries.own import OWN_ENTRIES
from pytest_nki.diagnostics.entry import Entry, Fault

FIX = {entry.code: entry.advice for entry in OWN_ENTRIES}

ISOLATE = (
    "run the kernel on the emulator (--nki-backend=emulator), which names the line of a broken "
    "rule; if it is clean, cut the kernel down to the instruction that log-neuron-cc.txt names, "
    "and write that one another way"
)


def _kernel(meaning: str, advice: str, rule: str | None = None) -> Entry:
    return Entry("", "kernel", meaning, advice, "compile", rule=rule)


def _other(fault: Fault, meaning: str, advice: str = ISOLATE) -> Entry:
    return Entry("", fault, meaning, advice, "compile")


_OUT_OF_BOUNDS = Entry(
    "",
    "kernel or compiler",
    "an access pattern reaches outside its tensor",
    "check the offset, steps and counts of the slice or `.ap()`, above all in the last tile; on "
    "chip, the first step must be the number of elements in a partition",
    "compile",
    rule="static-oob",
)
_TOO_BIG_FOR_SBUF = _kernel(
    "a tile, or one instruction's operands together, do not fit in an SBUF partition",
    FIX["sbuf-overflow"],
    "sbuf-overflow",
)
_TOO_MUCH_LIVE = _kernel(
    "the tiles that must be in SBUF together do not fit",
    "use smaller tiles, or keep fewer of them live at a time",
    "sbuf-pressure",
)
_ILLEGAL_INSTRUCTION = _kernel(
    "an instruction has an operator, dtype, start partition or size that its engine does not take",
    "check the operator and dtypes of the instruction that the message names; no engine can "
    "divide, so multiply by a `nisa.reciprocal`",
    "unsupported-on-device",
)
_NOT_ON_GPSIMD = _kernel(
    "the GpSimd engine does not have this operator for this dtype",
    "leave out `engine=`, or pass `nisa.engine.vector`; on Trn1 and Inf2, `tensor_tensor` on "
    "GpSimd has only `power` and 32-bit integer `add`, `subtract` and `multiply`",
    "unsupported-on-device",
)
_INTEGER_REDUCE = _kernel(
    "`tensor_scalar_reduce` was given integer data or an integer `reduce_res`",
    "cast to a float dtype first, or use `nisa.tensor_scalar` and then `nisa.tensor_reduce`",
    "wrong-dtype",
)
_TOO_MANY = _other(*TOO_MANY_INSTRUCTIONS)
_SHARED_ACCUMULATOR = _kernel(
    "two groups of accumulating matmuls share a PSUM tile or bank, and their turns interleave",
    "give each group a PSUM tile of its own, allocated where the group starts",
)
_SAME_LNC = "launch it as `kernel[2]` if the program is compiled for LNC 2"

_REPORTED: dict[str, Entry] = {
    "NCC_ESMP002": _kernel("a constant index lies outside its tensor", "correct the index"),
    "NCC_EVRF029": _kernel(
        "the graph sorts, as `torch.sort` and `torch.topk` do, and the compiler has no sort",
        "use the compiler's TopK, repeated argmax or an NKI kernel, or sort on the CPU",
    ),
    "NCC_EVRF066": _other(
        "set-up",
        "the kernel was traced for another LNC than the graph is compiled for",
        "make `kernel[...]`, NEURON_LOGICAL_NC_CONFIG and the compiler's --lnc agree",
    ),
    "NCC_EXTP003": _TOO_MANY,
    "NCC_IBIR030": _kernel(
        "the compiler cannot tell how far a run-time `scalar_offset` may reach",
        "pass a register or a one-element int32 tile as the offset, and name its `indirect_dim`",
    ),
    "NCC_IBIR039": _kernel(
        "a matmul's moving tile is larger than 128 by 512",
        "split its free dimension into pieces of at most 512",
        "tile-shape",
    ),
    "NCC_IBIR040": _kernel(
        "a matmul's stationary tile is larger than 128 by 128, or sits at a run-time offset, "
        "which makes the compiler count the whole dimension",
        "tile it; if it is at a run-time offset, copy it to a fixed tile first",
        "unsupported-on-device",
    ),
    "NCC_IBIR092": _kernel(
        "a PSUM tile is live across the edge of a run-time loop",
        "allocate the PSUM tile inside the loop's body, and add each pass's result to a tile in "
        "SBUF",
        "wrong-buffer",
    ),
    "NCC_IBIR098": _kernel(
        "hardware descriptor generation (`hwdge`) cannot make this DMA: it converts dtypes, or "
        "its pattern is too strided",
        "leave out `dge_mode=`, or give both sides the same dtype",
        "wrong-dtype",
    ),
    "NCC_IBIR110": _SHARED_ACCUMULATOR,
    "NCC_IBIR155": _kernel(
        "the destination of a DMA transpose has a step that is not a multiple of 32 bytes",
        "pad its last dimension to a multiple of 32 bytes, or use `nisa.nc_transpose`",
        "tile-shape",
    ),
    "NCC_IBIR158": _OUT_OF_BOUNDS,
    "NCC_IBIR164": _kernel(
        "the source of `quantize_mx` is strided",
        "copy it first, so that each group of four values is contiguous",
    ),
    "NCC_IBIR182": _other(
        "kernel or compiler",
        "an instruction reads memory that nothing has written",
        "write the tile before reading it; in a graph with collectives, upgrade the compiler, "
        "which once made such reads itself",
    ),
    "NCC_IBIR228": _TOO_MUCH_LIVE,
    "NCC_IBIR229": _TOO_MUCH_LIVE,
    "NCC_IBIR243": _OUT_OF_BOUNDS,
    "NCC_IBIR322": _kernel(
        "a `double_row` matmul has operands that are not FP8",
        "cast them to FP8, or leave out `perf_mode=`",
        "wrong-dtype",
    ),
    "NCC_IBIR440": _kernel(
        "a tensor could not be allocated in HBM",
        "give the source and destination of a collective a `name=`",
    ),
    "NCC_IBIR441": _kernel(
        "a write to PSUM is misaligned, as a `memset` of a 16-bit tile may be",
        "make the PSUM tile float32, or leave out the `memset` if the tile is overwritten anyway",
    ),
    "NCC_IBIR530": _kernel(
        "the target has no MX instructions",
        "target Trn3, or use `nisa.nc_matmul`",
        "unsupported-on-device",
    ),
    "NCC_IBIR605": _kernel(
        "on Trn1 and Inf2, an activation other than `copy` has a constant as its bias",
        "pass the bias as a tile with one value for each partition",
        "unsupported-on-device",
    ),
    "NCC_IBIR735": _other(
        "kernel or compiler",
        "a register is used before anything defines it",
        "load the register before the loop that uses it; if two kernels with run-time loops share "
        "a graph, upgrade to neuronx-cc 2.28",
    ),
    "NCC_IBIR766": _NOT_ON_GPSIMD,
    "NCC_IBIR829": _kernel(
        "a compute instruction has an operand at a run-time offset",
        "copy that part to a fixed tile first, with `nisa.tensor_copy` or a DMA from HBM",
        "unsupported-on-device",
    ),
    "NCC_IBVF012": _INTEGER_REDUCE,
    "NCC_IBVF013": _INTEGER_REDUCE,
    "NCC_IBVF027": _kernel(
        "an instruction reads two of its inputs from PSUM",
        "copy one of them to SBUF with `nisa.tensor_copy`",
        "wrong-buffer",
    ),
    "NCC_IBVF029": _kernel(
        "two operands of one instruction overlap in memory",
        "give the tiles separate addresses, and check that they all fit in SBUF",
    ),
    "NCC_IBVF043": _kernel(
        "on Trn1 and Inf2, the `copy` activation has a tile as its bias",
        "pass a constant bias, or use `nisa.tensor_scalar`, which takes a tile",
        "unsupported-on-device",
    ),
    "NCC_IDRV077": _other(
        "set-up",
        "NKI_ARTIFACTS_DIR already holds the files of another compile",
        "give each compile an empty folder",
    ),
    "NCC_IGCA024": _other(
        "kernel or compiler",
        "an instruction uses a tile that nothing has defined",
        "write each tile before reading it, and keep tiles to 128 partitions",
    ),
    "NCC_IGCA035": _TOO_BIG_FOR_SBUF,
    "NCC_IGCA037": _TOO_BIG_FOR_SBUF,
    "NCC_IGCA044": _TOO_MUCH_LIVE,
    "NCC_IGCA090": _kernel(
        "a tensor that is declared as mutable or as an output is never written",
        "store to it, or neither declare nor return it",
        "unwritten-output",
    ),
    "NCC_IGCA108": _kernel(
        "a tile that is allocated in a dynamic loop is read where that pass has not written it, "
        "so it seems to carry data from one pass to the next",
        "clear the whole tile with `nisa.memset` in the loop's body, or allocate it outside the "
        "loop",
        "uninitialized-read",
    ),
    "NCC_IINAR001": _ILLEGAL_INSTRUCTION,
    "NCC_ILLC051": _other(
        "kernel or compiler",
        "the two cores do not have the same barriers",
        FIX["deadlock"],
    ),
    "NCC_ILLC059": _kernel(
        "a collective's tensor exists on only one of the two cores",
        f"{_SAME_LNC}, and allocate the tensor on both cores",
    ),
    "NCC_INKI003": _kernel(
        "the kernel returns no tensor",
        "return its outputs; if it wraps another kernel, return that call's result",
        "unwritten-output",
    ),
    "NCC_INKI016": _kernel(
        "the kernel's own check refused its arguments",
        "change the arguments as the message says",
        "kernel-exception",
    ),
    "NCC_INLA001": _other(
        "kernel or compiler",
        "the compiler's back end failed; although it is called internal, a broken hardware rule "
        "is a common reason",
    ),
    "NCC_ISCH714": _SHARED_ACCUMULATOR,
    "NCC_ISCH715": _SHARED_ACCUMULATOR,
    "NCC_ISCH719": _other(
        "kernel or compiler",
        "the scheduler found no order for the instructions, often around a collective",
        "move the collective, or compile at another optimisation level",
    ),
    "NCC_ISMP902": _other(
        "kernel or set-up",
        "the compiler's simplifier failed; neuronx-cc 2.27 does so with an islpy newer than 2026.1",
        f"install islpy==2026.1; otherwise {ISOLATE}",
    ),
    "NCC_ITEN404": _other(
        "kernel or compiler", "a pass of the compiler's tensorizer failed on this program"
    ),
    "NCC_ITEN406": _kernel(
        "an access pattern spreads over too many partition dimensions",
        "replace strided slices with contiguous ones, or reshape first",
    ),
    "NCC_IXCG164": _kernel(
        "the source of `topk` has an odd number of elements in each partition",
        "pad it to an even number",
        "tile-shape",
    ),
    "NCC_IXCG863": _ILLEGAL_INSTRUCTION,
    "NCC_IXCG864": _ILLEGAL_INSTRUCTION,
    "NCC_IXCG965": _NOT_ON_GPSIMD,
    "NCC_IXGM002": _kernel(
        "the two cores do not have the same run-time loops",
        f"{_SAME_LNC}, and make both cores enter every dynamic loop",
        "deadlock",
    ),
    "NCC_IXTP002": _TOO_MANY,
    "F134": _other("kernel or compiler", "the compiler crashed without giving a reason"),
    "F137": _other(
        "set-up",
        "the compiler was killed, usually because the host ran out of memory",
        "compile fewer kernels at once, use smaller shapes, or add memory or swap",
    ),
    "F139": _other("kernel or compiler", "the compiler crashed with a segmentation fault"),
}

REPORTED_ENTRIES = [entry.for_code(code) for code, entry in _REPORTED.items()]

# The letters of a code name the pass that raised it, which says something of an unlisted code.
_VERIFIER = "the compiler's verifier refused an instruction"
PASSES = {
    "BIR": _VERIFIER,
    "BVF": _VERIFIER,
    "GCA": "the compiler could not place the tiles in SBUF or PSUM",
    "INAR": "an instruction is not valid for its engine",
    "SCH": "the compiler could not order the instructions",
    "VRF": "the compiler's verifier refused an operation of the graph",
    "XCG": "an instruction is not valid for its engine",
}
