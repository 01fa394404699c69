"""Reports the rules that hold only in some NKI releases. ``core.releases`` has their table."""

from pytest_nki.core.diagnostic import Severity
from pytest_nki.core.releases import DECLARED, KNOWN_ISSUES_OF_NL, NEWEST, NO_LEGACY_API, Span
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import current_core
from pytest_nki.emulator.state.sites import Site


def release() -> str | None:
    """The NKI release that the launch is held to, if one was chosen."""
    return current_core().run.launch.settings.nki_version


def holds(span: Span) -> bool:
    """Whether a rule applies. With no release set, it must apply in 0.6 and in the newest."""
    return span.covers(release())


def behaves(span: Span) -> bool:
    """Whether to compute as the releases of ``span`` do. With no release set, follow 0.6."""
    return span.covers(release() or DECLARED)


def may_use(span: Span) -> bool:
    """Whether a feature is available. With no release set, those of every release are."""
    held_to = release()
    return held_to is None or span.covers(held_to)


def rule_in(span: Span, code: str, message: str, help: str = "", site: Site | None = None) -> None:
    """A broken rule that is an error wherever it ``holds``, and passes elsewhere."""
    if holds(span):
        report(code, message, help, notes=[f"this rule holds {span}"], site=site)


def rule_or_warning(span: Span, code: str, message: str, help: str = "") -> None:
    """As ``rule_in``, for a form that the emulator can run: with no release set, it only warns."""
    held_to = release()
    if span.covers(held_to) and not current_core().legacy:
        severity: Severity = "error" if held_to else "warning"
        report(code, message, help, notes=[f"this rule holds {span}"], severity=severity)


def refused_in(span: Span, message: str, help: str = "", site: Site | None = None) -> None:
    """A form that the emulator can run, and that the releases of ``span`` refuse.

    It is an error under one of those, and a warning if none is set and the newest refuses it.
    """
    held_to = release()
    if span.covers(held_to or NEWEST) and (span is NO_LEGACY_API or not current_core().legacy):
        note = f"this run is held to NKI {held_to}" if held_to else _NONE_SET
        report(
            "unsupported-in-version",
            f"{message} is refused {span}",
            help,
            notes=[note],
            severity="error" if held_to else "warning",
            site=site,
        )


def known_issue(what: str, help: str, span: Span = KNOWN_ISSUES_OF_NL) -> None:
    """An error under a release whose notes list it, and otherwise a warning.

    The notes carry the list forward as a whole, though the reference contradicts parts of it.
    """
    if not current_core().legacy:
        held_to = release()
        report(
            "unsupported-on-device",
            f"AWS lists {what} as not supported",
            help,
            notes=[f"it is a known issue {span}"],
            severity="error" if held_to and span.covers(held_to) else "warning",
        )


def is_held_to(span: Span) -> bool:
    """For what is modelled only under a release that has it, such as a known issue."""
    held_to = release()
    return held_to is not None and span.covers(held_to)


_NONE_SET = "no NKI version is set, so it runs; --nki-version names the one that you compile with"
