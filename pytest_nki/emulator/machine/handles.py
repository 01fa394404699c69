"""What a call of an instruction returns."""

from functools import cache

from pytest_nki.emulator.state.findings import rule


class NkiInstruction:
    """What instructions return. The emulator keeps program order, which meets every dependency."""

    def __init__(self, dynamic_loops: int = 0) -> None:
        self._dynamic_loops = dynamic_loops

    def depends_on(self, *producers: "NkiInstruction") -> "NkiInstruction":
        # Source: this method's reference.
        if any(getattr(each, "_dynamic_loops", 0) > self._dynamic_loops for each in producers):
            rule(
                "unsupported-on-device",
                "an instruction outside a dynamic loop cannot depend on one inside it",
                "the loop may never run that instruction: depend on one that follows the loop",
            )
        return self


handle_at = cache(NkiInstruction)
