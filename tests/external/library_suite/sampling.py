"""Chooses the cases to run, and orders them."""

import itertools
import math
import random
import re
from collections import defaultdict


def file_of(case):
    return case.partition("::")[0]


def seeded_order(cases, seed):
    """Takes one case from each file in turn, so that small files count as much as large ones."""
    by_file = defaultdict(list)
    for case in sorted(cases):
        by_file[file_of(case)].append(case)
    for name, group in by_file.items():
        random.Random(f"{seed} {name}").shuffle(group)
    rounds = itertools.zip_longest(*by_file.values())
    return [case for each in rounds for case in each if case is not None]


def sample_of(order, size, results):
    """A case that the suite itself skips gives its place to the next."""
    skipped = {case for case, result in results.items() if result.outcome == "skipped"}
    return [case for case in order if case not in skipped][:size]


def likely_cost(case):
    """The product of the three largest numbers in a case's name, which are mostly its shapes."""
    numbers = sorted(map(int, re.findall(r"(?<![\d.])\d{1,6}(?!\d)", case.partition("[")[2])))
    return math.prod(max(number, 1) for number in numbers[-3:])
