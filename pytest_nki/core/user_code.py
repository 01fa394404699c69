"""Tells the user's code from ours, the SDK's, Python's and that of the libraries around them."""

import os
import re
from collections.abc import Iterable
from types import FrameType

from pytest_nki.core.diagnostic import SourceLine

NKI_PACKAGES = ("nki", "neuronxcc")
SDK_PACKAGES = {
    *NKI_PACKAGES,
    "jax_neuronx",
    "libneuronxla",
    "nrtpy",
    "spike",
    "torch_neuronx",
    "torch_xla",
}
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_TOOL_PACKAGES = r"(?:nki|neuronxcc|nrtpy|spike|torch\w*|jax\w*|libneuronxla|numpy|_pytest|pluggy)"
_NOT_USERS = re.compile(
    rf"-packages/{_TOOL_PACKAGES}/|^neuronx?cc/|(?:^|/)pytest_nki/|^<frozen"
    r"|/lib(?:64)?/python[\d.]+/(?!(?:site|dist)-packages/)"
)


def is_users_file(path: str) -> bool:
    """Goes by the path alone, so that it also serves for a log from another host."""
    return not _NOT_USERS.search(path.replace("\\", "/"))


def is_users_frame(frame: FrameType) -> bool:
    return package_of(frame) not in SDK_PACKAGES and is_users_file(frame.f_code.co_filename)


def is_installed(path: str | os.PathLike[str]) -> bool:
    """Whether the path lies in an environment's folder of installed packages."""
    return not _INSTALL_FOLDERS.isdisjoint(os.fspath(path).split(os.sep))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def last_line_of_user(outermost_first: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    """Takes each frame with its line, as ``traceback.walk_tb`` gives them."""
    for frame, line in reversed(list(outermost_first)):
        if is_users_frame(frame):
            return SourceLine.read(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None
