"""Runs a test once per device, and finds the device of each resulting item."""

import pytest

from pytest_nki.plugin.usage import DEVICE, DEVICE_NAME, accept_device_parameter, uses_plugin


def run_once_per_device(metafunc: pytest.Metafunc, device_names: tuple[str, ...]) -> None:
    marks = list(metafunc.definition.iter_markers())
    for grid in metafunc.definition.iter_markers("parametrize"):
        cases = grid.args[1] if len(grid.args) > 1 else grid.kwargs.get("argvalues")
        if isinstance(cases, list | tuple):
            marks += [mark for case in cases if _is_param(case) for mark in case.marks]
    if uses_plugin(metafunc.fixturenames, marks):
        accept_device_parameter(metafunc)
        metafunc.parametrize(DEVICE, list(device_names), indirect=True)


def _is_param(case: object) -> bool:
    return isinstance(case, type(pytest.param()))


def device_asked_by(item: pytest.Item) -> object:
    """None if the item names no device, and so runs on the first."""
    if DEVICE_NAME in item.stash:
        return item.stash[DEVICE_NAME]
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(DEVICE) if callspec else None


def row_name(item: pytest.Item, device_name: str) -> str:
    """The node id, less what differs between devices and between ways to distribute a run."""
    nodeid = item.nodeid
    if not nodeid.endswith(item.name) and f"{item.name}@" in nodeid:
        nodeid = nodeid[: nodeid.rindex(f"{item.name}@")] + item.name  # xdist's group
    return nodeid if device_asked_by(item) is None else name_without_device(nodeid, device_name)


def name_without_device(nodeid: str, device_name: str) -> str:
    if nodeid.endswith(f"-{device_name}]"):
        return nodeid.removesuffix(f"-{device_name}]") + "]"
    return nodeid.removesuffix(f"[{device_name}]")
