"""NKI's releases, and the one table of what differs between them.

A release is a string such as "0.6". Where a function takes ``None``, no release was chosen: the
emulator then declares 0.6, and runs the older and newer forms too.

Sources: AWS's release notes and migration guide for NKI, and its API reference at each release.
"""

import re
from dataclasses import dataclass

from pytest_nki.core.errors import setup_error

RELEASES = ("0.2", "0.3", "0.4", "0.5", "0.6", "0.7", "0.8")
OLDEST, DECLARED, NEWEST = RELEASES[0], "0.6", RELEASES[-1]
SDK_OF = {release: f"2.{28 + position}" for position, release in enumerate(RELEASES)}

_NUMBERS = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:[.+a-z][\w.+]*)?")


@dataclass(frozen=True)
class Span:
    """The releases in which a name exists or a rule holds. Both ends are included."""

    since: str = OLDEST
    until: str = NEWEST

    def covers(self, release: str | None) -> bool:
        """With no release chosen: whether it covers both the declared one and the newest."""
        if release is None:
            return self.covers(DECLARED) and self.covers(NEWEST)
        return RELEASES.index(self.since) <= RELEASES.index(release) <= RELEASES.index(self.until)

    def __str__(self) -> str:
        if self.since == self.until:
            return f"since NKI {self.since}" if self.since == NEWEST else f"in NKI {self.since}"
        if self.until == NEWEST:
            return f"since NKI {self.since}"
        if self.since == OLDEST:
            return f"until NKI {self.until}"
        return f"from NKI {self.since} until NKI {self.until}"


# Rules: the releases that refuse a form.
OUTPUT_NEEDS_SHARED_HBM = Span(since="0.3")
DMA_CANNOT_READ_PSUM = Span(since="0.3")
HWDGE_NEEDS_EQUAL_DTYPES = Span(since="0.3")
NO_STRING_FOR_BUFFER = Span(since="0.3")
NO_INTEGER_FOR_ENUM = Span(since="0.3")
MEMSET_NEEDS_MATCHING_TYPE = Span(since="0.3")
NO_LIST_ARGUMENTS = Span(since="0.3")
SENDRECV_NEEDS_16_PARTITIONS = Span(until="0.3")
DMA_TRANSPOSE_NEEDS_EQUAL_RANKS = Span(since="0.4")
LOOP_INDEX_IS_READ_ONLY = Span(since="0.4")
RSQRT_CANNOT_READ_PSUM = Span(since="0.5")
HWDGE_TRANSPOSE_NEEDS_16_ROWS = Span(until="0.5")
BARRIER_NEEDS_TWO_CORES = Span(until="0.6")
PYTHON_SUBSET = Span(until="0.6")
NO_KEYWORD_ONLY_PARAMETERS = Span(since="0.3", until="0.6")
NO_LOOP_BODIES = Span(until="0.5")  # from 0.6 an inner function may be the body of a loop
NO_IS_OPERATOR = Span(since="0.3", until="0.6")
NO_PYTHON_LOOP_ON_REGISTER = Span(since="0.7")
SCALAR_LOAD_NEEDS_SCRATCH = Span(since="0.8")
NO_LEGACY_API = Span(since="0.8")

# AWS's known issues: the releases whose notes list them.
KNOWN_ISSUES_OF_NL = Span(since="0.3")

# Behaviour: the releases that compute or decide this way.
AXIS_1_IS_THE_LAST_AXIS = Span(until="0.2")
RANGE_SELECT_IGNORES_REDUCE_CMD = Span(until="0.2")
COPY_ROUNDS_THROUGH_FLOAT32 = Span(since="0.3", until="0.5")
MX_SCALE_IS_DOUBLED = Span(since="0.5")
OBJECTS_COMPARE_BY_FIELDS = Span(until="0.6")
LOOP_INDEX_IS_A_SCALAR = Span(since="0.7")


def parse_release(value: object) -> str:
    """The release that a user wrote as 0.7, 0.7.0 or v0.7."""
    found = _NUMBERS.fullmatch(str(value).strip().lower())
    release = f"{int(found[1])}.{int(found[2])}" if found else ""
    if release in RELEASES:
        return release
    of_sdk = {sdk: each for each, sdk in SDK_OF.items()}.get(release)
    hint = f" (Neuron SDK {release} has NKI {of_sdk})" if of_sdk else ""
    raise setup_error(
        "bad-setting", f"unknown NKI version {value!r}{hint}; choose from {', '.join(RELEASES)}"
    )


def nearest_release(version: str) -> str | None:
    """The release that stands for an SDK's version. None for PyPI's placeholder, which is 0.0."""
    found = _NUMBERS.fullmatch(version.strip().lower())
    if not found or (numbers := (int(found[1]), int(found[2]))) == (0, 0):
        return None
    earlier = [each for each in RELEASES if tuple(map(int, each.split("."))) <= numbers]
    return earlier[-1] if earlier else OLDEST


def declared_version(release: str | None) -> str:
    """What ``nki.__version__`` is on the emulator."""
    return f"{release or DECLARED}.0"
