"""What a run was asked to do, resolved once."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nki.core.mutants import Alteration
from pytest_nki.core.revision import Revision


@dataclass(frozen=True)
class Settings:
    """Options that hold for a whole run. Paths are absolute."""

    root: Path = field(default_factory=Path.cwd)
    devices: tuple[str, ...] = ()  # empty: this host's family, else the default
    backend: str = "auto"
    require: str | None = None
    nki_version: str | None = None  # the release that the emulator is held to, such as "0.7"
    compile: bool = False
    compile_only: bool = False
    keep_artifacts: bool = False
    artifacts_dir: Path = field(default_factory=lambda: Path("nki-artifacts").absolute())
    compiler_python: str = sys.executable
    runtime_python: str = sys.executable
    cache_dir: Path | None = None  # None: the cache's default place
    no_cache: bool = False
    timeout: float | None = None
    compile_timeout: float | None = None
    profile: str | None = None
    allow: frozenset[str] = frozenset()
    update: bool = False
    against: Revision | None = None
    cost: bool = False
    mutate: bool = False
    alteration: Alteration | None = None  # set while --nki-mutate runs a test again
    json: Path | None = None
    html: Path | None = None


@dataclass(frozen=True)
class LaunchOptions:
    """Options of one launch: the run's, overlaid with the test's and with ``kernel[lnc]``."""

    lnc: int = 1
    timeout: float | None = None
    fail_on_nan: bool = False
    allow: frozenset[str] = frozenset()
    cc_flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    repeat: int = 1
