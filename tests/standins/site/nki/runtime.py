import standin

if "libnrt" in standin.host()["missing"]:
    raise ImportError("nki.runtime is not available on this platform")

from standin.bindings import *  # noqa: F403
