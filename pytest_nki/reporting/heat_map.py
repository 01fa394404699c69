"""Draws where a mismatch lies, as a PNG small enough to embed by the thousand."""

import base64
import struct
import zlib

from pytest_nki.core.records import MismatchRecord
from pytest_nki.reporting.markup import escape

_RED = bytes((225, 45, 45))
_FAINTEST = 90  # one wrong element in a large cell must still show
_RGBA = 6


def heat_map_figure(mismatch: MismatchRecord) -> str:
    shares = mismatch.heat_map
    height, width = len(shares), max(map(len, shares), default=0)
    if not width:
        return ""
    image = base64.b64encode(_png(shares, width)).decode()
    scale = max(1, min(24, 512 // width, 256 // height))
    caption = (
        f"Output of shape {mismatch.shape}, first element at the top left. "
        f"A cell is {' x '.join(map(str, mismatch.cell_shape))} elements; "
        "the redder, the more of them are wrong."
    )
    return (
        f'<figure><img src="data:image/png;base64,{image}" width="{width * scale}" '
        f'height="{height * scale}" alt="Heat map: {escape(mismatch.summary)}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def _png(shares: list[list[float]], width: int) -> bytes:
    scanlines = b"".join(
        b"\0" + b"".join(map(_pixel, row)).ljust(4 * width, b"\0") for row in shares
    )
    header = struct.pack(">IIBBBBB", width, len(shares), 8, _RGBA, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _pixel(share: float) -> bytes:
    """Correct cells are transparent, so that the map suits a light page and a dark one."""
    opacity = _FAINTEST + round((255 - _FAINTEST) * min(share, 1.0)) if share > 0 else 0
    return _RED + bytes((opacity,))
