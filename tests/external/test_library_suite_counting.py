from tests.external.library_suite.findings import EXPLAINED_CASES, count_verdicts, verdict_on
from tests.external.library_suite.results import Result, append_result, read_results
from tests.external.library_suite.sampling import file_of, sample_of, seeded_order

CASES = [
    f"{name}::test[{n}]" for name, count in [("a", 50), ("b", 1), ("c", 9)] for n in range(count)
]


def test_the_sample_covers_every_file_and_replaces_what_is_skipped():
    order = seeded_order(CASES, seed=0)
    assert order == seeded_order(reversed(CASES), seed=0) != seeded_order(CASES, seed=1)
    assert sorted(order) == sorted(CASES)
    assert "".join(map(file_of, sample_of(order, 5, {}))) == "abcac"
    assert sample_of(order, 3, {order[0]: Result(order[0], "skipped")}) == order[1:4]


def test_only_a_known_finding_counts_as_explained(tmp_path):
    known, new = ["core-race", "bwmm_bwd_dropless.py", 687], ["core-race", "other.py", 1]
    for result in [
        Result("rerun", "failed"),
        Result("rerun", "passed"),
        Result("known", "passed if waived", waived=[known]),
        Result("mixed", "passed if waived", waived=[known, new]),
        Result("wrong", "failed", waived=[known]),
        Result("slow", "too slow", waived=[known]),
    ]:
        append_result(tmp_path / "log", result)
    sample = ["rerun", "known", "mixed", "wrong", "slow", "absent"]
    assert count_verdicts(sample, read_results(tmp_path / "log")) == {
        "passed": 1,
        "passed if waived, explained": 1,
        "passed if waived, UNEXPLAINED": 1,
        "failed, UNEXPLAINED": 1,
        "too slow": 1,
        "not run": 1,
    }


def test_a_known_case_is_explained_only_if_it_fails_in_the_known_way():
    name, words = next(iter(EXPLAINED_CASES.items()))
    assert verdict_on(Result(name, "failed", reason=words)) == "failed, explained"
    assert verdict_on(Result(name, "failed", reason="a crash")) == "failed, UNEXPLAINED"
    other_finding = Result(name, "failed", reason=words, waived=[["core-race", "other.py", 1]])
    assert verdict_on(other_finding) == "failed, UNEXPLAINED"
