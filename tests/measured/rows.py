"""Reads the table of published device times, and loads each row's kernel from its repository."""

import ast
import csv
import re
import runpy
import subprocess
from dataclasses import dataclass

import ml_dtypes
import numpy as np

_TENSOR = re.compile(r"(\w+)\[([\dx]+)\]")
_EDITED_CONSTANT = re.compile(r"edit the constant: (\w+) = (\d+)")
# A kernel's file may also import its project's harness, which the kernel does not need.
_NEEDED_IMPORTS = {"__future__", "math", "ml_dtypes", "neuronxcc", "nki", "numpy", "os", "typing"}
_IMPORTS_OF_A_TRACE = """\
import math
import neuronxcc.nki as nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl
import neuronxcc.nki.typing as nt
import numpy as np
"""


@dataclass(frozen=True)
class Row:
    id: str
    repo: str
    commit: str
    path: str  # with `:LINE`, the kernel is the `code=` string at that line of a search trace
    function: str
    api: str  # "current" or "legacy"
    device: str
    shapes_and_dtypes: str
    microseconds: float
    family: str  # rows with the same inputs on the same device
    use: str  # "time", or "ranking" if only the order within the family can be trusted
    notes: str


def read_rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        records = list(csv.DictReader(file))
    texts = [name for name in Row.__annotations__ if name != "microseconds"]
    return [
        Row(**{name: each[name] for name in texts}, microseconds=float(each["microseconds"]))
        for each in records
    ]


def arguments_of(row):
    """Tensors of zeros: no row's instructions depend on its values."""
    args, kwargs = [], {}
    for text in row.shapes_and_dtypes.split(";"):
        name, _, value = text.strip().rpartition("=")
        if tensor := _TENSOR.fullmatch(value):
            shape = tuple(map(int, tensor[2].split("x")))
            argument = np.zeros(shape, getattr(ml_dtypes, tensor[1], tensor[1]))
        else:
            argument = ast.literal_eval(value)
        if name:
            kwargs[name] = argument
        else:
            args.append(argument)
    return args, kwargs


def load_kernel(row, checkouts, folder):
    """``checkouts`` has a clone of each repository; the source is written to ``folder``."""
    path, _, line = row.path.partition(":")
    clone = checkouts / row.repo.rpartition("/")[2]
    command = ["git", "-C", clone, "show", f"{row.commit}:{path}"]
    source = subprocess.check_output(command, encoding="utf-8")
    if line:
        source = _IMPORTS_OF_A_TRACE + _string_at(source, int(line))
    if edit := _EDITED_CONSTANT.search(row.notes):
        source = re.sub(rf"(?m)^(\s*{edit[1]}) = \d+", rf"\1 = {edit[2]}", source)
    file = folder / "measured_kernel.py"
    file.write_text(_without_harness(source), encoding="utf-8")
    return runpy.run_path(str(file))[row.function]


def _string_at(source, line):
    rest = "\n".join(source.split("\n")[line - 1 :])
    return ast.literal_eval(re.search(r"'''(?:\\.|[^\\])*?'''", rest, re.DOTALL)[0])


def _without_harness(source):
    lines = source.split("\n")
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or node.names[0].name
            if module.partition(".")[0] not in _NEEDED_IMPORTS:
                lines[node.lineno - 1 : node.end_lineno] = [""] * (
                    node.end_lineno - node.lineno + 1
                )
    return "\n".join(lines)
