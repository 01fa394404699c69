"""One test's baselines on disk: readable YAML, by device and then by back end."""

import hashlib
import os
import tempfile
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import yaml

from pytest_nki.core.device import DEVICES
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error
from pytest_nki.core.estimate import ENGINES
from pytest_nki.core.files import write_text
from pytest_nki.core.launch import Counts, Timing
from pytest_nki.core.plain_data import to_plain
from pytest_nki.regression.estimates import StoredEstimate
from pytest_nki.regression.yaml_files.comments import with_comments_of
from pytest_nki.regression.yaml_files.node import Node
from pytest_nki.regression.yaml_files.reader import check_version, read_yaml

VERSION = 2

_HEADER_START = "# Written by pytest --nki-update. `counts` are exact"
_HEADER = f"{_HEADER_START}; an `estimate` is a model's, not measured."
_HEADERS = (_HEADER, f"{_HEADER_START} and are not times.")  # of this format and of the first
_TOTALS = ("dma_transfers", "dma_bytes", "matmul_operations", "peak_sbuf_bytes", "peak_psum_bytes")
_TIMING_KEYS = tuple(each.name for each in fields(Timing))


@dataclass(frozen=True)
class Measurement:
    kernel: str
    lnc: int
    counts: Counts | None = None
    timing: Timing | None = None
    versions: dict[str, str] = field(default_factory=dict)
    estimate: StoredEstimate | None = None

    def as_stored(self) -> "Measurement":
        """Without kernel lines and the emulator's version, which change while the cost does not."""
        counts = self.counts
        if counts:
            used = {name: count for name, count in sorted(counts.instructions.items()) if count}
            counts = replace(counts, instructions=used, by_line=())
        return replace(self, counts=counts, versions=self.versions if self.timing else {})


# By device and back end, one measurement for each call of nki_benchmark.
Baselines = dict[str, dict[str, list[Measurement]]]


def read_baselines(path: Path) -> Baselines:
    __tracebackhide__ = True
    if not os.path.lexists(path):
        return {}
    document = read_yaml(path)
    check_version(document.mapping(), VERSION)
    top = document.mapping(("version", "test", "devices"), required=("version", "devices"))
    return {
        device: {
            backend: [_measurement(call) for call in calls.items()]
            for backend, calls in backends.mapping().items()
        }
        for device, backends in top["devices"].mapping(DEVICES).items()
    }


def _measurement(node: Node) -> Measurement:
    keys = ("kernel", "lnc", "counts", "timing", "versions", "estimate")
    entry = node.mapping(keys, required=("kernel", "lnc"))
    if "counts" not in entry and "timing" not in entry:
        raise node.error("`counts` or `timing` is missing")
    versions = entry["versions"].mapping() if "versions" in entry else {}
    return Measurement(
        entry["kernel"].text(),
        entry["lnc"].integer(least=1),
        _counts(entry["counts"]) if "counts" in entry else None,
        _timing(entry["timing"]) if "timing" in entry else None,
        {name: version.text() for name, version in versions.items()},
        _estimate(entry["estimate"]) if "estimate" in entry else None,
    )


def _estimate(node: Node) -> StoredEstimate:
    keys = [each.name for each in fields(StoredEstimate)]
    entry = node.mapping(keys, required=keys)
    busy = [
        {engine: time.number(least=0) for engine, time in core.mapping(ENGINES).items()}
        for core in entry["busy_us"].items()
    ]
    lines = {
        engine: [time.number(least=0) for time in times.items()]
        for engine, times in entry["lines_us"].mapping(ENGINES).items()
    }
    model, total_us = entry["model"].integer(least=1), entry["total_us"].number(least=0)
    return StoredEstimate(model, total_us, busy, lines)


def _counts(node: Node) -> Counts:
    entry = node.mapping(("instructions", *_TOTALS), required=("instructions", *_TOTALS))
    engines = {
        name: each.integer(least=0) for name, each in entry["instructions"].mapping().items()
    }
    totals: dict[str, Any] = {name: entry[name].integer(least=0) for name in _TOTALS}
    return Counts(engines, **totals)


def _timing(node: Node) -> Timing:
    entry = node.mapping(_TIMING_KEYS, required=[key for key in _TIMING_KEYS if key != "cores"])
    times = {name: entry[name].number(least=0) for name in _TIMING_KEYS if name.endswith("_ms")}
    cores = entry["cores"].integer(least=1) if "cores" in entry else 1
    return Timing(**times, iterations=entry["iterations"].integer(least=0), cores=cores)


def store_baseline(
    path: Path, test: str, device: str, backend: str, calls: list[Measurement]
) -> None:
    """Replace one device's and back end's measurements, and keep all the others."""
    __tracebackhide__ = True
    from filelock import FileLock

    try:
        with FileLock(_lock_for(path)):
            baselines = read_baselines(path)
            baselines.setdefault(device, {})[backend] = calls
            text = _render(test, baselines)
            if os.path.lexists(path):
                earlier = [line for line in read_yaml(path).source.lines if line not in _HEADERS]
                text = with_comments_of("\n".join(earlier), text)
            write_text(path, f"{_HEADER}\n{text}")
    except OSError as error:
        message = f"cannot write {display_path(path)}: {error.strerror or error}"
        raise setup_error("bad-stored-file", message) from None


def _lock_for(path: Path) -> Path:
    """Not beside the file, where it would end up in version control."""
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    # One of 256, so that lock files do not pile up.
    return Path(tempfile.gettempdir(), f"pytest-nki-baseline-{os.getuid()}-{digest[:2]}.lock")


def _render(test: str, baselines: Baselines) -> str:
    devices = {
        device: {backend: list(map(_plain, calls)) for backend, calls in sorted(backends.items())}
        for device, backends in sorted(baselines.items())
    }
    document = {"version": VERSION, "test": test, "devices": devices}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=200)


class _Dumper(yaml.SafeDumper):
    """Writes a list of numbers on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        numbers = all(isinstance(item, float) for item in sequence)
        return super().represent_sequence(tag, sequence, numbers)


def _plain(measurement: Measurement) -> dict[str, Any]:
    entry = {name: value for name, value in to_plain(measurement.as_stored()).items() if value}
    entry.get("counts", {}).pop("by_line", None)
    if measurement.timing and measurement.timing.cores == 1:
        del entry["timing"]["cores"]
    return entry
