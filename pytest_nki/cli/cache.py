"""``pytest-nki cache``: show, prune or clear the NEFF cache."""

import argparse
import time
from pathlib import Path

from pytest_nki.backends.neuron.cache import DEFAULT_FOLDER, NeffCache, StoredEntry, parse_size
from pytest_nki.cli.printing import print_safely
from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.errors import setup_error
from pytest_nki.core.text import byte_size, plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "prune", "clear"),
        default="show",
        help="prune removes the least recently used NEFFs until the rest fit (default: show)",
    )
    parser.add_argument(
        "--cache-dir",
        "--nki-cache-dir",
        type=Path,
        metavar="DIR",
        help=f"the cache's folder (default: the nearest {DEFAULT_FOLDER}, here or above)",
    )
    parser.add_argument("--max-size", metavar="SIZE", help="the size to prune to, such as 500M")


def run(arguments: argparse.Namespace) -> int:
    if arguments.max_size is not None and arguments.action != "prune":
        raise setup_error("bad-setting", "--max-size goes with `pytest-nki cache prune`")
    folder = arguments.cache_dir or _nearest_cache()
    if folder.exists() and not folder.is_dir():
        raise setup_error("bad-setting", f"{display_path(folder)} is not a folder")
    cache = NeffCache(folder)
    try:
        if arguments.action != "show":
            print(f"removed {_amount(cache.prune(_size_to_reach(arguments, cache)))}")
        _show(cache)
    except OSError as error:
        message = f"cannot {arguments.action} {display_path(folder)}: {error.strerror}"
        raise setup_error("bad-setting", message) from None
    return 0


def _nearest_cache() -> Path:
    here = Path.cwd()
    candidates = (folder / DEFAULT_FOLDER for folder in (here, *here.parents))
    return next(filter(Path.is_dir, candidates), here / DEFAULT_FOLDER)


def _size_to_reach(arguments: argparse.Namespace, cache: NeffCache) -> int:
    if arguments.action == "clear":
        return 0
    given = arguments.max_size
    return cache.max_bytes if given is None else parse_size(given, "--max-size")


def _show(cache: NeffCache) -> None:
    entries = cache.entries()
    folder = display_path(cache.folder)
    print_safely(f"{folder}: {_amount(entries)}; the limit is {byte_size(cache.max_bytes)}")
    if entries:
        oldest, newest = (_date(entries[index].last_used) for index in (-1, 0))
        print(f"last used between {oldest} and {newest}")


def _amount(entries: list[StoredEntry]) -> str:
    return f"{plural(len(entries), 'NEFF')}, {byte_size(sum(entry.size for entry in entries))}"


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
