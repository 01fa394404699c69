"""The findings that docs/reference/aws-suite.md explains, and the count that rests on them."""

from collections import Counter

# Each is a code, a file and a line of nki-library 2.29.
EXPLAINED = {
    ("core-race", "bwmm_bwd_dropless.py", 687),
    ("uninitialized-read", "bwmm_shard_on_block.py", 286),
    ("uninitialized-read", "down_projection_mx.py", 349),
    ("uninitialized-read", "mxfp_load_utils.py", 76),
    ("uninitialized-read", "test_quantize_to_mx.py", 102),
    ("unwritten-output", "test_rmsnorm_mx_quantize_tkg.py", 80),
}


def verdict_on(result):
    if result is None:
        return "not run"
    if result.outcome not in ("passed if waived", "failed"):
        return result.outcome
    findings = {tuple(each) for each in (*result.waived, *result.errors)}
    # A failure with no error of ours is a wrong output, which no finding explains.
    is_explained = findings <= EXPLAINED and (result.errors or result.outcome != "failed")
    return f"{result.outcome}, {'explained' if is_explained else 'UNEXPLAINED'}"


def count_verdicts(sample, results):
    return Counter(verdict_on(results.get(case)) for case in sample)
