"""Runs every topic, or those named: ``python -m benchmarks [TOPIC ...]``."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path


def main(topics: list[str]) -> int:
    # NumPy reads these when it loads, which no topic has done yet.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    known = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)])]
    if unknown := set(topics) - set(known):
        print(f"unknown topic: {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    missed = 0
    for topic in topics or [name for name in known if not name.startswith("_")]:
        module = importlib.import_module(f"benchmarks.{topic}")
        for figure in module.measure() if hasattr(module, "measure") else ():
            print(figure, flush=True)
            missed += not figure.holds
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
