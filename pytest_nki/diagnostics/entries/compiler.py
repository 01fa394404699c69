"""The codes of neuronx-cc that have a page in AWS's documentation."""

from pytest_nki.diagnostics.entry import AWS_DOCS, Entry, Fault

_Facts = tuple[Fault, str, str]

TOO_MANY_INSTRUCTIONS: _Facts = (
    "kernel",
    "the program has more instructions than the compiler allows",
    "loops are unrolled, so use larger tiles, smaller shapes or a dynamic loop, or split the work",
)
_TOO_MUCH_HBM: _Facts = (
    "kernel",
    "the inputs, outputs, scratch tensors and spills do not fit in device memory (HBM)",
    "use smaller tensors or batches, or spread them over more cores",
)
_UNSUPPORTED_OPERATOR: _Facts = (
    "kernel",
    "the graph uses an operator that the compiler lacks",
    "rewrite it with those in `neuronx-cc list-operators --framework XLA`, or run it on the CPU",
)
_UNKNOWN_CUSTOM_CALL: _Facts = (
    "kernel or set-up",
    "the graph has a custom call whose target the compiler does not know",
    "check the target's name, and use a framework and a compiler from the same SDK release",
)


def _graph(meaning: str, advice: str) -> _Facts:
    return "kernel", meaning, advice


def _integer_downcast(operation: str, flag: str) -> _Facts:
    return _graph(
        f"{operation} on wide integers would lose precision",
        f"cast the operands yourself, or accept the loss with --implicit-integer-downcast={flag}",
    )


_DOCUMENTED: dict[str, _Facts] = {
    "EARG001": (
        "set-up",
        "the target does not support this logical NeuronCore (LNC) size",
        "use LNC 1 on Trn1 and Inf2; check `kernel[2]`, NEURON_LOGICAL_NC_CONFIG and "
        "NEURON_CC_FLAGS",
    ),
    "EBIR023": _graph(
        "the MLP kernel's intermediate size is above 4096",
        "tile that dimension, or shard it over more cores",
    ),
    "EBVF030": TOO_MANY_INSTRUCTIONS,
    "EHCA005": _UNKNOWN_CUSTOM_CALL,
    "EMOD025": _graph("a tensor has a dynamic shape", "pad it to a fixed size"),
    "EOOM001": _TOO_MUCH_HBM,
    "EOOM002": _TOO_MUCH_HBM,
    "ESFH002": _graph(
        "an unsigned 64-bit constant does not fit in 32 bits", "keep constants within uint32"
    ),
    "ESPP004": _graph(
        "the compiler cannot generate code for a dtype", "cast to a dtype that the device has"
    ),
    "ESPP047": _graph(
        "an 8-bit float format is not supported", "cast to a supported FP8 format or to 16 bits"
    ),
    "EUOC002": _UNSUPPORTED_OPERATOR,
    "EVRF001": _UNSUPPORTED_OPERATOR,
    "EVRF004": _graph(
        "the graph uses complex numbers", "keep real and imaginary parts in separate tensors"
    ),
    "EVRF005": _graph(
        "the graph uses an FNUZ variant of FP8", "cast to a supported FP8 format or to 16 bits"
    ),
    "EVRF006": _graph(
        "the graph asks for a particular random number algorithm", "use the default generator"
    ),
    "EVRF007": TOO_MANY_INSTRUCTIONS,
    "EVRF009": _TOO_MUCH_HBM,
    "EVRF010": _graph(
        "a convolution dilates both its input and its kernel", "dilate one of them beforehand"
    ),
    "EVRF011": _graph(
        "a convolution has both a stride and a dilated input", "do the two in separate steps"
    ),
    "EVRF013": _graph("TopK was given 32- or 64-bit integers", "cast them to a float dtype"),
    "EVRF015": _UNKNOWN_CUSTOM_CALL,
    "EVRF016": _graph("a scatter-reduce has integer or boolean data", "cast it to a float dtype"),
    "EVRF017": _graph("a reduce-window dilates its input", "dilate the input beforehand"),
    "EVRF018": _graph("a reduce-window dilates its window", "use a window dilation of 1"),
    "EVRF019": _graph(
        "a reduce-window does not have exactly one input and one initial value",
        "use one reduce-window per input",
    ),
    "EVRF022": _graph(
        "an arithmetic right shift has an operand that is not 32 bits wide", "cast it to 32 bits"
    ),
    "EVRF031": _graph(
        "a scatter's iota indices run past its operand", "make the iota as long as that dimension"
    ),
    "EVRF035": _integer_downcast("a matrix product", "dot"),
    "EVRF036": _graph("QuantizeMX has no valid JSON in backend_config", "pass valid JSON"),
    "EVRF037": _graph("QuantizeMX does not have exactly one operand", "pass only the input"),
    "EVRF038": _graph("QuantizeMX cannot quantize that dimension", "use dim=-1 or dim=-2"),
    "EVRF039": _graph("QuantizeMX has an unsupported block size", "use block_size=32"),
    "EVRF040": _graph("QuantizeMX has an unsupported scale method", "use EMAX"),
    "EVRF041": _graph("QuantizeMX has an unsupported input dtype", "cast to bfloat16 or float16"),
    "EVRF042": _graph(
        "a QuantizeMX call is malformed",
        "name an FP8 dtype, and declare the data output as U32 with four values in each element",
    ),
    "EVRF043": _graph(
        "ScaledMatmul does not have four operands", "pass lhs, rhs, lhs_scale and rhs_scale"
    ),
    "EVRF044": _graph(
        "ScaledMatmul's left operand is not packed FP8", "pass the U32 output of QuantizeMX"
    ),
    "EVRF045": _graph("ScaledMatmul has an unsupported result dtype", "use float32 or bfloat16"),
    "EVRF046": _graph("ScaledMatmul's left operand is not a matrix", "give it two dimensions"),
    "EVRF047": _graph("ScaledMatmul's right operand is not a matrix", "give it two dimensions"),
    "EVRF048": _graph("ScaledMatmul's batch sizes differ", "give both operands the same batch"),
    "EVRF049": _graph(
        "ScaledMatmul's backend_config cannot be parsed", "pass JSON with integer dimensions"
    ),
    "EVRF050": _graph("ScaledMatmul's contracting sizes differ", "make them equal"),
    "EVRF051": _graph(
        "float8_e4m3fn is not available on Trn1 or Trn2", "use float8_e4m3, or target Trn3"
    ),
    "EVRF052": _graph("float8_e4m3 is not available after Trn3", "use float8_e4m3fn"),
    "EVRF053": _graph(
        "a ScaledMatmul dimension is both batch and contracting", "list it as only one of them"
    ),
    "EVRF054": _graph(
        "a ScaledMatmul batch dimension does not exist", "use an index from 0 to rank - 1"
    ),
    "EVRF055": _graph(
        "a ScaledMatmul contracting dimension does not exist", "use an index from 0 to rank - 1"
    ),
    "EVRF056": _graph(
        "a gather's iota indices run past its operand",
        "shorten the iota or enlarge the table, such as the position embeddings",
    ),
    "EVRF057": _graph(
        "QuantizeMX does not return two outputs", "declare a tuple of the data and the scales"
    ),
    "EVRF058": _graph("QuantizeMX's dimension is not a multiple of 4", "pad it"),
    "EVRF059": (
        "set-up",
        "the graph refers to a traced NKI kernel file that was deleted, moved or made on "
        "another host",
        "clear the NKI cache and trace again on this host, or copy the file to "
        "`<its folder's name>/<its name>` below the folder where neuronx-cc starts",
    ),
    "EVRF060": _integer_downcast("a scatter that computes", "scatter"),
    "EVRF061": _integer_downcast("an all-reduce", "all_reduce"),
    "EVRF062": _integer_downcast("a power", "pow"),
    "EVRF063": _integer_downcast("a reduce-scatter", "reduce_scatter"),
    "EVRF064": (
        "kernel or set-up",
        "an instruction in the graph breaks XLA's shape rules",
        "find the instruction in log-neuron-cc.txt, and check that the framework and the "
        "compiler come from the same SDK release",
    ),
    "EVRF065": (
        "set-up",
        "the kernel was traced by a version of NKI that is too old for this compiler",
        "upgrade nki, clear its caches and trace again",
    ),
    "EXSP001": _TOO_MUCH_HBM,
    "EXTP004": TOO_MANY_INSTRUCTIONS,
}

DOCUMENTED_ENTRIES = [
    Entry(f"NCC_{name}", *facts, "compile", url=f"{AWS_DOCS}compiler/error-codes/{name}.html")
    for name, facts in _DOCUMENTED.items()
]
