"""``nl.device_print`` on a device, where the runtime writes each tile to a folder."""

import shutil
from pathlib import Path

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.files import safe_name
from pytest_nki.core.launch import Launch
from pytest_nki.core.text import plural, printable

VARIABLE = "NEURON_RT_DEBUG_OUTPUT_DIR"

_FILES_LISTED = 20


def fresh_folder(launch: Launch) -> Path:
    """An empty folder for the prints, outside the launch's, which goes if the test passes."""
    test = safe_name(launch.test_id or launch.name)
    folder = launch.settings.artifacts_dir / "device-print" / test / launch.folder().name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def show(launch: Launch, folder: Path) -> str:
    """List the files in the test's output, and return a line for the summary.

    AWS documents the folders, but not the format of what is in them.
    """
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for path in files[:_FILES_LISTED]:
        print(printable(f"nl.device_print wrote {display_path(path)}"))
    written = plural(len(files), "file")
    return f"nl.device_print in {launch.name} left {written} in {display_path(folder)}"
