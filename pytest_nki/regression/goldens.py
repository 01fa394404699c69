"""Checks an output against its golden, and decides what ``--nki-update`` may write."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_nki.artifacts.outputs import same_arrays
from pytest_nki.core.device import DEFAULT_DEVICE
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.dtypes import dtype_name
from pytest_nki.core.records import GoldenChange
from pytest_nki.regression.assertion import enforce, last_lnc
from pytest_nki.regression.comparison import Comparison, compare_pairs
from pytest_nki.regression.golden_files import Golden, Origin, read_golden
from pytest_nki.regression.pairing import ArrayPair, Misfit
from pytest_nki.regression.stored_names import own_golden_path


@dataclass(frozen=True)
class GoldenCheck:
    shared: Path
    output: Golden
    rtol: float | None
    atol: float | None

    @property
    def own(self) -> Path:
        return own_golden_path(self.shared, self.output.origin.device)

    @property
    def current(self) -> Path | None:
        """The file that this device reads. A broken link counts, so that it is reported."""
        return next((path for path in (self.own, self.shared) if os.path.lexists(path)), None)

    def verify(self, advice: str = "if the new output is right, run with --nki-update") -> None:
        __tracebackhide__ = True
        path = self.current
        if path is None:
            raise AssertionError(
                f"there is no golden {display_path(self.shared)} for {self.output.origin.device}\n"
                "   help: run with --nki-update to store this output, then commit the file"
            )
        self.verify_against(read_golden(path), path, advice)

    def verify_against(self, golden: Golden, path: Path, advice: str) -> None:
        __tracebackhide__ = True
        enforce(self._compare(golden), _footer(path, golden.origin, advice))

    def destination(self, *, among_devices: bool) -> Path | None:
        """The file in which to store the output, or None if the golden already stands for it.

        While several devices update at once, each writes only a file of its own, so their order
        does not matter; ``share`` merges those afterwards.
        """
        __tracebackhide__ = True
        path, origin = self.current, self.output.origin
        target = self.own if among_devices else self.shared
        if path is not None:
            stored = read_golden(path)
            comparison = self._compare(stored)
            if comparison.passed and (stored.origin.is_hardware or not origin.is_hardware):
                return None
            same_device = stored.origin.device == origin.device
            if path == self.own or not same_device:
                target = self.own
            if (
                stored.origin.is_hardware
                and not origin.is_hardware
                and (same_device or path == self.own)
            ):
                advice = (
                    f"output from the {origin.backend} does not replace a golden from hardware; "
                    "run --nki-update on hardware, or delete the file first"
                )
                enforce(comparison, _footer(path, stored.origin, advice))
        return target

    def change(self, root: Path) -> GoldenChange:
        """How the output differs from the golden that it is about to replace."""
        __tracebackhide__ = True
        name = Path(os.path.relpath(self.shared, root)).as_posix()
        if (path := self.current) is None:
            return GoldenChange(name)
        stored = read_golden(path)
        comparison = self._compare(stored)
        return GoldenChange(
            name,
            str(stored.origin),
            [f"{each.label}: {each.message}" for each in comparison.misfits],
            [each.record for each in comparison.mismatches],
        )

    def _compare(self, stored: Golden) -> Comparison:
        __tracebackhide__ = True
        return compare_pairs(self._pairs(stored), self.rtol, self.atol, True, last_lnc())

    def _pairs(self, stored: Golden) -> Iterator[ArrayPair | Misfit]:
        for label, actual in self.output.arrays.items():
            expected = stored.arrays.get(label)
            if expected is None:
                yield Misfit(label, f"the golden holds only {', '.join(stored.arrays)}")
            elif (got := dtype_name(actual.dtype)) != (wanted := dtype_name(expected.dtype)):
                yield Misfit(label, f"the dtype is {got}, but the golden's is {wanted}")
            else:
                yield ArrayPair(label, actual, expected)
        for label in stored.arrays:
            if label not in self.output.arrays:
                yield Misfit(label, "it is in the golden, but not in this output")


def _footer(path: Path, origin: Origin, advice: str) -> str:
    return f"\n   golden: {display_path(path)}, made on {origin}\n   help: {advice}"


def share(shared: Path, new: list[str], older: list[str], *, relied_on: bool) -> None:
    """After an update on several devices, keep one file for all the outputs that are the same.

    ``new`` and ``older`` name the devices with a golden of their own. ``relied_on`` says that
    some other device still reads the shared one. No step changes what a device of the run reads.
    """
    goldens = {device: read_golden(own_golden_path(shared, device)) for device in new + older}
    common = read_golden(shared) if os.path.lexists(shared) else None
    heir = None
    if common is None:
        # Only its maker can later replace it alone, so that should be the device people run most.
        heir = max(
            goldens, key=lambda name: (goldens[name].origin.is_hardware, name == DEFAULT_DEVICE)
        )
    elif not relied_on and common.origin.device in new:
        heir = common.origin.device
    if heir is not None:
        own_golden_path(shared, heir).replace(shared)
        common = goldens.pop(heir)
    for device, golden in goldens.items():
        if common and not golden.origin.is_hardware and same_arrays(golden.arrays, common.arrays):
            own_golden_path(shared, device).unlink()
