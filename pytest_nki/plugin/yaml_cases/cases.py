"""Turns a YAML file into checked cases, so that every mistake shows before any kernel runs."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from pytest_nki.backends.runner import Runner
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.text import byte_size
from pytest_nki.plugin.yaml_cases.arguments import Binding, kernel_call, reference_call
from pytest_nki.plugin.yaml_cases.imports import Importer
from pytest_nki.plugin.yaml_cases.marks import MARK_KEYS, marks_of
from pytest_nki.plugin.yaml_cases.npy_files import names_a_file
from pytest_nki.plugin.yaml_cases.sweeps import Combination, Sweep
from pytest_nki.plugin.yaml_cases.tensors import TENSOR_KEYS, TensorInput, parse_tensor
from pytest_nki.regression.yaml_files.node import Node
from pytest_nki.regression.yaml_files.reader import MAX_VALUES, check_version, read_yaml

VERSION = 1
MAX_CASES = 10_000
MAX_INPUT_BYTES = 2 * 1024**3

_SETTINGS = (
    *("kernel", "reference", "inputs", "sweep", "seed", "rtol", "atol", "equal_nan", "golden"),
    *MARK_KEYS,
)
_NOTES = ("description",)
_ID = re.compile(r"(?!.*::)[^\[\]\x00-\x1f\x7f-\x9f]{1,200}")


@dataclass(frozen=True)
class Case:
    id: str
    label: str  # of its combination in a sweep
    line: int
    kernel: Binding
    reference: Binding | None
    inputs: dict[str, Any]  # TensorInput, or the value itself; also in lists
    seed: int
    rtol: float | None
    atol: float | None
    equal_nan: bool
    golden: bool
    expects_error: bool
    marks: list[pytest.MarkDecorator]

    def name(self, device: str = "") -> str:
        parameters = "-".join(filter(None, (self.label, device)))
        return f"{self.id}[{parameters}]" if parameters else self.id

    def make_inputs(self) -> dict[str, Any]:
        return {name: self._make(value, name) for name, value in self.inputs.items()}

    def _make(self, value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [self._make(item, f"{name}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, TensorInput):
            return value
        # Goldens depend on this recipe. RandomState's streams, unlike Generator's, never change.
        digest = hashlib.sha256(json.dumps([self.name(), name, self.seed]).encode()).digest()
        return value.make(np.random.RandomState(np.frombuffer(digest, "<u4")))


def read_cases(path: Path, root: Path, runner: Runner) -> list[Case]:
    document = read_yaml(path)
    check_version(document.mapping(), VERSION)
    # Keys that start with "x-" or "." only hold anchors.
    own = {key: node for key, node in document.mapping().items() if not key.startswith(("x-", "."))}
    top = replace(document, value=own).mapping(
        ("version", "cases", *_SETTINGS, *_NOTES), required=("cases",)
    )
    if not top["cases"].items():
        raise top["cases"].error("`cases` is empty")
    defaults = {key: node for key, node in top.items() if key in _SETTINGS}
    entries = enumerate(top["cases"].items(), 1)
    written = list(_within_limits(_Written(node, number, defaults) for number, node in entries))
    reader = _Reader(Importer(path.parent, root), runner)
    cases: dict[str, Case] = {}
    for each in written:
        for case in reader.expand(each):
            if earlier := cases.get(case.name()):
                raise each.node.error(
                    f"the case {case.name()!r} is repeated; it is also on line {earlier.line}"
                )
            cases[case.name()] = case
    return list(cases.values())


class _Written:
    """One entry of ``cases``, with the file's defaults filled in."""

    def __init__(self, node: Node, number: int, defaults: dict[str, Node]) -> None:
        own = replace(node, key="").mapping(("id", *_SETTINGS, *_NOTES))
        self.node = node
        self.id = own["id"].text() if "id" in own else f"case-{number}"
        if not _ID.fullmatch(self.id):
            raise own["id"].misfit("one line of at most 200 characters, without [, ] or ::")
        # null takes back a default of the file.
        self.settings = {
            key: value
            for key, value in (defaults | own).items()
            if key in _SETTINGS and (value.quoted or value.value not in ("null", "~"))
        }
        if "inputs" in defaults and "inputs" in own and "inputs" in self.settings:
            shared, added = defaults["inputs"], own["inputs"]
            self.settings["inputs"] = replace(
                added, value=shared.mapping() | added.mapping(), size=shared.size + added.size
            )
        self.sweep = Sweep(self.settings.pop("sweep", None))


def _within_limits(written: Iterable[_Written]) -> Iterator[_Written]:
    cases = values = 0
    for each in written:
        size = sum(node.size for node in each.settings.values()) + len(each.sweep.axes)
        cases += each.sweep.count
        values += each.sweep.count * (size + _references(each.settings) * each.sweep.largest_value)
        if cases > MAX_CASES:
            raise each.node.error(f"here the file passes the limit of {MAX_CASES:,} cases")
        if values > MAX_VALUES:
            raise each.node.error(
                f"here the file, with its sweeps and defaults written out, passes the limit of "
                f"{MAX_VALUES:,} values"
            )
        yield each


def _references(value: Any) -> int:
    """How many times ``$name`` appears."""
    if isinstance(value, str):
        return value.startswith("$")
    nodes = value.values() if isinstance(value, dict) else value
    return sum(_references(node.value) for node in nodes)


class _Reader:
    def __init__(self, importer: Importer, runner: Runner) -> None:
        self._importer = importer
        self._runner = runner
        self._imported: dict[str, Any] = {}

    def expand(self, written: _Written) -> Iterator[Case]:
        for combination in written.sweep.combinations():
            case = self._case(written, combination)
            for name, axis in written.sweep.axes.items():
                if name not in combination.used:
                    raise axis.key_error(
                        f"the case {written.id!r} does not use the sweep over {name!r}",
                        f"write ${name} where its values belong; only shape, dtype, fill, seed, "
                        "lnc and the kernel's arguments apply by themselves, if left out",
                    )
            yield case

    def _case(self, written: _Written, combination: Combination) -> Case:
        settings = {key: combination.substitute(node) for key, node in written.settings.items()}
        settings = combination.complete(settings, ("lnc", "seed"))
        if "kernel" not in settings:
            raise written.node.error("`kernel` is missing, both here and at the top of the file")
        kernel = self._find(settings["kernel"])
        with settings["kernel"].blamed():
            function = resolve_kernel(kernel).function
        nodes = settings["inputs"].mapping() if "inputs" in settings else {}
        code = getattr(function, "__code__", None)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        nodes = combination.complete(
            nodes, tuple(set(parameters) - combination.used - set(TENSOR_KEYS))
        )
        call = kernel_call(kernel, function, nodes, written.node)
        tensors: list[tuple[Node, TensorInput]] = []
        inputs = {name: self._input(node, combination, tensors) for name, node in nodes.items()}
        _check_size(tensors)
        reference = None
        if node := settings.get("reference"):
            found = self._find(node)
            if found is kernel:
                raise node.error(
                    "the reference is the kernel itself, so this case could not fail",
                    "name a function that computes the result another way, or use `golden: true`",
                )
            reference = reference_call(found, call.positional + call.keywords, node)
        rtol, atol = (
            settings[key].number(least=0) if key in settings else None for key in ("rtol", "atol")
        )
        return Case(
            written.id,
            combination.label,
            written.node.line,
            call,
            reference,
            inputs,
            seed=settings["seed"].integer() if "seed" in settings else 0,
            rtol=rtol,
            atol=atol,
            equal_nan="equal_nan" in settings and settings["equal_nan"].boolean(),
            golden="golden" in settings and settings["golden"].boolean(),
            expects_error="expect" in settings,
            marks=marks_of(settings, self._runner, [self._importer.folder, self._importer.root]),
        )

    def _find(self, node: Node) -> Any:
        if node.text() not in self._imported:
            self._imported[node.text()] = self._importer.find(node)
        return self._imported[node.text()]

    def _input(
        self, node: Node, combination: Combination, tensors: list[tuple[Node, TensorInput]]
    ) -> Any:
        if isinstance(node.value, list):
            return [self._input(item, combination, tensors) for item in node.value]
        if names_a_file(node):
            entries = {"fill": node}
        elif isinstance(node.value, str):
            return node.scalar()
        elif "import" in node.value:
            return self._find(node.mapping(("import",))["import"])
        else:
            entries = node.mapping((*TENSOR_KEYS, "import"))
        from_file = "fill" in entries and names_a_file(entries["fill"])
        entries = combination.complete(entries, ("dtype",) if from_file else TENSOR_KEYS)
        tensor = parse_tensor(node, entries, self._importer.folder)
        tensors.append((entries.get("shape", node), tensor))
        return tensor


def _check_size(tensors: list[tuple[Node, TensorInput]]) -> None:
    total = 0
    for node, tensor in tensors:
        total += tensor.size_in_bytes
        if total > MAX_INPUT_BYTES:
            size = byte_size(total) if total < 2**60 else "over a million TiB"
            raise node.error(
                f"with this tensor the inputs take {size}; "
                f"the limit for one case is {byte_size(MAX_INPUT_BYTES)}"
            )
