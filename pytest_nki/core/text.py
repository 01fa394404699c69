"""Small tools for messages that quote what users wrote."""

import difflib
import re
from collections.abc import Iterable
from itertools import groupby

# Control characters other than tab and newline, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """Return " (did you mean 'x'?)" for the nearest choice, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word)[:100].lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[nearest[0]]!r}?)" if nearest else ""


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def other_version(found: object, readable: int) -> str:
    """Why a stored file cannot be read."""
    return (
        f"its format version is {found!r:.20}, and this pytest-nki reads version {readable}; "
        "upgrade pytest-nki"
    )


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def ranks_in_words(ranks: Iterable[int]) -> str:
    """As in "rank 3", or "ranks 0-2, 5"."""
    numbers = sorted(ranks)
    runs = [list(run) for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    spans = [f"{run[0][1]}" + (f"-{run[-1][1]}" if len(run) > 1 else "") for run in runs]
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {', '.join(spans)}"
