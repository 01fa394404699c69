"""The passes of an affine_range must not depend on each other."""

import pytest

from tests.legacy.support import launch, line_of, nki, nl, numbers, output

X = numbers(4, 8, 16)


def found(kernel):
    return [(each.severity, line_of(each)) for each in launch(nki.jit(kernel), X).diagnostics]


@pytest.mark.parametrize("loop", [nl.affine_range, nl.sequential_range])
def test_a_running_sum_by_assignment(loop):
    def kernel(x):
        total = nl.zeros((8, 16), x.dtype)
        for i in loop(4):
            total[...] = nl.add(total, nl.load(x[i]))
        return output(total)

    line = "total[...] = nl.add(total, nl.load(x[i]))"
    assert found(kernel)[:1] == ([("error", line)] if loop is nl.affine_range else [])


def test_every_pass_stores_to_one_place():
    def kernel(x):
        result = nl.ndarray((4, 8, 16), x.dtype, buffer=nl.shared_hbm)
        for i in nl.affine_range(4):
            for j in nl.affine_range(4):
                nl.store(result[i], nl.load(x[j]))
        return result

    assert found(kernel) == [("error", "nl.store(result[i], nl.load(x[j]))")]


def test_a_pass_reads_what_the_last_one_wrote():
    def kernel(x):
        sums = nl.zeros((8, 5), x.dtype)
        for i in nl.affine_range(4):
            sums[:, i + 1 : i + 2] = nl.add(sums[:, i : i + 1], 1.0)
        return output(sums)

    assert found(kernel) == [
        ("warning", "sums[:, i + 1 : i + 2] = nl.add(sums[:, i : i + 1], 1.0)")
    ]


def test_reductions_and_tiles_of_one_pass_are_independent():
    def kernel(x):
        total, largest = nl.zeros((8, 16), x.dtype), nl.zeros((8, 16), x.dtype)
        for i in nl.affine_range(4):
            own = nl.ndarray((8, 16), x.dtype)
            own[...] = nl.load(x[i])
            total[...] += own
            largest[...] = nl.loop_reduce(own, nl.maximum, loop_indices=[i])
        return output(nl.add(total, largest))

    assert found(kernel) == []


@pytest.mark.parametrize(("through", "expected"), [(nl.copy, ["start-partition"]), (None, [])])
def test_only_a_dma_may_assign_to_any_partition(through, expected):
    def kernel(x):
        tile = nl.ndarray((4, 16), x.dtype)
        for i in nl.affine_range(4):
            row = nl.load(x[i, 0:1, :])
            tile[i : i + 1, :] = through(row) if through else row
        return output(tile)

    assert [each.code for each in launch(nki.jit(kernel), X).diagnostics] == expected
