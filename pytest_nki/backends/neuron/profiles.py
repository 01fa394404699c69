"""``--nki-profile``: the variables for each process, and how to view what they produce."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from pytest_nki.backends.neuron.hardware import find_tool
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.launch import Launch

FOLDER_NAME = "profile"

_PREFIX = "NEURON_RT_INSPECT_"
_WARMUP = "NEURON_RT_INSPECT_DEVICE_PROFILE_NUM_WARMUP"
_DEVICE_PROFILE = {"system": "0", "device": "1", "session": "session", "full": "1"}
_MOST_WARMUPS = 10_000


def for_compiler(mode: str | None) -> dict[str, str]:
    # NEURON_FRAMEWORK_DEBUG and the XLA variables concern only frameworks, and none is involved.
    return {"NKI_DEBUG_INFO": "True"} if mode == "full" else {}


def for_runtime(launch: Launch, variables: Mapping[str, str]) -> dict[str, str]:
    """The runtime's variables with profiling on. Refuses those that would spoil the profile."""
    mode = launch.settings.profile or ""
    if mode not in _DEVICE_PROFILE:
        raise setup_error(
            "bad-setting", f"--nki-profile must be one of {', '.join(_DEVICE_PROFILE)}"
        )
    ours = {f"{_PREFIX}ENABLE": "1", f"{_PREFIX}DEVICE_PROFILE": _DEVICE_PROFILE[mode]}
    if mode == "system":
        ours[f"{_PREFIX}SYSTEM_PROFILE"] = "1"
    if mode == "full":
        ours["NEURON_RT_ENABLE_DGE_NOTIFICATIONS"] = "1"
    for name, value in ours.items():
        if name.startswith(_PREFIX) and variables.get(name, value).replace("model", "1") != value:
            raise _conflict(mode, name, variables[name], f"it needs {value}")
    warmup = variables.get(_WARMUP, "0")
    if not warmup.isdecimal() or int(warmup) > _MOST_WARMUPS:
        raise _conflict(mode, _WARMUP, warmup, f"that is no count up to {_MOST_WARMUPS:,}")
    if int(warmup) and _DEVICE_PROFILE[mode] != "1":
        raise _conflict(mode, _WARMUP, warmup, "only device and full profiles have a warm-up")
    if cores := variables.get(f"{_PREFIX}EVENT_FILTER_NC"):
        raise _conflict(mode, f"{_PREFIX}EVENT_FILTER_NC", cores, "the test may get another core")
    # AWS's remedy for a timeout is to turn the notifications off, so there the user's value wins.
    output = {f"{_PREFIX}OUTPUT_DIR": str(launch.folder().absolute() / FOLDER_NAME)}
    return ours | dict(variables) | output


def switched_off(variables: Mapping[str, str]) -> dict[str, str]:
    """Device timing uses the runtime's tracing too, so it never runs beside a profile."""
    return {name: text for name, text in variables.items() if not name.startswith(_PREFIX)}


def executions(variables: Mapping[str, str]) -> int:
    """The runtime profiles the execution after the warm-up."""
    return 1 + int(variables.get(_WARMUP, "0"))


def how_to_view(launch: Launch) -> str:
    folder = launch.folder()
    written = sorted(path for path in (folder / FOLDER_NAME).rglob("*") if path.is_file())
    if not written:
        return f"the runtime wrote no profile of {launch.name}"
    older_tool_only = find_tool("neuron-profile") and not find_tool("neuron-explorer")
    tool = "neuron-profile" if older_tool_only else "neuron-explorer"
    traces = [path for path in written if path.suffix == ".ntff"]
    words: list[str | Path] = ["-d", folder / FOLDER_NAME]
    if len(traces) == 1 and launch.settings.profile != "session":
        words = ["-n", folder / "kernel.neff", "-s", traces[0]]
    if launch.settings.profile == "full":
        words += ["--nki-source-root", launch.settings.root]
    command = shlex.join([tool, "view", *map(display_path, words)])
    return f"profile of {launch.name}: {command}"


def _conflict(mode: str, name: str, value: str, reason: str) -> NkiSetupError:
    return setup_error(
        "bad-setting",
        f"--nki-profile={mode} conflicts with {name}={value}: {reason}",
        f"unset {name}",
    )
