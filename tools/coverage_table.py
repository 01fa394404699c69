"""Rewrite the tables of docs/reference/emulator.md: ``python tools/coverage_table.py``."""

import inspect
import textwrap
from pathlib import Path

from pytest_nki.core.device import DEVICES
from pytest_nki.emulator.api.modules import names_of

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "emulator.md"
START = "<!-- written by tools/coverage_table.py -->\n"
END = "<!-- end of what it writes -->\n"
ENGINES = {
    "tensor": "Tensor",
    "vector": "Vector",
    "scalar": "Scalar",
    "gpsimd": "GpSimd",
    "dma": "DMA",
}


def functions_of(module: str) -> list[str]:
    return sorted(name for name, value in names_of(module).items() if inspect.isfunction(value))


def tables() -> str:
    instructions, functions = functions_of("nki.isa"), functions_of("nki.language")
    rows: dict[tuple[str, int], list[str]] = {}
    for name in instructions:
        function = names_of("nki.isa")[name]
        engine = ENGINES.get(getattr(function, "engine", ""), "other")
        rows.setdefault((engine, getattr(function, "since", 2)), []).append(name)
    lines = [
        f"The {len(instructions)} functions of `nki.isa`:",
        "",
        "| Usual engine | Devices | Names |",
        "|---|---|---|",
    ]
    for (engine, since), names in sorted(rows.items()):
        devices = [name for name, device in DEVICES.items() if device.generation >= since]
        shown = "all" if len(devices) == len(DEVICES) else ", ".join(devices)
        lines.append(f"| {engine} | {shown} | {_listed(names)} |")
    lines += ["", f"The {len(functions)} functions of `nki.language`:", ""]
    return "\n".join([*lines, *textwrap.wrap(_listed(functions), 110), ""])


def with_current_tables(page: str) -> str:
    return page[: page.index(START)] + START + tables() + page[page.index(END) :]


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
