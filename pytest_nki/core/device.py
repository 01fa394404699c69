"""The four device families and their sizes."""

import re
from dataclasses import dataclass, replace

from pytest_nki.core.errors import setup_error
from pytest_nki.core.text import did_you_mean

_KIB = 1024
_GIB = 1024**3


@dataclass(frozen=True)
class Device:
    """A device family, and the back end that stands for it. Sizes are per partition."""

    name: str
    generation: int
    max_lnc: int
    sbuf_bytes: int
    psum_bytes: int = 16 * _KIB
    backend: str = "emulator"

    @property
    def usable_sbuf_bytes(self) -> int:
        """What the compiler leaves to a kernel: ``nl.tile_size.sbuf_fmax_bytes``."""
        return self.sbuf_bytes - 16 * _KIB - (8 if self.generation >= 3 else 0)

    def __str__(self) -> str:
        return self.name


DEVICES = {
    "inf2": Device("inf2", generation=2, max_lnc=1, sbuf_bytes=192 * _KIB),
    "trn1": Device("trn1", generation=2, max_lnc=1, sbuf_bytes=192 * _KIB),
    "trn2": Device("trn2", generation=3, max_lnc=2, sbuf_bytes=224 * _KIB),
    "trn3": Device("trn3", generation=4, max_lnc=2, sbuf_bytes=256 * _KIB),
}
DEFAULT_DEVICE = "trn2"
HBM_BYTES = {"inf2": 32 * _GIB, "trn1": 32 * _GIB, "trn2": 96 * _GIB, "trn3": 144 * _GIB}

# A family, or one of its instance types: trn1n.32xlarge, trn2u.48xlarge.
_INSTANCE_TYPE = re.compile(r"(inf2|trn[123])[nup]?(\.\d*xlarge)?")


def family_of(text: str) -> str | None:
    found = _INSTANCE_TYPE.fullmatch(text.strip().lower())
    return found.group(1) if found else None


def parse_device(text: object) -> str:
    family = family_of(text) if isinstance(text, str) else None
    if family is None:
        raise setup_error(
            "bad-setting",
            f"unknown device {text!r}{did_you_mean(text, DEVICES)}; "
            f"the devices are {', '.join(DEVICES)}",
        )
    return family


def device_on(name: str, backend: str) -> Device:
    return replace(DEVICES[name], backend=backend)
