import standin

if "libnrt" in standin.host()["missing"]:
    raise ImportError("libnrt.so.1: cannot open shared object file: No such file or directory")

from standin.bindings import *  # noqa: F403

__version__ = "2.34.10"
