"""The ``nki_golden`` fixture."""

from functools import partial
from pathlib import Path

import pytest

from pytest_nki.core.errors import setup_error
from pytest_nki.core.records import GoldenChange, TestRecord
from pytest_nki.plugin.device_matrix import device_asked_by, name_without_device
from pytest_nki.plugin.golden_ledger import GoldenUse, note_use
from pytest_nki.plugin.states import state_of
from pytest_nki.regression.golden_files import Golden, Origin, write_golden
from pytest_nki.regression.goldens import GoldenCheck
from pytest_nki.regression.pairing import named_arrays
from pytest_nki.regression.stored_names import shared_golden_path
from pytest_nki.regression.tolerance import checked_tolerance

_NAME_IS_TAKEN = "this test has already used that name; give each output its own"


def golden_fixture(request: pytest.FixtureRequest) -> "Goldens":
    return Goldens(request.node)


def stored_name(item: pytest.Item) -> str:
    """The test's name within its file, the same on every device and from every root folder."""
    # Not the node id, which xdist extends with the name of a group.
    chain = item.listchain()
    last_file = max(at for at, node in enumerate(chain) if isinstance(node, pytest.File))
    name = "::".join(node.name for node in chain[last_file + 1 :])
    if device_asked_by(item) is None:
        return name
    return name_without_device(name, state_of(item).device.name)


class Goldens:
    """The goldens of one test."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._unnamed = 0
        self._updated: dict[Path, tuple[Golden, Path] | None] = {}  # None: the stored one stays

    def __call__(
        self,
        value: object,
        name: str | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        """Compare ``value`` with the stored output; with ``--nki-update``, store it."""
        __tracebackhide__ = True
        if name is not None and not (isinstance(name, str) and name):
            raise setup_error(
                "bad-argument",
                f"a golden's name must be text, but it is {name!r:.60}",
                "nki_golden takes one output; assert_close compares two",
            )
        rtol, atol = checked_tolerance("rtol", rtol), checked_tolerance("atol", atol)
        arrays = named_arrays(value, "output")
        if not arrays:
            raise setup_error(
                "bad-argument",
                f"there is no array in {value!r:.60} to keep as a golden",
                "if the kernel writes to an argument, pass that argument",
            )
        self._unnamed += name is None
        state, test = state_of(self._item), stored_name(self._item)
        shared = shared_golden_path(self._item.path, test, name or self._unnamed)
        # nki.simulate runs on the CPU even in a test on hardware.
        last = next((each for each in reversed(state.record.launches) if each.executed), None)
        origin = Origin(
            test,
            state.device.name,
            last.backend if last else state.device.backend,
            last.versions if last else {},
        )
        check = GoldenCheck(shared, Golden(arrays, origin), rtol, atol)
        use = GoldenUse(str(shared), origin.device)
        if check.current:
            use.reads = "shared" if check.current == shared else "own"
        note_use(self._item, use)
        if not state.settings.update:
            check.verify()
            return
        if shared not in self._updated:
            use.among_devices = len(state.settings.devices) > 1 or _picks_its_device(self._item)
            self._updated[shared] = None
            if target := check.destination(among_devices=use.among_devices):
                # A copy, since the test may go on to change its arrays.
                golden = Golden({label: array.copy() for label, array in arrays.items()}, origin)
                self._updated[shared] = golden, target
                change = check.change(state.settings.root)
                state.updates.append(partial(_store, golden, target, use, change, state.record))
        # Comparing an output with itself still warns of a check that could not fail.
        if pending := self._updated[shared]:
            check.verify_against(*pending, _NAME_IS_TAKEN)
        else:
            check.verify(_NAME_IS_TAKEN)


def _store(
    golden: Golden, target: Path, use: GoldenUse, change: GoldenChange, record: TestRecord
) -> None:
    __tracebackhide__ = True
    write_golden(target, golden)
    record.golden_changes.append(change)
    use.change = change
    use.written = "rewritten" if use.reads == "own" else "new"
    use.reads = "shared" if target == Path(use.shared) else "own"


def _picks_its_device(item: pytest.Item) -> bool:
    return "nki_device" in getattr(getattr(item, "callspec", None), "params", ())
