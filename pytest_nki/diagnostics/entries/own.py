"""The codes that pytest-nki itself reports."""

from pytest_nki.core.diagnostic import phase_of
from pytest_nki.diagnostics.entry import Entry, Fault

_CODES: dict[str, tuple[Fault, str, str]] = {
    "tile-shape": (
        "kernel",
        "a tile is larger than the instruction allows, or the operands' shapes disagree",
        "split the work into tiles of at most 128 partitions that respect the instruction's "
        "free-size limit, and give all operands the same number of partitions",
    ),
    "static-oob": (
        "kernel",
        "a slice or access pattern reaches past the end of its tensor; NKI does not clip it as "
        "NumPy does",
        "shorten the last tile, for example with `min(tile, size - start)`",
    ),
    "wrong-buffer": (
        "kernel",
        "an operand is in a memory (HBM, SBUF or PSUM) that the instruction cannot use for it",
        "move it first: `nisa.dma_copy` between HBM and SBUF, `nisa.tensor_copy` between SBUF "
        "and PSUM",
    ),
    "wrong-dtype": (
        "kernel",
        "the instruction does not take this dtype, or this mix of dtypes",
        "allocate the tile with a dtype that it takes, or cast with `nisa.tensor_copy`",
    ),
    "start-partition": (
        "kernel",
        "a compute instruction starts on a partition that the engines cannot start on, or two "
        "operands that must start on the same partition do not",
        "start at partition 0, or at 64 for up to 64 partitions, or at 32 or 96 for up to 32; "
        "move other rows there with `nisa.dma_copy`",
    ),
    "unsupported-on-device": (
        "kernel",
        "the device lacks this instruction, mode, operator or LNC, or its compiler refuses this "
        "use of a loop, an offset or a memory",
        "follow the report's help, use what the device has, or limit the test with `nki_devices`",
    ),
    "unsupported-in-version": (
        "kernel",
        "an NKI release lacks or refuses this name, keyword or form. It is an error under "
        "`--nki-version`, and otherwise a warning that the newest release refuses it",
        "write the form that the report names, or set `--nki-version` to the release that you "
        "compile with",
    ),
    "python-subset": (
        "kernel",
        "the kernel, or a function that it reaches, uses Python that the compiler's parser "
        "refuses. NKI has that parser until 0.6, and traces any Python from 0.7",
        "rewrite it with plain loops, lists and module-level functions, or compute the value "
        "outside the kernel and pass it in",
    ),
    "sbuf-overflow": (
        "kernel",
        "one tile, one instruction's operands or an explicit address does not fit in what the "
        "compiler leaves of an SBUF partition",
        "tile the free dimension, or use a narrower dtype",
    ),
    "psum-overflow": (
        "kernel",
        "one tile, one instruction's operands or an explicit address does not fit in PSUM",
        "tile the free dimension, and copy finished results to SBUF",
    ),
    "kernel-exception": (
        "kernel",
        "the kernel's own Python code raised an exception while it was traced",
        "read the exception at the line shown; it is often an assertion about the arguments",
    ),
    "uninitialized-read": (
        "kernel",
        "memory that nothing wrote reached an output, an index or a loop bound",
        "write the whole region first, with `nisa.memset` if need be, or read only the part "
        "that was written",
    ),
    "unwritten-output": (
        "kernel",
        "part of a returned tensor was never written, so it holds whatever was in HBM",
        "check the loop bounds and the last partial tile, and store every region",
    ),
    "psum-accumulate": (
        "kernel",
        "a matmul with `accumulate=True` adds to PSUM that no matmul has started",
        "pass `accumulate=False` for the first matmul of each group, or leave the argument out",
    ),
    "overlapping-tiles": (
        "kernel",
        "a tile was read after another tile, placed at the same address, overwrote it",
        "give the tiles separate addresses, or reuse the memory only after the last read",
    ),
    "core-race": (
        "kernel",
        "two cores access the same shared HBM, at least one of them writing, with nothing to "
        "order them",
        "give each core its own region with `nl.program_id`, or put `nisa.core_barrier` "
        "between the accesses",
    ),
    "nondeterministic": (
        "kernel",
        "under `nki_options(repeat=N)`, two launches on the same inputs gave different bits",
        "order the accesses of cores and DMAs that touch the same memory, write each tile before "
        "reading it, and seed any random numbers",
    ),
    "collective-mismatch": (
        "kernel",
        "ranks that meet disagree on the collective, or on its group, operator, shapes or dtypes",
        "make every rank of a group call the same collectives in the same order",
    ),
    "deadlock": (
        "kernel",
        "a core waits at a barrier, `sendrecv` or collective that another never reaches, or the "
        "cores run a dynamic loop different numbers of times",
        "make all cores reach the same barriers, exchanges and loop counts in the same order",
    ),
    "swallowed-error": (
        "unknown",
        "a launch or a check failed, but a fallback, a thread or an unread future kept that from "
        "the test",
        "let the error reach the test; where a helper catches it on purpose, waive this code",
    ),
    "worker-crash": (
        "unknown",
        "the process that compiled or ran the kernel died",
        "read the signal and the kept log: SIGKILL usually means that the host ran out of "
        "memory, SIGSEGV or SIGABRT a bug in the SDK",
    ),
    "artifacts-unwritable": (
        "set-up",
        "the artifacts folder cannot be written",
        "free disk space, or choose another folder with `--nki-artifacts-dir`",
    ),
    "backend-unavailable": (
        "set-up",
        "the chosen back end cannot work on this host",
        "run `pytest-nki doctor`, which names what is missing, or pass `--nki-backend=emulator`",
    ),
    "bad-argument": (
        "set-up",
        "the kernel or one of its arguments cannot be launched as given",
        "pass arrays, scalars, `None`, tuples, enums, dataclasses or dtypes that fit the "
        "kernel's signature",
    ),
    "bad-setting": (
        "set-up",
        "an option, ini key or marker has a value that is not allowed",
        "use one of the values that the message lists",
    ),
    "bad-stored-file": (
        "set-up",
        "a golden, baseline, report, log, NEFF or kept folder is missing, damaged, too large or "
        "of another kind",
        "check the path, then restore the file or create it again",
    ),
    "compile-timeout": (
        "set-up",
        "the compiler was stopped at its time limit, which is one hour by default",
        "raise `--nki-compile-timeout`, or make the kernel's loops unroll less",
    ),
    "host-memory": (
        "set-up",
        "the host has too little memory for the launch",
        "use smaller shapes or fewer parallel workers",
    ),
    "not-emulated": (
        "set-up",
        "the kernel uses an API that the emulator lacks",
        'run the test on another back end, and mark it `nki_backends("neuron", "simulator")`',
    ),
    "integer-precision": (
        "kernel",
        "an integer above 2^24 passes through an engine that computes in float32, and loses bits",
        "keep the values below 2^24, or use an engine or operator that works on integers",
    ),
    "sbuf-pressure": (
        "kernel",
        "the tiles that are live at one time exceed SBUF, so the compiler must spill or refuse",
        "shrink the largest tiles, or finish with one before allocating the next",
    ),
    "weak-check": (
        "set-up",
        "the comparison is too loose to fail: an output of all zeros would pass it",
        "lower the tolerance, or use inputs that give larger outputs",
    ),
}

OWN_ENTRIES = [Entry(code, *facts, phase=phase_of(code)) for code, facts in _CODES.items()]
