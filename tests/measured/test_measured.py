"""The opt-in check of estimates against device times. See docs/contributing/testing.md."""

import os
from pathlib import Path

import pytest

from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.device import DEVICES
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.emulator.execute import execute
from tests.measured.figures import Result, figures_of
from tests.measured.rows import arguments_of, load_kernel, read_rows


def path_in(variable, what):
    value = os.environ.get(variable, "").strip()
    if not value:
        pytest.skip(f"set {variable} to {what}")
    path = Path(value).expanduser().absolute()
    if not path.exists():
        pytest.fail(f"{variable}={value} does not exist", pytrace=False)
    return path


def estimate(row, checkouts, folder):
    """Compile mode skips the arithmetic. These kernels ran on a device, so no rule stops one."""
    with provided_modules(even_over_sdk=True):
        kernel = resolve_kernel(load_kernel(row, checkouts, folder))
        args, kwargs = arguments_of(row)
        options, settings = LaunchOptions(allow=frozenset(WAIVABLE_CODES)), Settings(cost=True)
        device = DEVICES[row.device]
        result = execute(
            Launch(kernel, tuple(args), kwargs, device, Path, options, settings, "compile")
        )
    if result.errors:
        return Result(row, None, problem=result.errors[0].headline)
    return Result(row, result.cost.estimate.total_us, result.cost.is_lower_bound)


def test_estimates_are_close_to_device_times(tmp_path_factory, capsys):
    rows = read_rows(path_in("NKI_MEASURED_CSV", "a table of device times"))
    checkouts = path_in("NKI_MEASURED_CHECKOUTS", "a folder of clones of its repositories")
    assert rows, "the table is empty"
    results = []
    with capsys.disabled():
        print(f"\n{'kernel':58} {'device, us':>10} {'estimate':>10} {'ratio':>6}")
        for row in rows:
            results.append(estimate(row, checkouts, tmp_path_factory.mktemp("kernel")))
            print(results[-1], flush=True)
        figures = figures_of(results)
        print(f"\n{sum(each.estimate_us is not None for each in results)} of {len(rows)} estimated")
        print(*figures, sep="\n")
    assert any(figure.value is not None for figure in figures)
    assert [str(figure) for figure in figures if not figure.holds] == []
