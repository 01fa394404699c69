"""The codes that pytest-nki itself reports. NRT statuses and compiler codes keep AWS's names."""

HARDWARE_RULE_CODES = frozenset(
    {
        "psum-overflow",
        "sbuf-overflow",
        "start-partition",
        "static-oob",
        "tile-shape",
        "unsupported-on-device",
        "wrong-buffer",
        "wrong-dtype",
    }
)
RELEASE_RULE_CODES = frozenset({"python-subset", "unsupported-in-version"})
COMPILE_CODES = HARDWARE_RULE_CODES | RELEASE_RULE_CODES | {"kernel-exception"}
SANITIZER_CODES = frozenset(
    {
        "collective-mismatch",
        "core-race",
        "deadlock",
        "overlapping-tiles",
        "psum-accumulate",
        "uninitialized-read",
        "unwritten-output",
    }
)
RUNTIME_CODES = frozenset({"nondeterministic", "swallowed-error", "worker-crash"})
SETUP_CODES = frozenset(
    {
        "artifacts-unwritable",
        "backend-unavailable",
        "bad-argument",
        "bad-setting",
        "bad-stored-file",
        "compile-timeout",
        "host-memory",
        "not-emulated",
    }
)
WARNING_CODES = frozenset({"integer-precision", "sbuf-pressure", "weak-check"})

WAIVABLE_CODES = (
    HARDWARE_RULE_CODES | RELEASE_RULE_CODES | SANITIZER_CODES | WARNING_CODES | {"swallowed-error"}
)
OWN_CODES = COMPILE_CODES | SANITIZER_CODES | RUNTIME_CODES | SETUP_CODES | WARNING_CODES
