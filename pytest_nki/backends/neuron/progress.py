"""Tells the user about a long wait, but not too often."""

from collections.abc import Callable

FIRST_AFTER_S = 10.0
THEN_EVERY_S = 30.0


class Progress:
    def __init__(self, say: Callable[[str], None], activity: str) -> None:
        self._say = say
        self._activity = activity
        self._due = FIRST_AFTER_S

    def __call__(self, seconds: float, detail: str = "") -> None:
        if seconds >= self._due:
            self._due = seconds + THEN_EVERY_S
            minutes, rest = divmod(int(seconds), 60)
            so_far = f"{minutes} min {rest} s" if minutes else f"{rest} s"
            self._say(f"{self._activity}, {so_far} so far" + (f": {detail}" if detail else ""))
