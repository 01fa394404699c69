"""Reads a YAML file into nodes, within limits that keep a hostile file from stalling a run."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from pytest_nki.core.diagnostic import display_path
from pytest_nki.core.encoding import encoding_of
from pytest_nki.core.errors import NkiSetupError, setup_error
from pytest_nki.core.files import refuse_lfs_pointer
from pytest_nki.core.text import byte_size, did_you_mean
from pytest_nki.regression.yaml_files.node import Node, Source

MAX_FILE_BYTES = 1024**2
MAX_VALUES = 200_000
MAX_DEPTH = 32

_TOO_DEEP = f"this is nested deeper than the limit of {MAX_DEPTH}"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_UNTYPED_TAGS = (None, "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:merge")
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# Web pages and chat programs turn spaces into these.
_WIDE_SPACES = re.compile("[\u00a0\u2007\u202f]")
_REFUSED_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_MERGE_CONFLICT = re.compile(r"(<{7}|={7}|>{7})( |$)")


def read_yaml(path: Path) -> Node:
    __tracebackhide__ = True
    text = _read_text(path)
    source = Source(str(path), text.split("\n"))
    if found := _REFUSED_CHARACTERS.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise source.error(line, f"YAML does not allow the character U+{ord(found[0]):04X}")
    for number, line_text in enumerate(source.lines, 1):
        if _MERGE_CONFLICT.match(line_text):
            raise source.error(number, "the file has an unresolved merge conflict")
        if line_text.startswith("```"):
            raise source.error(number, "this is a Markdown fence, not YAML", "delete the line")
    # Tabs are harmless at the end of a line or before a comment, but the parser refuses them.
    text = "\n".join(
        line.replace("\t", " ") if line.lstrip().startswith("#") else line.rstrip(" \t")
        for line in source.lines
    )
    try:
        return _Builder(source, yaml.parse(text, Loader=_LOADER)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None


def check_version(top: dict[str, Node], newest: int) -> None:
    if "version" in top and (version := top["version"].integer(least=1)) > newest:
        raise top["version"].error(
            f"this file has format version {version}, and this pytest-nki reads version {newest}",
            "upgrade pytest-nki",
        )


def _read_text(path: Path) -> str:
    refuse_lfs_pointer(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise OSError(f"it is larger than the limit of {byte_size(MAX_FILE_BYTES)}")
        text = data.decode(encoding_of(data)).removeprefix("\ufeff")
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise setup_error("bad-stored-file", f"cannot read {display_path(path)}: {cause}") from None
    return _WIDE_SPACES.sub(" ", re.sub(r"\r*\n|\r", "\n", text))


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> NkiSetupError:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    lines = [min(mark.line + 1, len(source.lines)) for mark in marks] or [1]
    for line in lines:
        text = source.lines[line - 1]
        if "\t" in text and (re.match(r"[ -]*\t", text) or re.search(r"\\t|\btab\b", str(error))):
            return source.error(line, "there is a tab here, where YAML takes only spaces")
    if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it reads ahead
        return source.error(lines[0], _TOO_DEEP)
    message = f"this is not valid YAML: {error.problem}"
    if error.context and len(lines) > 1:
        message += f", {error.context} that starts on line {lines[1]}"
    if "unexpected ':'" in str(error.problem):
        return source.error(lines[0], message, "put a space after the colon")
    return source.error(lines[0], message, "check the indentation, the brackets and the quotes")


class _Builder:
    def __init__(self, source: Source, events: Iterator[yaml.Event]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, depth=0, key="")
                if node.value != "":
                    documents.append(node)
                if len(documents) > 1:
                    raise node.error("a second document starts here", "use one file for each")
        if not documents:
            raise self._source.error(1, "the file is empty")
        return documents[0]

    def _node(self, event: yaml.Event, depth: int, key: str) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                nearest = did_you_mean(event.anchor, self._anchors)
                raise self._source.error(line, f"no anchor &{event.anchor} ends above{nearest}")
            return replace(self._anchors[event.anchor], key=key)
        tag = getattr(event, "tag", None)
        if tag not in _TEXT_TAGS + _UNTYPED_TAGS + _NUMBER_TAGS:
            raise self._source.error(line, f"the tag {tag!r:.60} is not supported")
        self._check_limits(line, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line, key)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, depth, key)
        else:
            node = self._mapping(line, depth, key)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: yaml.ScalarEvent, line: int, key: str) -> Node:
        quoted = event.tag in _TEXT_TAGS or (bool(event.style) and event.tag not in _NUMBER_TAGS)
        node = Node(
            self._source, line, event.value, quoted, key, declared_text=event.tag in _TEXT_TAGS
        )
        if event.tag in _NUMBER_TAGS:
            number = node.integer() if event.tag.endswith("int") else float(node.number())
            return replace(node, value=repr(number))
        return node

    def _sequence(self, line: int, depth: int, key: str) -> Node:
        items, size, below = [], 1, 0
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(item := self._node(event, depth + 1, key))
            size, below = size + item.size, max(below, item.depth)
            self._check_limits(line, size, below + 1)
        return Node(self._source, line, items, key=key, size=size, depth=below + 1)

    def _mapping(self, line: int, depth: int, key: str) -> Node:
        entries: dict[str, Node] = {}
        size, below = 1, 0
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            name = self._node(event, depth + 1, "")
            if not isinstance(name.value, str):
                raise name.error("a key must be a word, not a list or a mapping")
            if name.value in entries:
                first = entries[name.value].key_line
                raise name.error(
                    f"the key {name.value!r:.60} is repeated; it is also on line {first}"
                )
            value = self._node(next(self._events), depth + 1, name.value)
            entries[name.value] = replace(value, key_line=name.line)
            size, below = size + value.size, max(below, value.depth)
            self._check_limits(line, size, below + 1)
        if merged := entries.pop("<<", None):
            for parent in merged.value if isinstance(merged.value, list) else [merged]:
                entries = {**parent.mapping(), **entries}
        return Node(self._source, line, entries, key=key, size=size, depth=below + 1)

    def _check_limits(self, line: int, size: int, depth: int) -> None:
        if size > MAX_VALUES:
            raise self._source.error(
                line, f"with its aliases expanded, this passes the limit of {MAX_VALUES:,} values"
            )
        if depth > MAX_DEPTH:
            raise self._source.error(line, _TOO_DEEP)
