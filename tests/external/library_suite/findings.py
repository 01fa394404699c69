"""The findings that docs/reference/aws-suite.md explains, and the count that rests on them."""

from collections import Counter

# Each is a code, a file and a line of nki-library 2.29.
EXPLAINED = {
    ("core-race", "bwmm_bwd_dropless.py", 123),
    ("core-race", "bwmm_bwd_dropless.py", 687),
    ("kernel-exception", "gate_up_projection_mx_shard_H.py", 325),
    ("uninitialized-read", "bwmm_shard_on_block.py", 286),
    ("uninitialized-read", "down_projection_mx.py", 349),
    ("uninitialized-read", "mxfp_load_utils.py", 76),
    ("uninitialized-read", "test_quantize_to_mx.py", 102),
    ("unwritten-output", "test_rmsnorm_mx_quantize_tkg.py", 80),
}

# Failures that no line explains: a part of the case's name that no other has, and of its reason.
_WRONG = "Validation failed"
EXPLAINED_CASES = {
    "ae-1_ba-2048_sq-1_hi-4096_ha-None_im-192_ge-128_le-16_tk-8_rf-1_af-0_sm-1_"
    "wd-float8_e4m3_": _WRONG,
    "ae-1_ba-16_sq-4_hi-7168_ha-None_im-1024_ge-256_le-4_tk-8_rf-0_af-0_sm-1_"
    "wd-float8_e4m3fn_x4": _WRONG,
    "GENERALITY_512-4-128-7168-None-1024-1024-1-32-True-False-True-False-False-True-True-False-"
    "False-bfloat16-1-2-False-False-False-False-False-None-True-True-default-4-1-False": _WRONG,
    "GENERALITY_8-2-128-5376-None-131072-131072-1-32-True-False-True-False-True-True-True-False-"
    "False-bfloat16-2-2-False-True-False-False-False-None-True-True-default-4-": "qkv weight scale",
    "affinityH_dropless_lnc2[hid-5120_tok-8192_exp-16_bs-512_k-1_int-256_": _WRONG,
}


def verdict_on(result):
    if result is None:
        return "not run"
    if result.outcome not in ("passed if waived", "failed"):
        return result.outcome
    is_known_case = any(
        name in result.case and words in result.reason for name, words in EXPLAINED_CASES.items()
    )
    # A failure with no error of ours is a wrong output, which no finding explains.
    is_wrong_output = result.outcome == "failed" and not result.errors
    is_explained = _are_explained(result.waived) and (
        is_known_case or (_are_explained(result.errors) and not is_wrong_output)
    )
    return f"{result.outcome}, {'explained' if is_explained else 'UNEXPLAINED'}"


def _are_explained(findings):
    return set(map(tuple, findings)) <= EXPLAINED


def count_verdicts(sample, results):
    return Counter(verdict_on(results.get(case)) for case in sample)
