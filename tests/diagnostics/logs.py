"""Logs in the formats of AWS's tools, made up for these tests."""

from dataclasses import dataclass


def nrt(message, where="TDRV:exec_step", level="ERROR"):
    module, function = where.split(":")
    return (
        f"2026-Feb-11 08:15:42.301877  913:920  {level:>5} {module:>5}:{function:<32} {message}\n"
    )


def infodump(*rows):
    rows = (
        "---->8----[ cut here ]---->8----",
        "NRT version: 2.31.7.0 (feedface)",
        "Driver version: 2.26.5.0",
        *rows,
        "----8<----[ cut to here ]----8<----",
    )
    return "".join(nrt(row, "NRT:nrt_infodump") for row in rows)


def raised(exception, *frames):
    frames = frames or [("/srv/app/bench.py", 40, "main", "out = embed(table, ids)")]
    rows = [f'  File "{path}", line {n}, in {name}\n    {text}\n' for path, n, name, text in frames]
    return "Traceback (most recent call last):\n" + "".join(rows) + exception + "\n"


def nrt_error(name, number, doing="execute model"):
    return raised(f"nrtpy.NrtError: NRT Error {name}({number}): Failed to {doing}")


def ncc_error(text):
    return raised("NCCError: neuronx-cc compilation failed with exit code 70") + text + "\n"


SDK_FRAME = ("/env/lib/python3.12/site-packages/nki/isa/checks.py", 9, "check", "assert fits")
KERNEL_FRAME = ("/srv/app/ops/norm.py", 23, "layer_norm", "nisa.dma_copy(dst=row, src=x)")
TICKET = " - Please open a support ticket at https://github.com/aws-neuron/aws-neuron-sdk/issues"

OOB = nrt(
    "nd3:nc5:h_model.id7: Received notification generated at runtime: failed to run "
    "scatter/gather (indirect memory copy via scalar DGE), due to out-of-bound access. "
    "model name = /srv/app/embed.neff."
)
TIMEOUT = nrt("(FATAL-RT-UNDEFINED-STATE) [ND 1][NC 0] execution timeout (2000 ms) on model m.neff")
ABORT = nrt("[MLA 2][NC 1] DMA RX engine 4 is in an abort state")
BUSY = nrt("NeuronCore(s) not available - Requested:nc3-nc3 Available:0", "NRT:nrt_allocate")
PARITY = nrt("[ND 0][NC 1] Uncorrectable memory error is detected, metadata: 0x2.")
EFA = "2026-Feb-11 08:15:40.0021 913:915 [0] net.cc:5 CCOM WARN OFI plugin initNet() failed\n"
_HBM = "(FATAL-RT-UNDEFINED-STATE) Uncorrectable HBM memory error is detected. Please "
_NOT_LOADED = nrt("Failed to load NN: /srv/app/m.neff, err: 2", "NMGR:kmgr_load")


@dataclass
class Case:
    text: str
    phase: str
    code: str | None
    number: int | None
    fault: str
    says: str


# fmt: off
CASES = {
    "cpu-host": Case(
        raised("RuntimeError: Unsupported Platform - m7i.large\n. If you want to compile on CPU, "
               "please supply a compiler target argument, with one of: trn1, trn2"),
        "setup", None, None, "set-up", "NEURON_PLATFORM_TARGET_OVERRIDE"),
    "inactive-environment": Case(
        raised("FileNotFoundError: [Errno 2] No such file or directory: 'libneuronpjrt-path'"),
        "setup", None, None, "set-up", "activate the environment"),
    "no-torch-neuronx": Case(
        raised("ModuleNotFoundError: No module named 'torch_neuronx'"),
        "setup", None, None, "set-up", "lacks torch-neuronx"),
    "runtime-did-not-start": Case(
        raised("RuntimeError: Neuron runtime initialization failed"),
        "setup", None, None, "set-up", "could not start"),
    "outside-a-kernel": Case(
        raised("RuntimeError: No backend set. Call _activate_backend() before using nki.isa"),
        "compile", None, None, "kernel", "outside a kernel"),
    "oob": Case(
        OOB + infodump("Failure: NRT_EXEC_OOB in nrt_execute()") + nrt_error("NRT_EXEC_OOB", 1006),
        "runtime", "NRT_EXEC_OOB", 1006, "kernel", "scalar_offset"),
    "oob-without-status": Case(OOB, "runtime", "NRT_EXEC_OOB", 1006, "kernel", "gives no status"),
    "embedding": Case(
        nrt("failed to run embedding table update, due to out-of-bound access."),
        "runtime", "NRT_EXEC_OOB", 1006, "kernel", "outside the table"),
    "timeout": Case(
        TIMEOUT + nrt_error("NRT_TIMEOUT", 5),
        "runtime", "NRT_TIMEOUT", 5, "kernel or hardware", "did not finish"),
    "abort-under-timeout": Case(
        TIMEOUT + ABORT + nrt_error("NRT_TIMEOUT", 5),
        "runtime", "NRT_TIMEOUT", 5, "kernel or hardware", "DMA engine aborted"),
    "hbm": Case(
        nrt(_HBM + "terminate this instance."),
        "runtime", "NRT_EXEC_HW_ERR_HBM_UE", 1201, "hardware", "replace it"),
    "hbm-repairable": Case(
        nrt(_HBM + "reload the neuron driver."),
        "runtime", "NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE", 1205, "hardware", "reboot"),
    "parity": Case(
        PARITY + nrt("Inference completed with err: 1004", "NMGR:dlr_infer"),
        "runtime", "NRT_EXEC_COMPLETED_WITH_ERR", 1004, "hardware", "parity"),
    "dmesg": Case(
        "[ 81.2] neuron: NEURON_HW_ERR=SRAM_UNCORRECTABLE_ERROR nd-id=0 action=TERMINATE_INSTANCE",
        "runtime", "NRT_EXEC_HW_ERR_NC_UE", 1202, "hardware", "parity"),
    "peer-of-a-failed-rank": Case(
        nrt("missing collectives status on Neuron Device 0 NC 0")
        + nrt_error("NRT_EXEC_HW_ERR_COLLECTIVES", 1200) + OOB + nrt_error("NRT_EXEC_OOB", 1006),
        "runtime", "NRT_EXEC_OOB", 1006, "kernel", "outside its tensor"),
    "queue-overflow": Case(
        TIMEOUT + infodump("Failure: NRT_EXEC_SW_NQ_OVERFLOW in nrt_execute()"),
        "runtime", "NRT_EXEC_SW_NQ_OVERFLOW", 1204, "set-up", "DGE_NOTIFICATIONS=0"),
    "nan-by-number": Case(
        raised("RuntimeError: Failed to execute the model status=1003 message=Numerical Error"),
        "runtime", "NRT_EXEC_COMPLETED_WITH_NUM_ERR", 1003, "kernel", "NaN"),
    "tensorflow": Case(
        'Execute failed: nrt_execute: status=1002, error message="Bad input".',
        "runtime", "NRT_EXEC_BAD_INPUT", 1002, "set-up", "tensors passed"),
    "memory": Case(
        nrt("Failed to allocate 2.000GB (alignment: none, usage: tensors) on ND 0:NC 6")
        + raised('RuntimeError: nrt_tensor_allocate status=4 message="Allocation Failure"'),
        "runtime", "NRT_RESOURCE", 4, "kernel or set-up", "2.000GB for tensors"),
    "target": Case(
        nrt("NEFF arch: v3, instance arch: v2") + _NOT_LOADED,
        "runtime", "NRT_INVALID", 2, "set-up", "for Trn2; this instance is a Trn1"),
    "target-with-odd-pair": Case(
        nrt_error("NRT_FAILURE", 6, "load model"),
        "runtime", "NRT_FAILURE", 6, "set-up", "another device"),
    "lnc": Case(
        nrt("Mismatch detected between Runtime configuration and NEFF. Runtime currently "
            "configured with `NEURON_LOGICAL_NC_CONFIG=2` but NEFF m.neff was compiled with "
            "`--lnc=1`.") + _NOT_LOADED,
        "runtime", "NRT_INVALID", 2, "set-up", "runtime has LNC 2; the NEFF has LNC 1"),
    "torn": Case(
        nrt("").rstrip() + nrt("Failed to load NN: m.neff, err: 10").rstrip()
        + nrt("NEFF version mismatch supported: 1.1 received: 2.0"),
        "runtime", "NRT_UNSUPPORTED_NEFF_VERSION", 10, "set-up", "same SDK release"),
    "syslog": Case(
        "NRT:  77:77  ERROR  TDRV:lookup   Could not find VNC id 4\n"
        "NRT:  77:77  ERROR  NMGR:load   Failed to load NN: m, err: 2\n",
        "runtime", "NRT_INVALID", 2, "set-up", "more NeuronCores"),
    "new-status": Case(
        nrt_error("NRT_EXEC_NEW_THING", 1299),
        "runtime", "NRT_EXEC_NEW_THING", 1299, "unknown", "does not know"),
    "new-name": Case(
        infodump("Failure: NRT_EXEC_NEW_THING in nrt_execute()"),
        "runtime", "NRT_EXEC_NEW_THING", None, "unknown", "does not know"),
    "new-number": Case(
        nrt("Inference completed with err: 1299", "NMGR:dlr_infer"),
        "runtime", None, 1299, "unknown", "does not know"),
    "new-message": Case(
        nrt("The flux ring is jammed"), "runtime", None, None, "unknown", "flux ring is jammed"),
    "status-after-path": Case(
        "Failed to execute model /my runs/m.neff with status 1003",
        "runtime", "NRT_EXEC_COMPLETED_WITH_NUM_ERR", 1003, "kernel", "NaN"),
    "nrtpy-below-nki": Case(
        raised("nrtpy.NrtpyError: the tensor was freed", KERNEL_FRAME, SDK_FRAME),
        "runtime", None, None, "unknown", "tensor was freed"),
    "c-program": Case(
        "nrt_execute() failed with status 1006",
        "runtime", "NRT_EXEC_OOB", 1006, "kernel", "index"),
    "pytest": Case(
        ">       model(feeds)\nE       NrtError: NRT Error NRT_EXEC_OOB(1006): Failed\n\n"
        "tests/a.py:8: NrtError\nFAILED a.py::t - NrtError: NRT Error NRT_EXEC_OOB(1006)",
        "runtime", "NRT_EXEC_OOB", 1006, "kernel", "--> tests/a.py:8"),
    "csv-export": Case(
        '"10:00:01","NRT Error NRT_RESOURCE(4): Failed to allocate tensor"',
        "runtime", "NRT_RESOURCE", 4, "kernel or set-up", "allocate memory"),
    "busy": Case(
        nrt_error("NRT_FAILURE", 1, "initialize NRT runtime") + BUSY,
        "setup", "NRT_FAILURE", 1, "set-up", "another process holds"),
    "start-only": Case(
        nrt_error("NRT_FAILURE", 1, "initialize NRT runtime"),
        "setup", "NRT_FAILURE", 1, "set-up", "could not start"),
    "left-running": Case(
        nrt("nd0 nc0 Timestamp program stop timeout (1000 ms)")
        + nrt("Failed to initialize devices, error:5", "NRT:nrt_init"),
        "setup", "NRT_TIMEOUT", 5, "set-up", "rmmod"),
    "no-driver": Case(
        nrt("Unable to determine Neuron Driver version.", "NRT:nrt_init"),
        "setup", None, None, "set-up", "aws-neuronx-dkms"),
    "no-device": Case(
        nrt("No neuron device available"), "setup", None, None, "set-up", "/dev/neuron0"),
    "no-libnrt": Case(
        raised("OSError: libnrt.so.1: cannot open shared object file: No such file or directory")
        + raised("ImportError: nki.runtime is not available on this platform"),
        "setup", None, None, "set-up", "LD_LIBRARY_PATH"),
    "no-compiler": Case(
        ncc_error("python3: can't open file '/srv/out/None': [Errno 2] No such file or directory"),
        "setup", None, None, "set-up", "not on PATH"),
    "documented": Case(
        ncc_error("[ERROR] [NCC_EARG001] lnc=2 is not valid for trn1"),
        "compile", "NCC_EARG001", None, "set-up", "EARG001.html"),
    "new-compiler-code": Case(
        ncc_error("[INTERNAL_ERROR] [NCC_IXYZ123] The weave came undone" + TICKET),
        "compile", "NCC_IXYZ123", None, "unknown", "NCC_IXYZ123: The weave came undone\n"),
    "old-compiler-code": Case(
        "compiling...[QRS042] The weave came undone" + TICKET,
        "compile", "QRS042", None, "unknown", "QRS042: The weave came undone\n"),
    "code-beats-crash": Case(
        "[F134] neuronx-cc terminated abnormally\n[TEN404] Internal tensorizer error: Fold:bad",
        "compile", "TEN404", None, "kernel or compiler", "Fold:bad"),
    "psum": Case(
        ncc_error("[NCC_INLA001] Allocated memory out of bound {acc}@PSUM<0,0>(128x20480)"),
        "compile", "NCC_INLA001", None, "kernel", "does not fit in PSUM"),
    "start-partition": Case(
        ncc_error("[NCC_INLA001] Unhandled exception with message: === BIR verification failed ==="
                  "\nReason: Pattern accesses 40 (> 32) partitions starting at partition 96"),
        "compile", "NCC_INLA001", None, "kernel", "cannot start on"),
    "disk-full": Case(
        ncc_error("[NCC_INLA001] IO failure on output stream: No space left on device"),
        "compile", "NCC_INLA001", None, "set-up", "disk filled up"),
    "cached": Case(
        "ERROR ||NEURON_CC_WRAPPER||: Got a cached failed neff at /c/m.neff.\n"
        " Failed compilation with ['neuronx-cc', 'compile']: [NCC_EOOM002] needs 30GB",
        "compile", "NCC_EOOM002", None, "kernel", "replayed an earlier failure"),
    "exit-code-only": Case(ncc_error(""), "compile", None, None, "unknown", "log-neuron-cc.txt"),
    "library-check": Case(
        raised("AssertionError: [INTERNAL_ERROR] [NCC_INKI016] Kernel validation exception: H=3"),
        "compile", "NCC_INKI016", None, "kernel", "H=3"),
    "parser": Case(
        "error: failed to specialize NKI kernel:\nCollected 1 different diagnostics:\n"
        "  - [x1] error: unsupported expression\n",
        "compile", None, None, "kernel", "comprehension"),
    "verifier": Case(
        "loc(\"ops/norm.py\":31:4): error: 'nisa.memset' op operand must be on chip\n",
        "compile", None, None, "kernel", "--> ops/norm.py:31"),
    "simulator": Case(
        raised("AssertionError: Out-of-bound access for tensor `w` on dimension 0",
               KERNEL_FRAME, SDK_FRAME),
        "compile", None, None, "kernel", "--> /srv/app/ops/norm.py:23 in layer_norm"),
    "tracing": Case(
        raised("TypeError: engine must be an enum", KERNEL_FRAME, SDK_FRAME),
        "compile", None, None, "kernel", "engine must be an enum"),
    "caret": Case(
        raised("Exception: Error(s) during tracing:")
        + "\nops/clip.py:9:\n    lo = low(x)\n         ^-- the weave came undone\n",
        "compile", None, None, "kernel", "error: the weave came undone\n  --> ops/clip.py:9"),
    "own-report": Case(
        "E   pytest_nki.NkiCompileError: static-oob: columns 0:9 of 8\nE     --> ops/a.py:4 in a\n",
        "compile", "static-oob", None, "kernel", "columns 0:9 of 8\n  --> ops/a.py:4"),
}
# fmt: on

HARMLESS = {
    "efa": EFA,
    "info-dump": nrt("NRT version: 2.31.7.0", "NRT:nrt_infodump", "INFO"),
    "close": nrt("Unexpected runtime state: NRT_STATE_START", "NRT:nrt_close"),
    "non-fatal": nrt("(NON-FATAL, Ignoring) inference timeout (9 ms) on Neuron Device 0 NC 0"),
    "runtime-warning": nrt("Failed to alloc DEVICE memory: 64, retrying", level="WARN"),
    "downgraded": "[WARNING] [NCC_EVRF035] dot on int32 runs in f32\n",
    "python-warning": "a.py:3: UserWarning: No module named 'nrtpy', so timing is off\n",
    "success": "nrt_execute status=0\nnrt_load returned NRT_SUCCESS(0)\n",
    "numbers": "step 1006 loss 5\nstatus=4\nerror: 1003\nexit status 1\npid 1203 err: 2\n",
    "http": "Could not fetch the model status=404 message=Not Found\n",
    "variable": "NEURON_RT_DBG_DUMP_INPUTS_ON_ERR=1006 NRT_TIMEOUT=30 MY_NRT_FAILURE error\n",
    "linter": "a.py:1:1: [ABC123] line too long\n[F401] unused import\n",
    "test-ids": "tests/a.py::test_error[NRT_EXEC_OOB] PASSED\nXFAIL a.py::b - NRT_TIMEOUT (5): x\n",
    "failed-test-id": "FAILED tests/a.py::test_error[NRT_EXEC_OOB] - KeyError\n",
    "source": '    raise RuntimeError("neuronx-cc is not installed")\n'
    '>       with pytest.raises(NrtError, match="NRT Error NRT_EXEC_OOB(1006)"):\n',
    "assertion": "E   AssertionError: assert 'ok' == 'NRT Error NRT_EXEC_OOB(1006)'\n"
    "E     - NRT Error NRT_EXEC_OOB(1006)\n",
    "talk": "no error: expected NRT_EXEC_OOB\nthe codes are NRT_TIMEOUT and NCC_EVRF059\n",
    "other-programs": raised("OSError: No space left on device") + "Assertion failure: x > 0\n",
    "other-carets": "In a.sh line 3:\necho $x\n     ^-- SC2086: name x not found\n",
    "other-languages": "a.sh: line 2: X: unbound variable\nerror: unsupported expression\n",
    "other-status": "WinRT status: 1203\n",
    "other-traceback": raised("ValueError: operands could not be broadcast together"),
}
