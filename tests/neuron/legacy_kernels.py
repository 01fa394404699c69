import neuronxcc.nki as legacy
import neuronxcc.nki.language as nl


@legacy.jit
def double_by_rows(source):
    result = nl.ndarray(source.shape, dtype=source.dtype, buffer=nl.shared_hbm)
    rows = nl.ds(2 * nl.program_id(0), 2)
    nl.store(result[rows, :], nl.load(source[rows, :]) * 2)
    return result


@legacy.jit
def into_an_argument(source, out):
    nl.store(out, nl.load(source))
