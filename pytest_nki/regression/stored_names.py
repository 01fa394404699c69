"""Where a test's goldens and baselines lie. These names are part of the stored format."""

import re
from pathlib import Path

from pytest_nki.core.files import safe_name

GOLDENS_FOLDER = "nki_goldens"
BASELINES_FOLDER = "nki_baselines"


def baseline_path(module: Path, test: str) -> Path:
    return module.parent / BASELINES_FOLDER / module.stem / f"{safe_name(test)}.yaml"


def golden_folder(module: Path) -> Path:
    return module.parent / GOLDENS_FOLDER / module.stem


def shared_golden_path(module: Path, test: str, name: str | int) -> Path:
    """``name`` is the user's, or a number that counts the test's unnamed goldens from 1."""
    # safe_name writes none of the separators, so no two goldens can meet in one file.
    suffix = f"~{safe_name(name)}" if isinstance(name, str) else "" if name == 1 else f",{name}"
    return golden_folder(module) / f"{safe_name(test)}{suffix}.npz"


def own_golden_path(shared: Path, device: str) -> Path:
    return shared.with_name(f"{shared.stem}@{device}.npz")


def split_golden_path(path: Path) -> tuple[str, Path, str | None]:
    """The test's part of the file name, the shared golden, and the device if it has its own."""
    stem, _, device = path.stem.partition("@")
    return re.split("[~,]", stem)[0], path.with_name(f"{stem}.npz"), device or None
