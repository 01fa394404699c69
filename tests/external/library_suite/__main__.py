"""Runs a seeded sample of nki-library's integration tests, and counts the outcomes."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.external.library_suite.findings import count_verdicts
from tests.external.library_suite.isolation import IsolatedCases
from tests.external.library_suite.results import read_results
from tests.external.library_suite.sampling import file_of, likely_cost, sample_of, seeded_order

_OPTIONS = [
    *("-p", "tests.external.library_suite.adapter", "-p", "no:cacheprovider"),
    *("--nki-device=trn2", "--nki-backend=emulator"),
    # Their conftest appends "and trn2" to this, which then deselects nothing.
    *("-m", "not trn2 or trn2"),
]


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.external.library_suite",
        description=__doc__,
        epilog="Other options go to pytest.",
        allow_abbrev=False,
    )
    parser.add_argument("checkout", type=Path, help="of aws-neuron/nki-library, at the tag 2.29")
    parser.add_argument("folder", type=Path, help="for the list of cases and their results")
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=600, help="CPU time for one case")
    parser.add_argument("--gib", type=float, default=8, help="memory for one case")
    parser.add_argument("--again", default="", metavar="OUTCOMES", help="such as 'failed,too slow'")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only cases that match")
    arguments, options = parser.parse_known_args()
    if not (arguments.checkout / "test" / "integration").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of nki-library")
    return arguments, options


def all_cases(listing):
    if not listing.exists():
        command = [sys.executable, "-m", "pytest", *_OPTIONS, "--co", "-q", "test/integration"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout[-5000:] + done.stderr[-5000:])
        cases = re.findall(r"^\S+\.py::.*\n", done.stdout, re.MULTILINE)
        listing.write_text("".join(cases), encoding="utf-8")
    return listing.read_text(encoding="utf-8").splitlines()


def main():
    arguments, options = parse_arguments()
    checkout, folder = arguments.checkout.resolve(), arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(checkout)
    sys.path[:0] = [str(checkout), str(checkout / "src")]
    cases = all_cases(folder / "cases.txt")
    order, log = seeded_order(cases, arguments.seed), folder / "results.jsonl"
    results = read_results(log)
    for case, result in list(results.items()):
        if result.outcome in arguments.again.split(",") and re.search(arguments.only, case):
            del results[case]

    def pending(size):
        sample = sample_of(order, size, results)
        return [x for x in sample if x not in results and re.search(arguments.only, x)]

    def cheapest_first():
        while waiting := set(pending(arguments.size)) & set(candidates):
            case = min(sorted(waiting), key=likely_cost)
            yield case
            results[case] = read_results(log)[case]

    if pending(arguments.size):
        # With some to spare, for the places of those that turn out to be skipped.
        candidates = pending(arguments.size + len(pending(arguments.size)) // 4)
        files = sorted({f"test/{file_of(case)}" for case in candidates})
        limits = arguments.seconds, arguments.gib
        plugin = IsolatedCases(candidates, cheapest_first(), folder, *limits)
        places = [
            f"--output-directory={plugin.scratch}",
            f"--nki-artifacts-dir={plugin.scratch}/nki",
        ]
        pytest.main([*_OPTIONS, *places, "-qq", "--tb=short", *options, *files], plugins=[plugin])
    results = read_results(log)
    sample = sample_of(order, arguments.size, results)
    print(f"{len(sample)} of {len(cases):,} cases, from {len(set(map(file_of, sample)))} files")
    for verdict, count in count_verdicts(sample, results).most_common():
        print(f"{count:5} {verdict}")


if __name__ == "__main__":
    main()
