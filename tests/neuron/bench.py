"""Drives a back end directly, against the stand-ins."""

import itertools
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pytest_nki.core.device import device_on
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions, Settings

X = np.arange(32, dtype=np.float32).reshape(4, 8)
X.flags.writeable = False


class Bench:
    def __init__(self, backend, host, interpreters, root, cache_dir):
        self.backend, self.host, self.root = backend, host, root
        self.settings = Settings(
            root=root,
            compiler_python=interpreters.compiler,
            runtime_python=interpreters.runtime,
            cache_dir=cache_dir,
        )
        self.said = []
        self.folder = None
        self._numbers = itertools.count()

    def configure(self, **settings):
        self.settings = replace(self.settings, **settings)

    def launch(self, kernel, *args, kwargs=None, mode="run", neff=None, compiled=None, **options):
        folder = self.folder = self.root / f"launch-{next(self._numbers)}"

        def make_folder():
            folder.mkdir(exist_ok=True)
            return folder

        device = device_on(options.pop("device", self.host.settings["family"]), self.backend.name)
        return self.backend.run(
            Launch(
                kernel and resolve_kernel(kernel),
                args,
                kwargs or {},
                device,
                make_folder,
                LaunchOptions(**options),
                self.settings,
                mode,
                neff,
                compiled,
                "test_bench.py::test",
                self.said.append,
            )
        )

    def passes(self, *args, **options):
        result = self.launch(*args, **options)
        assert not result.errors, str(result.errors[0])
        return result

    def fails(self, *args, **options):
        result = self.launch(*args, **options)
        assert result.errors
        assert result.outputs is None
        return result.errors[0]


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
