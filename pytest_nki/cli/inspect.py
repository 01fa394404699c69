"""``pytest-nki inspect``: what a NEFF was built for, and which tensors it takes."""

import argparse
import json
from typing import Any

from pytest_nki.diagnostics.neff import NeffInfo, NeffTensor, read_neff

JSON_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("neff", metavar="NEFF", help="the file to read; it is never executed")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    neff = read_neff(arguments.neff)
    print(json.dumps(_as_json(neff), indent=2) if arguments.json else _as_text(neff))
    return 0


def _as_json(neff: NeffInfo) -> dict[str, Any]:
    def listed(tensors: tuple[NeffTensor, ...]) -> list[dict[str, Any]]:
        return [{"name": each.name, "shape": each.shape, "dtype": each.dtype} for each in tensors]

    return {
        "version": JSON_VERSION,
        "target": neff.target,
        "lnc": neff.lnc,
        "inputs": listed(neff.inputs),
        "outputs": listed(neff.outputs),
        "versions": neff.versions,
        "name": neff.name,
        "uuid": neff.uuid,
        "feature_bits": neff.feature_bits,
    }


def _as_text(neff: NeffInfo) -> str:
    rows = [
        ("target", "trn1 (and inf2)" if neff.target == "trn1" else neff.target),
        ("LNC", str(neff.lnc)),
        ("versions", ", ".join(f"{tool} {version}" for tool, version in neff.versions.items())),
        ("name", neff.name),
        ("UUID", neff.uuid),
        *(("input", _described(tensor)) for tensor in neff.inputs),
        *(("output", _described(tensor)) for tensor in neff.outputs),
    ]
    # Everything but printable ASCII is escaped, so that a name cannot forge a row.
    return "\n".join(
        f"{label:<9}{value.encode('unicode_escape').decode()}" for label, value in rows
    )


def _described(tensor: NeffTensor) -> str:
    parameter = f" (parameter {tensor.parameter})" if tensor.parameter else ""
    return f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}{parameter}"
