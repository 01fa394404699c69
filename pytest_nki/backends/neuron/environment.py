"""The variables of the SDK's processes: the user's, with ours laid over them."""

import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from pytest_nki.backends.neuron.hardware import NEURON_HOME
from pytest_nki.backends.workers.named_files import anchored
from pytest_nki.backends.workers.process import inherited_environment
from pytest_nki.core.errors import setup_error
from pytest_nki.core.launch import Launch

DUMP_DIRECTORY = "NEURON_RT_LOCAL_CORE_DUMP_DIRECTORY"
DUMP_UPLOAD = "NEURON_RT_S3_CORE_DUMP_PREFIX"
DUMP_FOLDER_NAME = "core-dump"

_DEFAULT_EXECUTION_TIMEOUT_S = 30
_NO_SUCH_CORE = "65535"
_SET_ANOTHER_WAY = {
    "NEURON_PLATFORM_TARGET_OVERRIDE": "use --nki-device",
    "NKI_ARTIFACTS_DIR": "use --nki-artifacts-dir and --nki-keep-artifacts",
    "NKI_SIMULATOR": "use --nki-backend=simulator",
}
_SET_BY_THE_LEASE = (
    "NEURON_LOGICAL_NC_CONFIG",
    "NEURON_RT_NUM_CORES",
    "NEURON_RT_VIRTUAL_CORE_SIZE",
    "NEURON_RT_VISIBLE_CORES",
)
_SDK_CACHES = ("NEURON_COMPILE_CACHE_URL", "NKI_COMPILE_CACHE_URL", "NKI_TRACE_CACHE_URL")
_SDK_CACHES_OFF = {"NKI_DISABLE_COMPILE_CACHE": "1", "NKI_ENABLE_TRACE_CACHE": "0"}
_TARGET_OR_LNC_FLAG = re.compile(
    r"(--target|--lnc|-lnc|--logical-nc-config)(?:[= ]\s*(\S+))?(?!\S)"
)


def _asked_for(launch: Launch) -> dict[str, str]:
    """The SDK's variables as they are now, and everything that the test's ``env=`` sets."""
    for name, instead in _SET_ANOTHER_WAY.items():
        if name in launch.options.env:
            raise setup_error("bad-setting", f"env= cannot set {name}", instead)
    prefixes = ("NEURON_", "NKI_", "XLA_")
    inherited = {name: os.environ[name] for name in os.environ if name.startswith(prefixes)}
    for name in (*_SET_ANOTHER_WAY, *_SDK_CACHES):
        inherited.pop(name, None)
    asked = inherited | launch.options.env
    asked.pop("NEURON_LOGICAL_NC_CONFIG", None)  # the launch's LNC has taken it into account
    return asked


def compile_variables(launch: Launch) -> dict[str, str]:
    """Whatever may change the NEFF, and nothing that differs from host to host."""
    asked = _asked_for(launch)
    variables = {name: asked[name] for name in asked if not name.startswith("NEURON_RT_")}
    flags = [variables.pop("NEURON_CC_FLAGS", ""), *map(_as_one_word, launch.options.cc_flags)]
    if text := _without_target_and_lnc(" ".join(flags), launch):
        variables["NEURON_CC_FLAGS"] = text
    return (
        variables
        | _SDK_CACHES_OFF
        | {
            "NEURON_PLATFORM_TARGET_OVERRIDE": launch.device.name,
            "NEURON_LOGICAL_NC_CONFIG": str(launch.options.lnc),
        }
    )


def _as_one_word(flag: str) -> str:
    """Quote a value that holds spaces. ``--flag value`` in one string still means two words."""
    is_one = re.fullmatch(r"(-[^\s=]+=|(?!-))[^'\"]*\s[^'\"]*", flag)
    return shlex.quote(flag) if is_one else flag


def _without_target_and_lnc(flags: str, launch: Launch) -> str:
    try:
        shlex.split(flags)
    except ValueError as error:
        raise setup_error(
            "bad-setting", f"cannot read the compiler flags {flags!r}: {error}"
        ) from None
    for flag, value in _TARGET_OR_LNC_FLAG.findall(flags):
        wanted = launch.device.name if flag == "--target" else str(launch.options.lnc)
        if value.strip("'\"") != wanted:
            raise setup_error(
                "bad-setting",
                f"the compiler flag {flag} {value} contradicts this launch, which is for "
                f"{launch.device.name} at LNC {launch.options.lnc}",
                "take it out of NEURON_CC_FLAGS or cc_flags; --nki-device and kernel[2] set these",
            )
    return _TARGET_OR_LNC_FLAG.sub("", flags).strip()


def runtime_variables(launch: Launch, lnc: int) -> dict[str, str]:
    """A warm worker serves a launch only if these are the same as its own."""
    variables = _asked_for(launch)
    # Otherwise every expected fault would upload a dump, and a wedged core would stay so.
    variables[DUMP_UPLOAD] = ""
    for name in (DUMP_DIRECTORY, "NEURON_RT_RESET_CORES"):
        variables.pop(name, None)
    variables |= launch.options.env
    for name in _SET_BY_THE_LEASE:
        variables.pop(name, None)
    if launch.device.max_lnc > 1:
        variables["NEURON_LOGICAL_NC_CONFIG"] = str(lnc)
    if (timeout := launch.options.timeout or launch.settings.timeout) is not None:
        variables["NEURON_RT_EXEC_TIMEOUT"] = str(math.ceil(min(timeout, 2**31 - 1)))
    if launch.options.fail_on_nan:
        variables["NEURON_FAIL_ON_NAN"] = "1"
    return anchored(variables)


def allows_older_neffs(launch: Launch) -> bool:
    return _asked_for(launch).get("NEURON_RT_ALLOW_LEGACY_NEFF", "").upper() in ("1", "TRUE")


def execution_timeout(variables: Mapping[str, str]) -> int:
    text = variables.get("NEURON_RT_EXEC_TIMEOUT", "").strip()
    return (int(text) if text.isdecimal() else 0) or _DEFAULT_EXECUTION_TIMEOUT_S


def process_environment(python: str, variables: Mapping[str, str]) -> dict[str, str]:
    """The whole environment of a process that may use no core."""
    environment = {
        name: text
        for name, text in inherited_environment(python).items()
        if not name.startswith(("NEURON_", "NKI_"))
    }
    for name, folder in (("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")):
        if (NEURON_HOME / folder).is_dir():
            entries = [environment.get(name), str(NEURON_HOME / folder)]
            environment[name] = os.pathsep.join(filter(None, entries))
    no_core = {"NEURON_RT_VISIBLE_CORES": _NO_SUCH_CORE, DUMP_DIRECTORY: "", DUMP_UPLOAD: ""}
    return environment | no_core | anchored(variables)


def private_places(scratch: Path) -> dict[str, str]:
    return {name: str(scratch / name.lower()) for name in _SDK_CACHES} | {"TMPDIR": str(scratch)}
