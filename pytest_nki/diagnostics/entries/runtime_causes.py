"""What the runtime's messages mean. Function names change between releases; the words stay."""

from pytest_nki.diagnostics.cause import Cause, Rank
from pytest_nki.diagnostics.entries.runtime import RUNTIME_ENTRIES

_STATUS = {entry.code: entry for entry in RUNTIME_ENTRIES}
_AT_START = ("NRT_FAILURE", "NRT_INVALID", "NRT_RESOURCE", "NRT_TIMEOUT", "NRT_EXEC_NC_BUSY")
_AT_LOAD = ("NRT_INVALID", "NRT_FAILURE")
_HANG = ("NRT_TIMEOUT", "NRT_EXEC_COMPLETED_WITH_ERR", "NRT_HW_ERROR")
_RECOMPILE = (
    "compile for this instance: set NEURON_PLATFORM_TARGET_OVERRIDE before importing nki, "
    "or pass --nki-device"
)


def _sign_of(
    status: str,
    *phrases: str,
    also: tuple[str, ...] = (),
    rank: Rank = Rank.CAUSE,
    details: tuple[tuple[str, str], ...] = (),
) -> Cause:
    """Wording that means the same as a status, though the runtime may return one of ``also``."""
    entry = _STATUS[status]
    codes = (status, *also)
    return Cause(
        phrases, "runtime", entry.fault, entry.meaning, entry.advice, codes, status, rank, details
    )


RUNTIME_CAUSES = [
    _sign_of(
        "NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE",
        r"Uncorrectable HBM memory error…(?=[^\n]{0,160}reload)",
        "NEURON_HW_ERR=HBM_REPAIRABLE",
        also=_HANG,
        rank=Rank.HARDWARE,
    ),
    _sign_of(
        "NRT_EXEC_HW_ERR_HBM_UE",
        r"Uncorrectable HBM memory error…(?![^\n]{0,160}reload)",
        "NEURON_HW_ERR=HBM_UNCORRECTABLE",
        also=_HANG,
        rank=Rank.HARDWARE,
    ),
    _sign_of(
        "NRT_EXEC_HW_ERR_NC_UE",
        "Uncorrectable memory error is detected",
        "NEURON_HW_ERR=SRAM_UNCORRECTABLE",
        also=_HANG,
        rank=Rank.HARDWARE,
    ),
    _sign_of(
        "NRT_EXEC_HW_ERR_DMA_ABORT",
        "is in an abort state",
        "DMA engine encountered an unrecoverable error",
        also=_HANG,
    ),
    Cause(
        ("NEURON_HW_ERR=…(?!sram_unc|hbm_unc|hbm_rep)",),
        "runtime",
        "hardware",
        "the driver reported a hardware error",
        "take the action that the line names, and discard the results",
        _HANG,
        rank=Rank.HARDWARE,
    ),
    Cause(
        (r"failed to run embedding table update, due to out-of-bound access",),
        "runtime",
        "kernel",
        "an embedding table update used an index outside the table",
        "check the indices; NEURON_RT_DBG_DUMP_INPUTS_ON_ERR=1006 saves the failing inputs",
        ("NRT_EXEC_OOB",),
        "NRT_EXEC_OOB",
    ),
    _sign_of(
        "NRT_EXEC_OOB",
        r"failed to run scatter/gather…(?=[^\n]{0,80}out.of.bound)",
        "Out of bounds access on model",
        details=(
            (r"via vector DGE", "the indices came from a vector_offset"),
            (r"via scalar DGE", "the index came from a scalar_offset"),
        ),
    ),
    Cause(
        ("OOB access detected in NEFF",),
        "runtime",
        "kernel",
        "the NEFF has a DMA whose run-time offset could reach outside its tensor, as one into "
        "SBUF always can",
        "keep the run-time offset on the HBM side, load into a fixed tile, and place the data "
        "with `nisa.tensor_copy`",
        _AT_LOAD,
        rule="unsupported-on-device",
    ),
    _sign_of("NRT_EXEC_COMPLETED_WITH_NUM_ERR", "INFER_ERROR_SUBTYPE_NUMERICAL"),
    _sign_of("NRT_EXEC_SW_NQ_OVERFLOW", "caused by DGE notifications enabled", also=_HANG),
    _sign_of(
        "NRT_EXEC_HW_ERR_COLLECTIVES",
        "suspected hang in collectives",
        "missing collectives status",
        also=_HANG,
        rank=Rank.SYMPTOM,
    ),
    _sign_of(
        "NRT_TIMEOUT",
        r"execution timeout (…\d{1,12}\s{1,9}ms\)\s{1,9}on\s",
        r"inference timeout (…(?<!ignoring\) inference timeout \()\d{1,12}\s{1,9}ms\)\s{1,9}on\s",
        also=tuple(code for code in _STATUS if "HW_ERR" in code or "OVERFLOW" in code),
        rank=Rank.SYMPTOM,
        details=(("FATAL-RT-UNDEFINED-STATE", "the core's state is lost: start a new process"),),
    ),
    Cause(
        ("GPSIMD EXCEPTION OCCURRED",),
        "runtime",
        "kernel or set-up",
        "code on the GpSimd engine raised an exception",
        "unset NEURON_RT_RESET_CORES=0, which leaves an earlier custom operator's state on the "
        "core; otherwise check the custom operator",
        _HANG,
    ),
    Cause(
        (
            "Failed to alloc DEVICE memory",
            "bytes on DEVICE for tensor",
            r"Failed to allocate…\s{1,9}[\d.]{1,20}[kmgt]?b\s[^\n]{0,120}?\son\s{1,9}nd\s",
            "mc_alloc: device mempool",
        ),
        "runtime",
        "kernel or set-up",
        "device memory (HBM) is full",
        _STATUS["NRT_RESOURCE"].advice,
        ("NRT_RESOURCE", "NRT_FAILURE"),
        details=(
            (
                r"Failed to allocate ([\d.]+ ?[KMGT]?B) \(.{0,40}?usage: ([\w ]+)\)",
                "it could not find {0} for {1}",
            ),
            (r"\* total: ([\d.]+ ?[KMGT]?B)", "{0} were in use"),
            (r"\* tensors: ([\d.]+ ?[KMGT]?B)", "tensors held {0}"),
        ),
    ),
    Cause(
        ("TMPBUF pages requested exceeded",),
        "runtime",
        "kernel or set-up",
        "the NEFF needs more scratch memory than the runtime's shared scratchpad allows",
        "use smaller intermediate tensors or batches, or upgrade the runtime",
        ("NRT_RESOURCE", *_AT_LOAD),
    ),
    Cause(
        ("Failed to alloc HOST memory",),
        "runtime",
        "set-up",
        _STATUS["NRT_FAIL_HOST_MEM_ALLOC"].meaning,
        _STATUS["NRT_FAIL_HOST_MEM_ALLOC"].advice,
        ("NRT_FAIL_HOST_MEM_ALLOC", "NRT_RESOURCE", "NRT_FAILURE"),
    ),
    Cause(
        (
            "NEFF compiled for a different arch",
            r"instance arch:…\s{0,9}v\d",
            "Attempting to load an incompatible model",
        ),
        "runtime",
        "set-up",
        "the NEFF was compiled for another device",
        _RECOMPILE,
        _AT_LOAD,
        details=(
            ("NEFF arch: v2", "the NEFF is for Trn1 or Inf2"),
            ("NEFF arch: v3", "the NEFF is for Trn2"),
            ("NEFF arch: v4", "the NEFF is for Trn3, which is also the default target"),
            ("instance arch: v2", "this instance is a Trn1 or an Inf2"),
            ("instance arch: v3", "this instance is a Trn2"),
            ("instance arch: v4", "this instance is a Trn3"),
        ),
    ),
    Cause(
        ("Failed to start sys trace", "Failed to allocate sys trace"),
        "runtime",
        "set-up",
        "the runtime could not start the system trace that device timing needs",
        "stop any profiler, unset NEURON_RT_INSPECT_ENABLE, and use SDK 2.32 or later",
        ("NRT_FAILURE", "NRT_INVALID", "NRT_RESOURCE"),
    ),
    Cause(
        ("NRT_FAILURE(6)",),
        "runtime",
        "set-up",
        "the NEFF was probably compiled for another device",
        _RECOMPILE,
        _AT_LOAD,
        rank=Rank.SYMPTOM,
    ),
    Cause(
        ("Mismatch detected between Runtime configuration",),
        "runtime",
        "set-up",
        "the NEFF and the runtime have different logical NeuronCore (LNC) sizes",
        "set NEURON_LOGICAL_NC_CONFIG to the NEFF's LNC, or compile with `kernel[2]`: kernels "
        "default to 1, but the runtime on Trn2 defaults to 2",
        _AT_LOAD,
        details=(
            (r"configured with .NEURON_LOGICAL_NC_CONFIG=(\d)", "the runtime has LNC {0}"),
            (r"compiled with .--lnc=(\d)", "the NEFF has LNC {0}"),
        ),
    ),
    Cause(
        (
            "NEFF version mismatch",
            "are not supported. Currently supporting",
            "Unsupported hardware operator code",
        ),
        "runtime",
        "set-up",
        _STATUS["NRT_UNSUPPORTED_NEFF_VERSION"].meaning,
        _STATUS["NRT_UNSUPPORTED_NEFF_VERSION"].advice,
        ("NRT_UNSUPPORTED_NEFF_VERSION", *_AT_LOAD),
    ),
    Cause(
        ("Could not find VNC id",),
        "runtime",
        "set-up",
        _STATUS["NRT_LOAD_NOT_ENOUGH_NC"].meaning,
        _STATUS["NRT_LOAD_NOT_ENOUGH_NC"].advice,
        ("NRT_LOAD_NOT_ENOUGH_NC", *_AT_LOAD),
    ),
    Cause(
        ("Error opening libnccom.so", "libnccom.so: cannot open shared"),
        "setup",
        "set-up",
        "the collectives library is missing",
        "install aws-neuronx-collectives, and put /opt/aws/neuron/lib on LD_LIBRARY_PATH",
        _AT_LOAD,
    ),
    Cause(
        ("Unable to run multi-instance workload",),
        "setup",
        "set-up",
        "collectives across instances need EFA, which is not installed or not enabled",
        "install the EFA software, and launch the instances with EFA interfaces",
        _AT_LOAD,
    ),
    Cause(
        ("NeuronCore(s) not available", "Neuron Core(s) not available"),
        "setup",
        "set-up",
        "another process holds the NeuronCores, or fewer exist than were requested",
        "find the holder with `neuron-ls` (often a notebook, or an earlier direct kernel call), "
        "or pick free cores with NEURON_RT_VISIBLE_CORES",
        _AT_START,
    ),
    Cause(
        ("Neuron cores are not contiguous",),
        "setup",
        "set-up",
        "the requested NeuronCores are not one unbroken range",
        "set NEURON_RT_VISIBLE_CORES to a range such as 2-3, or give the container adjacent "
        "devices",
        _AT_START,
    ),
    Cause(
        ("Unable to determine Neuron Driver version",),
        "setup",
        "set-up",
        "the Neuron driver is not installed, not loaded or not visible in this container",
        "install aws-neuronx-dkms and check `lsmod | grep neuron`; start containers with "
        "--device=/dev/neuron0",
        _AT_START,
    ),
    Cause(
        (
            "runtime requires Neuron Driver version",
            "not compatible with the installed aws-neuron",
            "failed programming the engine",
        ),
        "setup",
        "set-up",
        "the Neuron driver is too old for this runtime",
        "upgrade aws-neuronx-dkms, stop every process that uses a device, and reload the driver",
        _AT_START,
    ),
    Cause(
        ("No neuron device available",),
        "setup",
        "set-up",
        "no Neuron device is visible",
        "use an Inf2 or Trn instance, and start containers with --device=/dev/neuron0",
        _AT_START,
    ),
    Cause(
        (r"Could not open the nd…\d", "Could not open the device index"),
        "setup",
        "set-up",
        "a Neuron device could not be opened: it does not exist, or this process may not use it",
        "ask for no more cores than `neuron-ls` shows, and check access to /dev/neuron*",
        _AT_START,
    ),
    Cause(
        ("Timestamp program stop timeout", "One or more engines are running"),
        "setup",
        "set-up",
        "an earlier process left the device running",
        "reload the driver: `sudo rmmod neuron && sudo modprobe neuron`",
        _AT_START,
    ),
    Cause(
        (r"libnrt.so…[.\d]{0,9}:\s{1,9}cannot\s{1,9}open",),
        "setup",
        "set-up",
        "the Neuron runtime library is not installed or not on the library path",
        "install aws-neuronx-runtime-lib, and put /opt/aws/neuron/lib on LD_LIBRARY_PATH",
    ),
    Cause(
        ("nki.runtime is not available", "No module named 'nrtpy'"),
        "setup",
        "set-up",
        "this interpreter cannot run a NEFF: nrtpy or the runtime library is missing",
        "install nrtpy from AWS's pip index and aws-neuronx-runtime-lib; if nrtpy has an "
        "environment of its own, name it with --nki-runtime-python",
        rank=Rank.SYMPTOM,
    ),
    Cause(
        (
            "Failed to initialize NRT runtime",
            "Neuron Runtime could not be initialized",
            "Failed to initialize devices, error",
            "Nrt::Init failed",
            "Neuron runtime initialization failed",
        ),
        "setup",
        "set-up",
        "the Neuron runtime could not start: usually busy cores, no driver or no device",
        "run `pytest-nki doctor`",
        (*_AT_START, "NRT_HW_ERROR", "NRT_LOAD_NOT_ENOUGH_NC"),
        rank=Rank.SYMPTOM,
    ),
    Cause(
        ("failed neuronBootstrap",),
        "runtime",
        "set-up",
        "the ranks could not connect to each other",
        "read the CCOM warnings before it; if they say `Too many open files`, raise `ulimit -n`",
        _AT_LOAD,
        rank=Rank.SYMPTOM,
    ),
    Cause(
        ("NrtpyError:", "NrtError:"),
        "runtime",
        "unknown",
        "nrtpy reported an error",
        "read the runtime's own ERROR lines, which it writes to standard output or error",
        rank=Rank.WRAPPER,
        quotes_log=True,
    ),
]

UNKNOWN_RUNTIME_ERROR = Cause(
    (),
    "runtime",
    "unknown",
    "the runtime logged an error",
    "run again with NEURON_RT_LOG_LEVEL=INFO, and check the host with `pytest-nki doctor`",
    rank=Rank.WRAPPER,
    quotes_log=True,
)
