"""What the messages of neuronx-cc mean, and those that show that it could not start."""

from pytest_nki.diagnostics.cause import ANY_COMPILER_CODE, Cause, Rank
from pytest_nki.diagnostics.entries.compiler_reported import FIX, ISOLATE, REPORTED_ENTRIES
from pytest_nki.diagnostics.entries.front_end_causes import FRONT_END_CAUSES

_ENTRY = {entry.code: entry for entry in REPORTED_ENTRIES}
_RECOMPILE_CACHED = "delete that cache entry, or add --retry_failed_compilation to NEURON_CC_FLAGS"


def _refusal(meaning: str, advice: str, *phrases: str, rule: str | None = None) -> Cause:
    return Cause(phrases, "compile", "kernel", meaning, advice, ANY_COMPILER_CODE, rule=rule)


def _same_as(code: str, *phrases: str) -> Cause:
    """Wording that means what the code does, under whichever code a release reports it."""
    entry = _ENTRY[code]
    return _refusal(entry.meaning, entry.advice, *phrases, rule=entry.rule)


CACHED_FAILURE = Cause(
    ("Got a cached failed neff",),
    "compile",
    "set-up",
    "nothing was compiled: the cache replayed an earlier failure",
    _RECOMPILE_CACHED,
    rank=Rank.WRAPPER,
)

COMPILER_CAUSES = [
    Cause(
        (
            r"can't open file…\s{1,9}'(?:[^'\n]{0,600}/)?none'",
            "neuronx-cc: command not found",
            "neuronx-cc: not found",
            "No such file or directory: 'neuronx-cc'",
            "neuronx-cc is not installed",
        ),
        "setup",
        "set-up",
        "neuronx-cc is not on PATH, so nothing was compiled",
        "activate the environment that has neuronx-cc, or put its bin folder on PATH; running "
        "its python by full path is not enough",
    ),
    Cause(
        ("No module named 'torch_neuronx…['.]",),
        "setup",
        "set-up",
        "this interpreter lacks torch-neuronx",
        "activate the environment that has it, or install it from AWS's pip index",
    ),
    Cause(
        ("No such file or directory: 'libneuronpjrt-path'",),
        "setup",
        "set-up",
        "torch-neuronx cannot find the program that libneuronxla installs",
        "activate the environment, since running its python by full path leaves its bin folder "
        "off PATH; if it is active, install matching releases of libneuronxla and torch-neuronx",
    ),
    Cause(
        ("RuntimeError: Unsupported Platform - ", "please supply a compiler target argument"),
        "setup",
        "set-up",
        "the SDK cannot tell what to compile for, since this host is no Neuron instance",
        "set NEURON_PLATFORM_TARGET_OVERRIDE (to trn2, say) before the SDK is imported",
    ),
    Cause(
        ("No backend set. Call _activate_backend",),
        "compile",
        "kernel",
        "an NKI operation, or a size that depends on the device, was used outside a kernel",
        "move it into the kernel, and check that the kernel has @nki.jit",
    ),
    Cause(
        ("No module named 'nki…['.]", "No module named 'neuronxcc…['.]"),
        "setup",
        "set-up",
        "this interpreter lacks the Neuron SDK, or has a release without that module",
        "install nki and neuronx-cc from AWS's pip index (PyPI's are empty placeholders), or pass "
        "--nki-device to use the emulator",
    ),
    Cause(
        ("Compilation artifacts already exist",),
        "compile",
        "set-up",
        "NKI_ARTIFACTS_DIR already holds the files of another compile",
        "give each compile an empty folder",
        ANY_COMPILER_CODE,
    ),
    Cause(
        ("No space left on device",),
        "compile",
        "set-up",
        "the disk filled up during the compile",
        "free space in the temporary and artifacts folders, or point TMPDIR at a larger disk",
        ANY_COMPILER_CODE,
        needs_code=True,
    ),
    Cause(
        (r"Allocated memory out of bound…(?=[^\n]{0,200}psum)",),
        "compile",
        "kernel",
        "a tile does not fit in PSUM",
        FIX["psum-overflow"],
        ANY_COMPILER_CODE,
        details=((r"\((\d+)x(\d+)\)", "it takes {1} bytes in each of {0} partitions"),),
        rule="psum-overflow",
    ),
    Cause(
        (r"Allocated memory out of bound…(?![^\n]{0,200}psum)", "State buffer allocation failed"),
        "compile",
        "kernel",
        "a tile does not fit in SBUF",
        FIX["sbuf-overflow"],
        ANY_COMPILER_CODE,
        details=(
            (
                r"@SB<[\d,]+>\((\d+)x(\d+)\)",
                "it takes {1} bytes in each of {0} partitions; SBUF has 128 partitions of "
                "196608 bytes on Trn1 and Inf2, 229376 on Trn2 and 262144 on Trn3, "
                "of which the compiler keeps 16384",
            ),
        ),
        rule="sbuf-overflow",
    ),
    _refusal(
        "a compute instruction starts on a partition that the engines cannot start on",
        FIX["start-partition"],
        "partitions starting at partition",
        rule="start-partition",
    ),
    _refusal(
        "the kernel needs more activation function tables than the Scalar engine holds",
        "use fewer kinds of activation function, or split the kernel",
        "number of activation tables must be",
    ),
    _refusal(
        "scratch memory is in shared HBM, which Trn1 and Inf2 have only for inputs and outputs",
        "allocate what the kernel does not return in `nl.private_hbm`; in a framework's graph, "
        "an output that only feeds another kernel counts as scratch too",
        "Shared memory is only supported on",
        rule="unsupported-on-device",
    ),
    _refusal(
        "`tensor_tensor` was given an operator that its engine does not have, usually `divide`",
        "multiply by the result of `nisa.reciprocal`, or choose another operator or engine",
        "s3s3d3_tt_valid_op",
        rule="unsupported-on-device",
    ),
    _refusal(
        "a collective reads an input of the kernel or writes an output",
        "copy through scratch tensors in HBM with `nisa.dma_copy`",
        "Collective instruction cannot",
    ),
    _refusal(
        "a collective has operands in SBUF, which needs Trn2 or later",
        "copy them to HBM first",
        "SB CC is only supported on",
    ),
    _refusal(
        "a DMA transpose has a layout that the hardware cannot transpose",
        "make the transposed dimensions contiguous and align the destination to 32 bytes, or use "
        "`nisa.nc_transpose`",
        "checkDMATranspose",
    ),
    _same_as("NCC_IBIR092", "Live-in/Live-out MemoryLocation"),
    _same_as("NCC_IBIR829", "Dynamic Access is not allowed in the instruction"),
    _same_as("NCC_IBVF027", "only read one of its non-scalar inputs"),
    _same_as("NCC_IBVF043", "Copy only supports immediate bias"),
    _same_as("NCC_IGCA035", "couldn't be allocated in SB", "too big for SB, requires"),
    _same_as("NCC_INKI003", "Insufficient number of outputs"),
    _same_as("NCC_IXCG965", "Pool engine only supports"),
    _same_as("NCC_IXGM002", "basic blocks, but on core"),
    _refusal(
        "a tile does not fit in PSUM",
        FIX["psum-overflow"],
        "couldn't be allocated in PSUM",
        rule="psum-overflow",
    ),
    Cause(
        ("Access pattern out of bound",),
        "compile",
        "kernel or compiler",
        _ENTRY["NCC_IBIR158"].meaning,
        _ENTRY["NCC_IBIR158"].advice,
        ANY_COMPILER_CODE,
        rule="static-oob",
    ),
    *FRONT_END_CAUSES,
    Cause(
        (
            "neuronx-cc was forcibly killed",
            r"neuronx-cc failed with -9…\b",
            r"neuronx-cc compilation failed with…\s{1,9}(?:exit\s{1,9}code\s{1,9})?(?:137|-9)\b",
        ),
        "compile",
        "set-up",
        "the compiler was killed, usually because the host ran out of memory",
        "compile fewer kernels at once, use smaller shapes, or add memory or swap",
        ("F137",),
    ),
    Cause(
        ("Assertion failure:",),
        "compile",
        "kernel or compiler",
        "a check inside the compiler failed",
        ISOLATE,
        ANY_COMPILER_CODE,
        rank=Rank.SYMPTOM,
        needs_code=True,
    ),
    CACHED_FAILURE,
    Cause(
        (
            "neuronx-cc compilation failed",
            "neuronx-cc failed with",
            "neuronx-cc terminated abnormally",
            "Failed compilation with ['neuronx-cc'",
            "Command '['neuronx-cc'",
            r"Compilation failed for…\s{1,9}\w{1,200}\s{1,9}with\s{1,9}error\s{1,9}command",
            "RunNeuronCCImpl: error",
            "An Internal Compiler Error has occurred",
            "NCCError:",
        ),
        "compile",
        "unknown",
        "the compiler failed, and this text does not say why",
        "explain log-neuron-cc.txt, which the compiler writes to its working or artifacts folder",
        rank=Rank.WRAPPER,
    ),
]
