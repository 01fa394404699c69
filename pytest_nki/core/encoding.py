"""Tells how a text file was saved."""

import math

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def encoding_of(data: bytes) -> str:
    # Logs and YAML are full of symbols, so no reading is refused for looking unlike prose.
    match = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return match.encoding if match else "utf_8"
