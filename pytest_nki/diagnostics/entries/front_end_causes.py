"""What the messages of NKI's front ends mean: the parser, the tracer and `neuronxcc.nki`."""

from dataclasses import replace

from pytest_nki.diagnostics.cause import Cause, Rank
from pytest_nki.diagnostics.entries.compiler_reported import FIX

_TRY_EMULATOR = "run it with --nki-backend=emulator, which names the line of a broken hardware rule"
_REJECTED = "the NKI front end rejected the kernel"
_WORD = r"\s{1,9}\S{1,200}\s{1,9}"


def _refusal(meaning: str, advice: str, *phrases: str, rule: str | None = None) -> Cause:
    return Cause(phrases, "compile", "kernel", meaning, advice, quotes_log=True, rule=rule)


def _plainly_worded(meaning: str, advice: str, *phrases: str, rule: str | None = None) -> Cause:
    """A refusal in words that other programs use too."""
    return replace(_refusal(meaning, advice, *phrases, rule=rule), needs_nki=True)


TRACING_EXCEPTION = replace(
    _refusal("an exception was raised while NKI traced the kernel", _TRY_EMULATOR),
    rank=Rank.WRAPPER,
)
CARET_MESSAGE = replace(_refusal(_REJECTED, _TRY_EMULATOR), is_generic=True)

_HARDWARE_RULES = [
    _refusal(
        "a tile has more than 128 partitions, or another dimension is over its limit",
        FIX["tile-shape"],
        r"partition dimension…\s{1,9}\d{1,12}\s{1,9}exceeds",
        r"moving free dimension…\s{1,9}\d{1,12}\s{1,9}exceeds",
        r"stationary free dimension…\s{1,9}\d{1,12}\s{1,9}exceeds",
        r"contraction dimension…\s{1,9}\d{1,12}\s{1,9}exceeds",
        "exceed architecture limitation",
        "exceeds architecture limitation",
        rule="tile-shape",
    ),
    _refusal(
        "the Vector engine transposes at most 32 by 32 elements",
        "transpose into PSUM with `engine=nisa.engine.tensor`, which takes 128 by 128",
        "Vector engine transpose requires",
        rule="tile-shape",
    ),
    _refusal(
        "the operands have different numbers of partitions, and no instruction broadcasts across "
        "partitions",
        "give them the same number of partitions: broadcast the smaller one first, with "
        "`nl.broadcast_to` or a DMA whose first step is 0",
        "partition total elements",
        "(dimension 0 size of a tile) mismatch",
        rule="tile-shape",
    ),
    _refusal(
        "the operands have different numbers of elements",
        "slice them to the same shape, above all in the last tile",
        "Expect AP same number of elements",
        "Illegal assignment destination shape",
        rule="tile-shape",
    ),
    _refusal(
        "a slice reaches past the end of its tensor",
        FIX["static-oob"],
        "Out-of-bound access for tensor",
        rule="static-oob",
    ),
    _refusal(
        "a compute instruction starts on a partition that the engines cannot start on",
        FIX["start-partition"],
        "partition start in {0,",
        rule="start-partition",
    ),
    _refusal(
        "no engine can divide or take a remainder, although AWS's simulator accepts it",
        "multiply by the result of `nisa.reciprocal`, or by 1 / x for a constant",
        r"op unsupported op…\d?\s{1,9}'(?:divide|f?mod)'",
        rule="unsupported-on-device",
    ),
    _refusal(
        "a tile that is an operand of arithmetic in `tensor_scalar` must be float32",
        "cast it with `nisa.tensor_copy`, or use `nisa.tensor_tensor` for integers",
        r"must be float32, got…\s{1,9}'(?:b?f|u?i|si)\d",
        "immediate dtype must be fp32",
        rule="wrong-dtype",
    ),
    _refusal(
        "a bitwise operator needs the same integer dtype on both sides",
        "cast the source to the destination's dtype first, with `nisa.tensor_copy`",
        r"nisa.tensor_scalar_bitvec'…\s{1,9}op\s[^\n]{0,120}type",
        rule="wrong-dtype",
    ),
    _refusal(
        "a matmul's result has a dtype that PSUM cannot take on this device",
        "allocate the PSUM tile as float32, or with the input's dtype for a transpose, and cast "
        "when you copy it to SBUF",
        "dst dtype must be float32 on",
        "dst dtype must match input dtype",
        rule="wrong-dtype",
    ),
    _refusal(
        "the Tensor engine does not take this dtype, or this mix of dtypes",
        "cast both inputs to one float dtype; before Trn3, FP8 is `float8_e4m3` or `float8_e5m2`",
        "if one input is tfloat32/float32",
        rf"nc_matmul stationary dtype…{_WORD}not\s",
        rf"nc_matmul moving dtype…{_WORD}not\s",
        "float8_e4m3fn is not supported on this target",
        rule="wrong-dtype",
    ),
    _plainly_worded(
        "NKI has no 64-bit tensors",
        "cast the argument to int32 or float32 before the call",
        r"unsupported dtype '…(?:u?int|float)64",
    ),
    _refusal(
        "an instruction reads two of its inputs from PSUM",
        "copy one of them to SBUF with `nisa.tensor_copy`",
        "cannot be in PSUM simultaneously",
        rule="wrong-buffer",
    ),
    _refusal(
        "an operand is in a memory that the instruction cannot use for it",
        FIX["wrong-buffer"],
        r"must be in […(?:sbuf|psum)",
        "requires HBM or SBUF tensors",
        r"to be in address space…\s{1,9}'(?:hbm|sbuf|psum)",
        rule="wrong-buffer",
    ),
    _refusal(
        "a returned tensor is not in shared HBM",
        "allocate the outputs with `buffer=nl.shared_hbm`, and only scratch in `nl.private_hbm`",
        "IO tensor must be shared_hbm",
        rule="wrong-buffer",
    ),
    _refusal(
        "a tensor in HBM cannot be created with a value",
        "allocate it with `nl.ndarray`, and store a cleared SBUF tile into it",
        "HBM tensor with init value",
        rule="wrong-buffer",
    ),
    _refusal(
        "the target does not have this instruction or option",
        "use what the device has, or compile for a newer one; the default target is Trn3 unless "
        "NEURON_PLATFORM_TARGET_OVERRIDE is set",
        r"requires NeuronCore-v…\d",
        r"only supported for NeuronCore-v…\d",
        rule="unsupported-on-device",
    ),
]

_LANGUAGE_RULES = [
    _plainly_worded(
        "the front end parses only a subset of Python",
        "write a comprehension or a lambda as a loop or a module-level function, unpack tuples "
        "inside the loop's body and spell out arguments; or use NKI 0.7 or later, which traces "
        "real Python",
        "unsupported expression",
        "expecting simple variable",
        "keyword expansion is not supported",
        "tuple expansion is not supported",
        "varargs are not supported in NKI",
        "NKI does not support inner function",
        "NKI does not support '",
        rule="python-subset",
    ),
    _plainly_worded(
        "the kernel uses a name that the front end cannot see",
        "inside a kernel, use only `nl`, `nisa`, plain Python numbers and names from the module's "
        "top level, and nothing from NumPy or torch; `nl.arange`, `nl.mgrid` and `nl.par_dim` "
        "belong to `neuronxcc.nki`, so use slices",
        "failed to resolve name",
        "unbound variable",
        r"^--…\s{1,9}(?:name\s{1,9})?[\w.]{1,200}\s{1,9}not\s{1,9}found",
    ),
    _plainly_worded(
        "the call does not fit this release's signature",
        "compare it with the API reference of the installed NKI: instructions take `dst` first, "
        "and neither `mask=` nor `dtype=`",
        "missing value for required argument",
        r"] error:…\s{1,9}\w{1,60}\(\)\s{1,9}got\s{1,9}an\s{1,9}unexpected\s{1,9}keyword",
    ),
    _plainly_worded(
        "a tile cannot be written by assignment here",
        "write it with an instruction, such as `nisa.tensor_copy(dst=tile[...], src=value)`",
        "Value is not modifiable",
        "mutation not supported",
        "with lvalue assignment is not allowed",
    ),
    _plainly_worded(
        "a value that exists only on the device is used where Python needs a number",
        "pass it as the `scalar_offset` or `vector_offset` of `.ap()`, and choose between values "
        "with a predicated copy instead of `if`",
        "expecting 'integer', got 'access'",
        "cannot negate values of this type",
        r"expected (int, int)…[^\n]{0,120}got\s{1,9}\((?:object|\w{1,20},\s{1,9}object)",
        "dynamic control-flow depending on tensor",
    ),
    _refusal(
        "a slice cannot be reshaped",
        "reshape the whole tensor and then slice it, or describe the view with `.ap()`",
        "cannot reshape a complex access pattern",
    ),
    _refusal(
        "the kernel returns no tensor",
        "allocate the outputs in `nl.shared_hbm`, and return them",
        "Cannot call .result on operation torch.operator",
    ),
    _refusal(
        "a nested dynamic loop carries a value that the compiler loses",
        "make the outer loop a static one, or flatten the two loops",
        r"error: Could not find register",
    ),
]

_LEGACY_RULES = [
    _refusal(
        "the passes of an `affine_range`, or the programs of a grid, write the same place, though "
        "they may run in any order",
        "index the destination with the loop's variable, or use `nl.sequential_range`",
        "Unexpected output dependencies",
        rule="unsupported-on-device",
    ),
    _refusal(
        "a tile is used outside the loop or branch that made it",
        "allocate it before the block, and write into it with `tile[...] = value`",
        "referenced outside of its parent scope",
    ),
    _refusal(
        "the kernel writes to an argument that it has not declared as mutable, or does not "
        "return one that it has",
        "return a new tensor, or annotate the parameter as `nt.mutable_tensor` and return it",
        "Cannot update immutable parameter",
        "Mutable kernel parameter not returned",
    ),
    _refusal(
        "a tile needs a partition dimension first and at least one free dimension",
        "give it two dimensions, such as (n, 1), and index block dimensions before computing",
        "Failed to infer tile from tensor",
        "with 1d arange is not supported",
        "SyntaxError: Insufficient rank",
        rule="tile-shape",
    ),
    _refusal(
        "one subscript mixes slices with `nl.arange` or `nl.mgrid`",
        "use only slices, or only index grids",
        "Mixing basic tensor indexing and advanced",
    ),
    _refusal(
        "an `if` depends on `nl.arange` or `nl.mgrid`",
        "pass the condition to the operation as `mask=`",
        "Control-flow depending on `nl.arange`",
    ),
    _refusal(
        "a tensor in shared HBM is created in a loop, a branch or a helper",
        "create it at the top level of the kernel",
        "shared_hbm buffer can only be created",
    ),
]

# Where several phrases match one message, the first in this list is taken.
FRONT_END_CAUSES = [
    replace(
        _refusal(
            "the kernel's own check refused its arguments",
            "change the arguments as the message says",
            "Kernel validation exception:",
            rule="kernel-exception",
        ),
        codes=("NCC_INKI016",),
    ),
    *_HARDWARE_RULES,
    *_LANGUAGE_RULES,
    *_LEGACY_RULES,
    _refusal(
        "the verifier rejected an instruction",
        "compare the call with the instruction's page in the NKI API reference; " + _TRY_EMULATOR,
        r"'nisa.…\w{1,60}'\s{1,9}op\s",
    ),
    replace(CARET_MESSAGE, phrases=(r"- [x…\d{1,9}\]\s{1,9}error:", "nki.errors.html#err")),
    replace(
        _refusal(
            _REJECTED,
            _TRY_EMULATOR,
            "failed to specialize NKI kernel",
            "failed to compile NKI kernel",
            "Generated MLIR failed verification",
            "Error(s) during tracing",
        ),
        rank=Rank.SYMPTOM,
    ),
]
