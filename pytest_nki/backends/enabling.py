"""``pytest_nki.enable()``: the emulator for a script, a REPL or a notebook."""

import atexit
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from pytest_nki.backends.caller import Caller
from pytest_nki.backends.import_hook import provided_modules, sdk_installed
from pytest_nki.backends.runner import Runner
from pytest_nki.core.device import DEFAULT_DEVICE, parse_device
from pytest_nki.core.launcher import current_launcher, launching_with
from pytest_nki.core.settings import Settings

_modules = ExitStack()
_launching = ExitStack()
atexit.register(_modules.close)  # Left to the collector, it would run when imports are gone.
atexit.register(_launching.close)


def enable(device: str = DEFAULT_DEVICE) -> None:
    """Make ``import nki`` work in this process, and run its kernels on the emulator as ``device``.

    Call it again to change the device. It leaves an installed Neuron SDK in charge, and likewise
    a pytest run that is already launching kernels.
    """
    __tracebackhide__ = True
    name = parse_device(device)
    if sdk_installed():
        _say("the Neuron SDK is installed, so `nki` is AWS's and enable() changes nothing")
        return
    _modules.enter_context(provided_modules())
    _launching.close()
    if current_launcher() is not None:
        return
    runner = _launching.enter_context(
        closing(Runner(Settings(devices=(name,), backend="emulator")))
    )
    scratch = Path(_launching.enter_context(tempfile.TemporaryDirectory(prefix="pytest-nki-")))
    _launching.enter_context(launching_with(Caller(runner, runner.device(), lambda: scratch)))
    _say(f"kernels run on the emulator (not hardware), as {name}")


def _say(message: str) -> None:
    print(f"pytest-nki: {message}", file=sys.stderr)
