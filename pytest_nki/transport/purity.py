"""Which library names give the same result in every process. Any other is a doubt."""

import functools
import sys

from pytest_nki.core.user_code import NKI_PACKAGES

_PURE_PACKAGES = frozenset(
    """abc bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions
    functools heapq itertools json logging math ml_dtypes numbers numpy operator pprint re
    statistics string struct textwrap types typing typing_extensions warnings""".split()  # noqa: SIM905
)
_PURE_NAMES = (
    "argparse.Namespace",
    "inspect.Parameter",
    "inspect.signature",
    "pytest_nki.core.device.Device",
    "sys.float_info",
    "sys.maxsize",
    "sys.stderr",
    "sys.stdout",
)
# Ways to reach an attribute whose name is not in the source.
_REFLECTIVE = {
    "builtins": {"delattr", "dir", "getattr", "hasattr", "setattr"},
    "operator": {"attrgetter", "methodcaller"},
    "string": {"Formatter"},
}
# The same, for globals.
_EVALUATING = {
    "builtins": {"__import__", "compile", "eval", "exec", "globals"},
    "sys": {"modules"},
    "typing": {"get_type_hints"},
}
_OUTSIDE_WORLD = {
    "builtins": {"input", "open"},
    "logging": {"config", "handlers"},
    "numpy": set(
        """DataSource ctypeslib datetime64 f2py fromfile fromregex genfromtxt lib load loadtxt
        memmap random testing""".split()  # noqa: SIM905
    ),
}
EVALUATING_WORDS = frozenset({"eval", "exec", "globals"})
INTROSPECTIVE_ATTRIBUTES = frozenset(
    """__builtins__ __closure__ __code__ __getattribute__ __globals__ __import__ __loader__
    __spec__ __subclasses__ f_back f_builtins f_globals gi_frame tb_frame""".split()  # noqa: SIM905
)


def _is_listed(table: dict[str, set[str]], dotted: str) -> bool:
    package, *rest = dotted.split(".")
    listed = table.get(package.lstrip("_"))
    return listed is not None and (not rest or not listed.isdisjoint(rest))


@functools.lru_cache(maxsize=4096)
def reflects(dotted: str) -> bool:
    is_inspect = dotted.startswith("inspect") and not dotted.startswith(_PURE_NAMES)
    return is_inspect or _is_listed(_REFLECTIVE, dotted) or _is_listed(_EVALUATING, dotted)


@functools.lru_cache(maxsize=4096)
def is_pure(dotted: str) -> bool:
    package = dotted.partition(".")[0]
    if package in NKI_PACKAGES or any(f"{dotted}.".startswith(f"{name}.") for name in _PURE_NAMES):
        return True
    if package.lstrip("_") not in _PURE_PACKAGES:
        return False
    # A module that is handed around whole gives access to all that it imported.
    if dotted in sys.modules:
        return dotted in ("cmath", "itertools", "math", "ml_dtypes")
    return not reflects(dotted) and not _is_listed(_OUTSIDE_WORLD, dotted)
