"""Makes the emulator's names those of one NKI release: hides some, and narrows others.

Nothing here is on the path of a run that is held to no release.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from pytest_nki.core.diagnostic import Diagnostic
from pytest_nki.core.errors import NkiCompileError, NkiSetupError
from pytest_nki.core.releases import NAMES, OLDEST, OLDEST_ORDERS, PARAMETERS, RELEASES, Span
from pytest_nki.core.text import did_you_mean
from pytest_nki.emulator.state.findings import report
from pytest_nki.emulator.state.run import core_if_running
from pytest_nki.emulator.state.sites import OWN_FOLDER

# AWS's packages have these, undocumented or for the SDK's own use.
_NOT_EMULATED = frozenset(
    """nki.Kernel nki.debug nki.framework nki.meta nki.runtime nki.tensor
    nki.isa.tensor_copy_dynamic_dst nki.isa.tensor_copy_dynamic_src""".split()  # noqa: SIM905
)
# Every public name of these is known, in each release.
_FULLY_KNOWN = ("nki", "nki.collectives", "nki.isa", "nki.language", "nki.lnc")
_INSTEAD = {
    "nki.isa.tensor_copy_dynamic_dst": "use nisa.tensor_copy with .ap(scalar_offset=...)",
    "nki.isa.tensor_copy_dynamic_src": "use nisa.tensor_copy with .ap(scalar_offset=...)",
    "nki.language.par_dim": "write the plain size: the first axis is the partition axis",
}


# Both are AttributeErrors too, so that ``hasattr`` can probe for a newer API.
class NameNotEmulated(NkiSetupError, AttributeError):
    """The SDK may have the name."""


class NoSuchName(NkiCompileError, AttributeError):
    """The SDK lacks the name as well, so the fault is the kernel's."""


def exists(name: str, release: str | None) -> bool:
    """Whether the release has the name. With no release set, every release's names exist."""
    return release is None or name not in NAMES or NAMES[name].covers(release)


def missing(name: str, release: str | None, siblings: Iterable[str] = ()) -> AttributeError:
    owner, _, attribute = name.rpartition(".")
    if name in NAMES and not NAMES[name].covers(release):
        where = f"NKI {release} does not have" if release else "the newest NKI does not have"
        help = _INSTEAD.get(name, "set --nki-version to a release that has it, or do without it")
        message = f"{where} {name}, which exists {NAMES[name]}"
        return NoSuchName(Diagnostic.of("unsupported-in-version", message, help=help))
    described = f"{name}{did_you_mean(attribute, siblings)}"
    if owner in _FULLY_KNOWN and name not in _NOT_EMULATED and not attribute.startswith("_"):
        message = f"AttributeError: no NKI release has {described}"
        notes = [f"the emulator knows the names of NKI {RELEASES[0]} to {RELEASES[-1]}"]
        return NoSuchName(Diagnostic.of("kernel-exception", message, notes=notes))
    return NameNotEmulated(
        Diagnostic.of(
            "not-emulated",
            f"the emulator does not have {described}",
            help="if your SDK has this name, use --nki-backend=neuron or --nki-backend=simulator",
        )
    )


def as_released(name: str, value: Any, release: str | None) -> Any:
    """A function with the parameters that the release had. Most are returned as they are.

    Parameters that a release has dropped are reported by the function itself.
    """
    if release is None or not inspect.isfunction(value):
        return value
    too_new = {
        parameter: span
        for parameter in inspect.signature(value).parameters
        if RELEASES.index(release) < RELEASES.index((span := _span(name, parameter)).since)
    }
    order = OLDEST_ORDERS.get(name, "").split() if release == OLDEST else []
    return _narrowed(name, value, release, too_new, order) if too_new or order else value


def _span(function: str, parameter: str) -> Span:
    return PARAMETERS.get(f"{function}.{parameter}", Span())


def _narrowed(
    name: str, function: Callable[..., Any], release: str, too_new: dict[str, Span], old: list[str]
) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    current = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    order = old or [each for each in current if each not in too_new]
    pairs = enumerate(zip(order, current, strict=False))
    unmoved = next((at for at, (then, now) in pairs if then != now), len(order))

    @functools.wraps(function)
    def narrowed(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not too_new.keys().isdisjoint(kwargs):
            for parameter in too_new.keys() & kwargs.keys():
                report(
                    "unsupported-in-version",
                    f"in NKI {release}, {name} has no parameter `{parameter}`, "
                    f"which exists {too_new[parameter]}",
                    "remove it, or set --nki-version to a release that has it",
                )
        if len(args) <= unmoved:
            return function(*args, **kwargs)
        if len(args) > len(order):
            raise TypeError(f"in NKI {release}, {name} takes at most {len(order)} arguments")
        moved = dict(zip(order[unmoved:], args[unmoved:], strict=False))
        return function(*args[:unmoved], **moved, **kwargs)

    return narrowed


class _Hidden:
    """An attribute of a class that the release lacks. The emulator's own code still has it."""

    def __init__(self, name: str, original: Any, release: str | None) -> None:
        self._name, self.original, self._release = name, original, release

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        __tracebackhide__ = True
        core = core_if_running()
        is_ours = sys._getframe(1).f_code.co_filename.startswith(OWN_FOLDER)
        if not is_ours and not (core is not None and core.legacy):
            raise missing(self._name, self._release)
        bind = getattr(self.original, "__get__", None)
        return bind(instance, owner) if bind else self.original


def hold_attributes(owner: str, kind: type, release: str | None) -> None:
    """Hide those attributes of a class that the release lacks, and show the others again."""
    for attribute, value in list(vars(kind).items()):
        if (name := f"{owner}.{attribute}") in NAMES:
            original = value.original if isinstance(value, _Hidden) else value
            shown = original if exists(name, release) else _Hidden(name, original, release)
            setattr(kind, attribute, shown)
