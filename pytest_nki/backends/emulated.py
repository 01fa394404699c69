"""The emulator as a back end."""

from functools import cached_property
from typing import TYPE_CHECKING

from pytest_nki.backends.emulating import emulate_here
from pytest_nki.backends.import_hook import sdk_installed
from pytest_nki.core.codes import OWN_CODES
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.releases import declared_version
from pytest_nki.core.settings import Settings

if TYPE_CHECKING:
    from pytest_nki.backends.workers.emulator import EmulatorWorker

_MODELLED_STATUSES = frozenset(
    {"NRT_EXEC_COMPLETED_WITH_NUM_ERR", "NRT_EXEC_OOB", "NRT_RESOURCE", "NRT_TIMEOUT"}
)


class EmulatorBackend:
    name = "emulator"

    @cached_property
    def _worker(self) -> "EmulatorWorker | None":
        # An installed SDK owns the name `nki` in this process.
        if not sdk_installed():
            return None
        from pytest_nki.backends.workers.emulator import EmulatorWorker

        return EmulatorWorker()

    def run(self, launch: Launch) -> LaunchResult:
        __tracebackhide__ = True
        return emulate_here(launch) if self._worker is None else self._worker.run(launch)

    def looks_for(self, code: str) -> bool:
        return code in OWN_CODES or code in _MODELLED_STATUSES

    def nki_version(self, settings: Settings) -> str:
        return declared_version(settings.nki_version)

    def close(self) -> None:
        if worker := vars(self).pop("_worker", None):
            worker.close()
