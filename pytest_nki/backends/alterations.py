"""Runs a launch with a mutation in its kernel, or with probes that list the possible ones.

Only the code objects of live functions are exchanged, and only while the launch lasts. No file is
touched, and a reference that shares a helper with the kernel keeps the true one.
"""

import ast
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType

from pytest_nki.core.closures import closure_of
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.dtypes import dtype_named
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.mutants import Alteration, Exposure, Sighting
from pytest_nki.core.user_code import is_installed
from pytest_nki.source.mutation.catalogue import mutations_of
from pytest_nki.source.mutation.change import Mutation
from pytest_nki.source.mutation.probes import Probes, probed
from pytest_nki.transport.definitions import Definition, compile_definition
from pytest_nki.transport.function_source import source_of
from pytest_nki.transport.reached_functions import reached_functions
from pytest_nki.transport.source_files import SourceFile

Execute = Callable[[Launch], LaunchResult]


def run_altered(execute: Execute, launch: Launch, alteration: Alteration) -> LaunchResult:
    __tracebackhide__ = True
    if alteration.time_limit is not None:
        dtype_named("bfloat16")  # a mutant may be the first to need it, and it is slow to load
        limit = min(alteration.time_limit, launch.options.timeout or alteration.time_limit)
        launch = replace(launch, options=replace(launch.options, timeout=limit))
    functions = dict(_mutable_functions(launch))
    if alteration.key:
        mutants = {
            function: source.with_mutation(alteration.key)
            for function, source in functions.items()
            if source.path == alteration.path and alteration.key in source.mutations
        }
        with _running_as(mutants):
            return execute(launch)
    probes = {source: Probes() for source in functions.values()}
    codes = {each: probes[source].bound_into(source.probed) for each, source in functions.items()}
    with _running_as(codes):
        result = execute(launch)
    result.sightings = [each for source in probes for each in source.sightings(probes[source])]
    return result


@contextmanager
def _running_as(codes: dict[FunctionType, CodeType]) -> Iterator[None]:
    originals = {function: function.__code__ for function in codes}
    try:
        for function, code in codes.items():
            function.__code__ = code
        yield
    finally:
        for function, code in originals.items():
            function.__code__ = code


class _MutableSource:
    """One function's tree, and the code that its mutations compile to."""

    def __init__(
        self, function: FunctionType, file: SourceFile, definition: Definition, root: Path
    ) -> None:
        self.path = file.path.removeprefix(os.path.join(root, ""))
        self._file, self._definition, self._original = file, definition, function.__code__
        tree = definition.parse(file.lines)
        assert isinstance(tree, ast.FunctionDef)
        self._tree = tree
        namespace = function.__globals__ | closure_of(function)
        self.mutations = {each.key: each for each in mutations_of(tree, namespace)}
        # A function must keep its closure, even if a mutation drops the only use of a variable.
        unreachable = ast.parse(f"if False: [{', '.join(self._original.co_freevars)}]").body[0]
        for node in ast.walk(unreachable):
            ast.copy_location(node, tree.body[-1])
        tree.body.append(unreachable)
        self._latest: tuple[str, CodeType] | None = None

    def with_mutation(self, key: str) -> CodeType:
        if self._latest is None or self._latest[0] != key:
            with self.mutations[key].applied():
                self._latest = key, self._compile()
        return self._latest[1]

    @functools.cached_property
    def probed(self) -> CodeType:
        with probed(self._tree, list(self.mutations.values())):
            return self._compile()

    def sightings(self, probes: Probes) -> Iterator[Sighting]:
        for number, mutation in enumerate(self.mutations.values() if probes.entered else ()):
            if number in probes.fitting:
                yield self._sighting(mutation, "active" if number in probes.active else "idle")
            # One survivor is enough to say that a statement never ran.
            elif number not in probes.reached and mutation.drops_a_statement:
                yield self._sighting(mutation, "unreached")

    def _sighting(self, mutation: Mutation, exposure: Exposure) -> Sighting:
        text = self._file.lines[mutation.line - 1].rstrip()
        return Sighting(
            SourceLine(self.path, mutation.line, self._definition.name, text),
            mutation.key,
            mutation.kind,
            mutation.change,
            exposure,
            mutation.idle_reason,
            mutation.silent_reason,
            tuple(loop.lineno for loop in mutation.site.loops),
        )

    def _compile(self) -> CodeType:
        path, closure = self._original.co_filename, self._original.co_freevars
        return compile_definition(
            self._definition, self._tree, path, closure, optimize=sys.flags.optimize
        )


_sources: dict[tuple[object, ...], _MutableSource] = {}


def _mutable_functions(launch: Launch) -> Iterator[tuple[FunctionType, _MutableSource]]:
    assert launch.kernel is not None
    root = launch.settings.root
    for function in reached_functions(launch.kernel, [*launch.args, *launch.kwargs.values()]):
        found = source_of(function)
        if (
            is_installed(found.file.path)
            or not found.proven
            or function.__code__.co_name == "<lambda>"
        ):
            continue
        key = root, found.file.path, found.place["first_line"], found.digest
        if key not in _sources:
            _sources[key] = _MutableSource(function, found.file, Definition(**found.place), root)
        yield function, _sources[key]
