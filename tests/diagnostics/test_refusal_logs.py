"""The compiler's refusals, in its own phrases. The logs around them are made up."""

import re

import pytest

from pytest_nki.diagnostics.log_reader import explain_text
from tests.diagnostics.logs import KERNEL_FRAME, SDK_FRAME, TICKET, ncc_error, nrt, raised


def back_end(message):
    driver = "2026-02-11T08:15:42Z ERROR 77 [neuronxcc.driver.CommandDriver]: "
    return driver + message + TICKET + "\n" + ncc_error("")


def listed(message):
    return raised("RuntimeError: error: failed to compile NKI kernel:") + (
        f"Collected 1 different diagnostics:\n  - [x1] error: {message}\n"
    )


def caret(message):
    return f"/srv/app/ops/norm.py:23:\n    y = f(x)\n        ^-- {message}\n"


def legacy(message):
    return raised(f"SyntaxError: {message}", KERNEL_FRAME)


# fmt: off
READINGS = [
    (back_end("[NCC_IINAR001] ISA validation failed: TensorTensor; inst failed assertion check: "
              "'s3s3d3_tt_valid_op'"), "NCC_IINAR001", "reciprocal.*unsupported-on-device"),
    (back_end("[NCC_IINAR001] ISA validation failed: Copy"), "NCC_IINAR001", "its engine"),
    (back_end("[GCA035] Instruction: I-1 couldn't be allocated in SB"), "GCA035", "sbuf-overflow"),
    ("[IGCA037] x is too big for SB, requires 393216 bytes", "NCC_IGCA037", "sbuf-overflow"),
    (back_end("[NCC_IBIR092] Live-in/Live-out MemoryLocation"), "NCC_IBIR092", "PSUM tile inside"),
    (back_end("[NCC_IGCA108] x"), "NCC_IGCA108", "memset"),
    (back_end("[NCC_IBVF043] x"), "NCC_IBVF043", "constant bias"),
    (back_end("[NCC_IXCG965] x"), "NCC_IXCG965", "GpSimd"),
    (back_end("[NCC_INLA001] Shared memory is only supported on trn2, but x is using it"),
     "NCC_INLA001", "private_hbm"),
    (back_end("[NCC_INLA001] Collective instruction cannot read IO tensors"),
     "NCC_INLA001", "scratch"),
    (back_end("[NCC_IXGM002] Expected function f to have 9 basic blocks, but on core 1 it has 1"),
     "NCC_IXGM002", r"kernel\[2\]"),
    (listed("assertion failed: [INTERNAL_ERROR] [NCC_INKI016] Kernel validation exception: H=1006"),
     "NCC_INKI016", "^H=1006 .*arguments"),
    (listed("[NCC_INKI003] got 0 outputs"), "NCC_INKI003", "return its outputs"),
    (listed("failed to resolve name 'nki.language.arange'"), None, "use slices"),
    (listed("expecting simple variable"), None, "python-subset"),
    (listed("load() got an unexpected keyword argument 'mask'"), None, "signature"),
    (listed("assertion failed: nc_matmul moving must be in [sbuf], got psum"), None, "tensor_copy"),
    (listed("assertion failed: Matmul moving free dimension 1024 exceeds max 512"), None, "split"),
    (listed("nc_matmul stationary dtype int8 not supported."), None, "float dtype"),
    (listed("'mul' expected (int, int) or (float, float), got (object, int)"), None, "_offset"),
    ("error: 'nisa.tensor_scalar_arith' op 'operand0' must be float32, got 'f16'", None, "cast"),
    ("error: 'nisa.tensor_scalar_arith' op 'operand0' partition total elements 1 != 'dst' "
     "partition total elements 64", None, "broadcast"),
    ("error: 'nisa.memset' op Expected 'dst' partition start in {0, 32, 64, 96} for a "
     "16-partition access, but got 8", None, "start-partition"),
    (caret("name numpy.int32 not found"), None, "^name numpy.int32 not found.*NumPy"),
    (caret("mutation not supported"), None, "tensor_copy"),
    (raised("Exception: Error(s) during tracing0:0:unsupported dtype 'int64'"), None, "int32"),
    (raised("AssertionError: exponential requires NeuronCore-v4 or newer", SDK_FRAME),
     None, "newer one"),
    (legacy("Unexpected output dependencies, missing indices: i"), None, "sequential_range"),
    (legacy("Local variable 't' is referenced outside of its parent scope"), None, "before the"),
    (nrt("OOB access detected in NEFF", "TDRV:calculate_max_reg_offset"), None, "HBM side"),
]
# fmt: on


def own_words(found):
    return " ".join([found.message, *found.notes, *found.help])


@pytest.mark.parametrize(("log", "code", "advice"), READINGS, ids=range(len(READINGS)))
def test_a_refusal_is_the_kernels_and_has_a_fix(log, code, advice):
    explanation = explain_text(log)
    found = explanation.diagnostic
    assert (found.code, explanation.fault) == (code, "kernel")
    assert re.search(advice, own_words(found))
    assert "also shows" not in own_words(found)


def test_a_caret_gives_the_line_and_its_source():
    where = explain_text(raised("Exception: Error(s) during tracing:") + caret("odd")).diagnostic
    assert (where.location.line, where.location.text) == (23, "y = f(x)")


@pytest.mark.parametrize("code", ["NCC_IQRSTU001", "NCC_CFG015", "QRS042", "NCC_IBIR999"])
def test_any_bracketed_code_is_a_failure(code):
    for log in (back_end(f"[{code}] It came undone"), ncc_error(f"[{code}] It came undone")):
        found = explain_text(log).diagnostic
        assert (found.code, found.phase, found.message) == (code, "compile", "It came undone")
        assert "emulator" in found.help[0]


def test_an_unknown_code_is_explained_by_its_pass():
    found = explain_text(back_end("[NCC_IGCA999] It came undone")).diagnostic
    assert "could not place the tiles" in own_words(found)


def test_an_aborted_dma_sends_users_to_their_kernel_first():
    explanation = explain_text(raised("RuntimeError: Async execution failed with NRT status: 1203"))
    assert (explanation.diagnostic.number, explanation.fault) == (1203, "kernel or hardware")
    assert explanation.diagnostic.help[0].startswith("check the kernel first")
