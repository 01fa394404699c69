"""Rebuilding a kernel's returned value from a NEFF's outputs."""

import pytest

from pytest_nki.backends.neuron.returns import Layout, Returns, return_statements


def one_tuple(a):
    return (a + 1,)


def by_branch(a, both):
    def inner():
        return a, a, a

    if both:
        return a + 1, None, inner()
    return a + 1


def writes_but_returns_another(state, a):
    return a + 1


def through_a_helper(state, a):
    return by_branch(a, state)


def returns_nothing(a, out):
    out[...] = a


def misleading_names(a):
    output_0 = output_1 = a
    return output_1, output_0


@pytest.mark.parametrize(
    ("function", "outputs", "in_place", "expected"),
    [
        (one_tuple, ["output_0"], [], ("output_0",)),
        (by_branch, ["output_0"], [], "output_0"),
        (by_branch, ["output_2", "output_0"], [], ("output_0", None, "output_2")),
        (writes_but_returns_another, ["state", "output_0"], ["state"], "output_0"),
        (
            through_a_helper,
            ["output_2", "state", "output_0"],
            ["state"],
            ("output_0", "state", "output_2"),
        ),
        (through_a_helper, ["output_10", "output_9"], [], ("output_9", "output_10")),
        (returns_nothing, ["out"], ["out"], None),
        (misleading_names, ["output_0", "output_1"], [], ("output_0", "output_1")),
    ],
)
def test_the_source_gives_the_layout(function, outputs, in_place, expected):
    layout = Returns(return_statements(function)).layout(outputs, in_place)
    assert (layout.items if layout.is_tuple else layout.items[0]) == expected


def test_what_the_sdk_reported_wins_unless_the_runtime_has_other_names():
    returns = Returns([], Layout(True, ("b", None, "a")))
    assert returns.layout(["a", "b"], []) == Layout(True, ("b", None, "a"))
    assert returns.layout(["output0"], []) == Layout(False, ("output0",))


@pytest.mark.parametrize(
    ("outputs", "output_of", "expected"),
    [
        (["output_0", "state"], {"state": "state"}, (None, "state", "output_0")),
        (["output_2", "state"], {"state": "state"}, (None, "state", "output_2")),
        (["output_1", "output_0"], {"state": "output_0"}, (None, "output_0", "output_1")),
        (["output_1", "output_0"], {}, (None, "output_0", "output_1")),
        (
            ["log", "output_0", "state"],
            {"state": "state", "log": "log"},
            (None, "state", "output_0"),
        ),
        (["output_0"], {}, None),
    ],
)
def test_a_trace_fits_however_the_outputs_are_numbered(outputs, output_of, expected):
    layout = Returns(traced=Layout(True, (None, "state", ""))).as_traced(outputs, output_of)
    assert (layout and layout.items) == expected


def test_only_a_doubt_costs_a_trace():
    def doubts(function, *outputs):
        return Returns(return_statements(function)).leave_doubt(outputs)

    assert not doubts(misleading_names, "output_0", "output_1")
    assert doubts(misleading_names, "output_0")  # the other is None
    assert doubts(misleading_names)  # the NEFF cannot be read
    assert doubts(through_a_helper, "output_0")


def test_a_tuple_that_the_sdk_reported_is_not_cut_down_to_fit_the_source():
    reported = Layout(True, ("state", "output_0"))
    returns = Returns(return_statements(through_a_helper), reported)
    assert returns.layout(["state", "output_0"], ["state"]) == reported
