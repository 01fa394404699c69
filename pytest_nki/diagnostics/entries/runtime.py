"""Every status of the Neuron runtime."""

from pytest_nki.core.status import NrtStatus
from pytest_nki.diagnostics.entry import AWS_DOCS, RUNTIME_TROUBLESHOOTING, Entry, Fault

REPLACE_INSTANCE = "discard the results, then stop and start the instance or replace it"

_STATUSES: dict[str, tuple[Fault, str, str]] = {
    "NRT_SUCCESS": ("none", "the call succeeded", "nothing needs doing"),
    "NRT_FAILURE": (
        "set-up",
        "the runtime failed without naming a reason; at start-up that is usually busy cores, "
        "no driver or no device",
        "read the runtime's ERROR lines before this one, and run `pytest-nki doctor`",
    ),
    "NRT_INVALID": (
        "kernel or set-up",
        "the runtime rejected the NEFF or an argument: often another target or LNC, "
        "or a wrong tensor name or size",
        "compare `pytest-nki inspect` of the NEFF with the instance, with "
        "NEURON_LOGICAL_NC_CONFIG and with the tensors passed",
    ),
    "NRT_INVALID_HANDLE": (
        "set-up",
        "a model or tensor was used after it was freed",
        "load the model and create its tensors again after an unload or `nrtpy.reset()`",
    ),
    "NRT_RESOURCE": (
        "kernel or set-up",
        "the runtime could not allocate memory",
        "free the tensors and models that are no longer needed, or use smaller tensors",
    ),
    "NRT_TIMEOUT": (
        "kernel or hardware",
        "the execution did not finish in time",
        "look for a dynamic loop that never ends, or a barrier that only one core reaches; raise "
        "NEURON_RT_EXEC_TIMEOUT if the kernel is only slow; suspect the instance if a "
        "known-good kernel hangs too",
    ),
    "NRT_HW_ERROR": (
        "hardware",
        "the device reported a hardware failure",
        "look for NEURON_HW_ERR in `dmesg`, and replace the instance if it happens again",
    ),
    "NRT_QUEUE_FULL": (
        "set-up",
        "more executions were submitted than the queue holds",
        "wait for earlier executions to finish before submitting more",
    ),
    "NRT_LOAD_NOT_ENOUGH_NC": (
        "set-up",
        "the NEFF needs more NeuronCores than this process has",
        "widen NEURON_RT_VISIBLE_CORES or NEURON_RT_NUM_CORES, or compile for fewer cores",
    ),
    "NRT_UNSUPPORTED_NEFF_VERSION": (
        "set-up",
        "the runtime does not support this NEFF's version or features; it is usually older "
        "than the compiler",
        "install aws-neuronx-runtime-lib and neuronx-cc from the same SDK release",
    ),
    "NRT_FAIL_HOST_MEM_ALLOC": (
        "set-up",
        "the runtime could not allocate host memory",
        "free host memory, or raise the container's memory limit",
    ),
    "NRT_UNINITIALIZED": (
        "set-up",
        "the runtime was called before it had started",
        "look for an earlier failure of nrt_init",
    ),
    "NRT_CLOSED": (
        "set-up",
        "the runtime was called after it had been closed",
        "release models and tensors before closing the runtime; check exit handlers and threads",
    ),
    "NRT_QUEUE_EMPTY": (
        "set-up",
        "a queue was read while it held nothing",
        "submit work before asking for its result",
    ),
    "NRT_EXEC_UNIT_UNRECOVERABLE": (
        "kernel or hardware",
        "an execution unit is stuck, often after an earlier fault",
        "start a new process, which resets the cores; if that fails too, reload the driver",
    ),
    "NRT_EXEC_BAD_INPUT": (
        "set-up",
        "the tensors passed are not the ones that the NEFF takes",
        "compare their names and sizes with `pytest-nki inspect` of the NEFF",
    ),
    "NRT_EXEC_COMPLETED_WITH_NUM_ERR": (
        "kernel",
        "the execution produced a NaN",
        "check the inputs, then look for 0/0, inf - inf, the root or logarithm of a negative "
        "number, and tiles read before they are written; on Trn1 and Inf2 the flag can be left "
        "over from an earlier execution",
    ),
    "NRT_EXEC_COMPLETED_WITH_ERR": (
        "kernel or hardware",
        "the execution finished with a logic error or a memory parity error",
        "if the log or `dmesg` mentions an uncorrectable error, replace the instance; "
        "otherwise run the kernel on the emulator, which looks for stray accesses and races",
    ),
    "NRT_EXEC_NC_BUSY": (
        "set-up",
        "another process or model is using the NeuronCore",
        "find the holder with `neuron-ls`, or pick other cores with NEURON_RT_VISIBLE_CORES",
    ),
    "NRT_EXEC_OOB": (
        "kernel",
        "an indirect DMA used an index outside its tensor",
        "clamp the indices, or pass oob_mode=nisa.oob_mode.skip; the emulator "
        "(--nki-backend=emulator) names the line and the index",
    ),
    "NRT_COLL_PENDING": (
        "none",
        "a collective operation has not finished yet",
        "wait and ask again",
    ),
    "NRT_EXEC_HW_ERR_COLLECTIVES": (
        "kernel or hardware",
        "the execution hung in a collective operation, often because another rank failed",
        "explain the other ranks' logs, fix the rank that failed first, and restart them all",
    ),
    "NRT_EXEC_HW_ERR_HBM_UE": (
        "hardware",
        "device memory (HBM) had an error that can be neither corrected nor repaired",
        REPLACE_INSTANCE,
    ),
    "NRT_EXEC_HW_ERR_NC_UE": (
        "hardware",
        "on-chip memory had an uncorrectable parity error",
        REPLACE_INSTANCE,
    ),
    "NRT_EXEC_HW_ERR_DMA_ABORT": (
        "kernel or hardware",
        "a DMA engine aborted",
        "check the kernel first: wild indirect indices, a skipping gather-transpose with good and "
        "bad indices in one group, and a DMA whose partitions span 4 GiB all do this, and the "
        "emulator names the line; reload the driver to reset the device, and replace the instance "
        "only if a known-good kernel aborts too",
    ),
    "NRT_EXEC_SW_NQ_OVERFLOW": (
        "set-up",
        "the notification queue overflowed, usually because DGE notifications are on",
        "set NEURON_RT_ENABLE_DGE_NOTIFICATIONS=0",
    ),
    "NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE": (
        "hardware",
        "device memory (HBM) had an uncorrectable error that can be repaired",
        "discard the results, then reload the Neuron driver or reboot",
    ),
    "NRT_NETWORK_PROXY_FAILURE": (
        "set-up",
        "the network proxy that carries collectives over EFA failed",
        "check EFA and the other nodes, then restart the workload; reboot if it persists",
    ),
}

_WITH_TROUBLESHOOTING = {5, 10, 1003, 1004, 1006, 1200, 1201, 1202, 1203, 1204, 1205}
_STATUS_PAGE = AWS_DOCS + "neuron-runtime/api/nrt_status.html"

RUNTIME_ENTRIES = [
    Entry(
        status.name,
        *_STATUSES[status.name],
        number=int(status),
        url=RUNTIME_TROUBLESHOOTING if status in _WITH_TROUBLESHOOTING else _STATUS_PAGE,
    )
    for status in NrtStatus
]
