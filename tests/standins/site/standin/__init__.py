"""What the stand-ins share: the imagined host's settings, and a journal of what they were asked.

They borrow the emulator to compute. Nothing that they do is evidence about a real device.
"""

import importlib.util
import json
import os
import signal
import sys
import time
from pathlib import Path

STATE = Path(os.environ["STANDIN_STATE"])


def host():
    return json.loads((STATE / "host.json").read_text())


def record(event, **facts):
    line = json.dumps({"event": event, "pid": os.getpid(), "at": time.monotonic(), **facts})
    with open(STATE / "journal.jsonl", "a") as journal:
        journal.write(line + "\n")


def misbehave(behaviour):
    """Fail as C code does: no Python handler runs."""
    if behaviour == "crash":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if behaviour in ("hang", "deaf"):
        if behaviour == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        record("hanging")
        time.sleep(600)
    if behaviour.startswith("sleep:"):
        time.sleep(float(behaviour[6:]))


def load_by_path(name, path):
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def borrow_emulator():
    load_by_path("pytest_nki", Path(host()["repository"], "pytest_nki", "__init__.py"))


def neff_builder():
    return load_by_path(
        "neff_builder", Path(host()["repository"], "tests/diagnostics/neff_builder.py")
    )
