"""Makes a pytest item of each case in a ``test_*.nki.yaml`` file, for each device."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiError
from pytest_nki.plugin.states import run_of
from pytest_nki.plugin.usage import DEVICE_NAME


def collect_file(parent: pytest.Collector, path: Path) -> pytest.Collector | None:
    if path.name.startswith("test_") or parent.session.isinitpath(path):
        return CaseFile.from_parent(parent, path=path)
    if any(map(parent.session.isinitpath, path.parents)):
        run_of(parent.config).notices_outside_tests.append(
            f"{display_path(path)} was not collected: name it test_{path.name}, or pass its path"
        )
    return None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from pytest_nki.plugin.yaml_cases.cases import read_cases
        from pytest_nki.plugin.yaml_cases.item import CaseItem

        run = run_of(self.config)
        devices = run.device_names
        for case in read_cases(self.path, self.config.rootpath, run.runner):
            for device in devices:
                name = case.name(device if len(devices) > 1 else "")
                item = CaseItem.from_parent(self, name=name, case=case)
                item.stash[DEVICE_NAME] = device
                yield item

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, NkiError):
            return str(excinfo.value)
        return super().repr_failure(excinfo)
