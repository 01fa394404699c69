"""Carries the comments that people wrote in a YAML file over to the text that replaces it."""

from collections import defaultdict
from collections.abc import Iterator

import yaml

_Place = tuple[str | int, ...]  # the keys and list positions that lead to a value


def with_comments_of(old: str, new: str) -> str:
    """A comment stays with its key. If the key is gone, it goes to the nearest one around it."""
    old = old.replace("\t", " ")
    new_lines = new.splitlines()
    line_of = dict(_places(new))
    place_on = {line: place for place, line in reversed(list(_places(old)))}
    above: dict[int, list[str]] = defaultdict(list)
    for line, comment, ends_a_line in _comments(old):
        owner = line if ends_a_line else min((at for at in place_on if at > line), default=None)
        if owner is None:
            above[len(new_lines)].append(comment)
            continue
        place = original = place_on.get(owner, ())
        while place and place not in line_of:
            place = place[:-1]
        target = line_of.get(place, 0)
        if ends_a_line and place and place == original and _is_whole(new_lines[target]):
            new_lines[target] += f"  {comment}"
        else:
            above[target].append(comment)
    lines = []
    for number, text in enumerate([*new_lines, ""]):
        indent = " " * (len(text) - len(text.lstrip()))
        lines += [indent + comment for comment in above[number]] + [text]
    return "\n".join(lines)


def _is_whole(line: str) -> bool:
    """A long or quoted text may go on in the next line, and a comment would cut it."""
    return len(line) < 80 and not {"'", '"'} & set(line)


def _places(text: str) -> Iterator[tuple[_Place, int]]:
    """Each key with its line, in the order of the text."""
    return _places_in(yaml.compose(text, Loader=yaml.SafeLoader), ())


def _places_in(node: yaml.Node | None, place: _Place) -> Iterator[tuple[_Place, int]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield (*place, key.value), key.start_mark.line
            yield from _places_in(value, (*place, key.value))
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _places_in(item, (*place, index))


def _comments(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each comment with its line, and whether something stands before it there."""
    lines = text.split("\n")
    ends: dict[int, int] = {}
    for token in yaml.scan(text, Loader=yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken):
            first, last = token.start_mark, token.end_mark
            ends |= {line: len(lines[line]) for line in range(first.line, last.line)}
            ends[last.line] = last.column
    for number, line in enumerate(lines):
        start = line.find("#", ends.get(number, 0))
        if start >= 0:
            yield number, line[start:].rstrip(), bool(line[:start].strip())
