"""What the messages of NKI's front end and of neuronx-cc mean."""

from pytest_nki.diagnostics.cause import ANY_COMPILER_CODE, Cause, Rank
from pytest_nki.diagnostics.entries.compiler import REPORT_TO_AWS
from pytest_nki.diagnostics.entries.own import OWN_ENTRIES

_FIX = {entry.code: entry.advice for entry in OWN_ENTRIES}
_TRY_EMULATOR = "run it with --nki-backend=emulator, which names the line of a broken hardware rule"
_RECOMPILE_CACHED = "delete that cache entry, or add --retry_failed_compilation to NEURON_CC_FLAGS"


def _front_end(meaning: str, advice: str, *phrases: str, rank: Rank = Rank.CAUSE) -> Cause:
    return Cause(phrases, "compile", "kernel", meaning, advice, rank=rank, quotes_log=True)


CACHED_FAILURE = Cause(
    ("Got a cached failed neff",),
    "compile",
    "set-up",
    "nothing was compiled: the cache replayed an earlier failure",
    _RECOMPILE_CACHED,
    rank=Rank.WRAPPER,
)

TRACING_EXCEPTION = _front_end(
    "an exception was raised while NKI traced the kernel", _TRY_EMULATOR, rank=Rank.WRAPPER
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
        _FIX["psum-overflow"],
        ANY_COMPILER_CODE,
        details=((r"\((\d+)x(\d+)\)", "it takes {1} bytes in each of {0} partitions"),),
    ),
    Cause(
        (r"Allocated memory out of bound…(?![^\n]{0,200}psum)", "State buffer allocation failed"),
        "compile",
        "kernel",
        "a tile does not fit in SBUF",
        _FIX["sbuf-overflow"],
        ANY_COMPILER_CODE,
        details=(
            (
                r"@SB<[\d,]+>\((\d+)x(\d+)\)",
                "it takes {1} bytes in each of {0} partitions; SBUF has 128 partitions of "
                "196608 bytes on Trn1 and Inf2, 229376 on Trn2 and 262144 on Trn3",
            ),
        ),
    ),
    Cause(
        ("partitions starting at partition",),
        "compile",
        "kernel",
        "a compute instruction starts on a partition that the engines cannot start on",
        _FIX["start-partition"],
        ANY_COMPILER_CODE,
    ),
    Cause(
        ("number of activation tables must be",),
        "compile",
        "kernel",
        "the kernel needs more activation function tables than the Scalar engine holds",
        "use fewer kinds of activation function, or split the kernel",
        ANY_COMPILER_CODE,
    ),
    _front_end(
        "a tile has more than 128 partitions, or another dimension is over its limit",
        _FIX["tile-shape"],
        r"partition dimension…\s{1,9}\d{1,12}\s{1,9}exceeds",
        "exceed architecture limitation",
        "exceeds architecture limitation",
    ),
    _front_end(
        "a slice reaches past the end of its tensor",
        _FIX["static-oob"],
        "Out-of-bound access for tensor",
    ),
    _front_end(
        "no engine can divide in this instruction, although AWS's simulator accepts it",
        "multiply by the result of `nisa.reciprocal`, or by 1 / x for a constant",
        r"op unsupported op…\d?\s{1,9}'divide'",
    ),
    _front_end(
        "the front end parses only a subset of Python",
        "rewrite the expression, for example a comprehension as a loop, or use NKI 0.7 or later, "
        "which traces real Python",
        r"] error: unsupported expression",
    ),
    _front_end(
        "the verifier rejected an instruction",
        "compare the call with the instruction's page in the NKI API reference; " + _TRY_EMULATOR,
        r"'nisa.…\w{1,60}'\s{1,9}op\s",
    ),
    _front_end(
        "the NKI front end rejected the kernel",
        _TRY_EMULATOR,
        r"- [x…\d{1,9}\]\s{1,9}error:",
        "nki.errors.html#err",
    ),
    _front_end(
        "the NKI front end rejected the kernel",
        _TRY_EMULATOR,
        "failed to specialize NKI kernel",
        "failed to compile NKI kernel",
        "Generated MLIR failed verification",
        rank=Rank.SYMPTOM,
    ),
    Cause(
        ("neuronx-cc was forcibly killed", r"neuronx-cc failed with -9…\b"),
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
        REPORT_TO_AWS,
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
