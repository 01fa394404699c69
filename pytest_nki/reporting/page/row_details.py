"""What an opened row shows: each finding once, however many columns share it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pytest_nki.core.device import DEVICES
from pytest_nki.core.records import LaunchRecord, TestRecord
from pytest_nki.core.text import plural
from pytest_nki.reporting.markup import TableRow, clipped, element, escape, text_table
from pytest_nki.reporting.matrix import Column, Row, name_columns
from pytest_nki.reporting.page.heat_map import heat_map_figure
from pytest_nki.reporting.run_record import FAILING, reason_is_news
from pytest_nki.reporting.summary import change_columns

_Results = list[tuple[Column, TestRecord]]

_LONGEST_TEXT = 20_000
_MOST_LAUNCHES = 10
# A mismatch is stored as its terminal report, which draws the heat map in characters.
_TEXT_MAP = re.compile(r"^ +map\b.*: a cell is .*\n(?: +(?:rows |\[).*\n?)+", re.MULTILINE)
_SOURCE_LINE = re.compile(r" +\d+ \| ")


def row_details(row: Row) -> str:
    blocks = row.shared(lambda test: (block for kind in _BLOCKS for block in kind(test) if block))
    if not blocks and not any(test.artifacts for _, test in row.results()):
        return ""
    blocks = _merged_across_devices(blocks)
    by_heading: dict[str, list[str]] = {}
    for block, results in sorted(blocks.items(), key=lambda each: not _any_failed(each[1])):
        by_heading.setdefault(_heading(results), []).append(block)
    findings = "".join(heading + "".join(group) for heading, group in by_heading.items())
    return findings + _facts(row)


def _merged_across_devices(blocks: dict[str, _Results]) -> dict[str, _Results]:
    """Blocks that differ only in naming their own device become one."""
    alike: dict[str, list[str]] = {}
    for block, results in blocks.items():
        devices = {test.device for _, test in results}
        own_name = rf"(?<![\w/.-]){re.escape(devices.pop())}(?![\w/-]|\.\w)"
        is_particular = not devices and results[0][1].device in DEVICES
        general = re.sub(own_name, "this device", block) if is_particular else block
        alike.setdefault(general, []).append(block)
    return {
        general if len(group) > 1 else group[0]: [each for one in group for each in blocks[one]]
        for general, group in alike.items()
    }


def _any_failed(results: _Results) -> bool:
    return any(test.outcome in FAILING for _, test in results)


def _heading(results: _Results) -> str:
    columns: dict[str, list[Column]] = {}
    for column, test in results:
        columns.setdefault(test.outcome, []).append(column)
    parts = [
        element("span", f"{outcome} on {name_columns(each)}", outcome)
        for outcome, each in columns.items()
    ]
    return f"<h3>{'; '.join(parts)}</h3>"


def _reason(test: TestRecord) -> Iterator[str]:
    if reason_is_news(test):
        yield element("pre", clipped(test.reason, _LONGEST_TEXT))


def _diagnostics(test: TestRecord) -> Iterator[str]:
    for diagnostic in test.diagnostics:
        # These three differ from column to column, so `_facts` lists them instead.
        text = str(replace(diagnostic, ran_on="", kept="", replay=""))
        headline, _, rest = clipped(text, _LONGEST_TEXT).partition("\n")
        content = element("strong", headline) + _with_source_marked(rest)
        yield f'<div class="finding {diagnostic.severity}-level">{content}</div>'


def _with_source_marked(text: str) -> str:
    lines = text.split("\n")
    marked = (element("mark", each) if _SOURCE_LINE.match(each) else escape(each) for each in lines)
    return f"<pre>{'&#10;'.join(marked)}</pre>"


def _mismatches(test: TestRecord) -> Iterator[str]:
    for mismatch in test.mismatches:
        headline, _, rest = clipped(mismatch.report, _LONGEST_TEXT).partition("\n")
        figure = heat_map_figure(mismatch)
        text = _with_source_marked(_TEXT_MAP.sub("", rest).rstrip() if figure else rest)
        content = f'{element("strong", headline)}<div class="beside">{text}{figure}</div>'
        yield f'<div class="finding">{content}</div>'


def _regressions(test: TestRecord) -> Iterator[str]:
    rows = [
        TableRow((each.name, each.metric, *change_columns(each)), is_bad_news=True)
        for each in test.baseline_changes
        if each.regressed
    ]
    if rows:
        yield text_table(("Benchmark", "Metric", "Baseline", "This run", "Change"), {"": rows})


def _waivers(test: TestRecord) -> Iterator[str]:
    for each in test.waived:
        yield element(
            "pre", f"waived: {each.code}" + (f" at {each.location}" if each.location else "")
        )


# Each gives blocks of HTML for one result. Results whose blocks are equal share one copy.
_BLOCKS: list[Callable[[TestRecord], Iterable[str]]] = [
    _reason,
    _diagnostics,
    _mismatches,
    _regressions,
    _waivers,
]


def _facts(row: Row) -> str:
    """The launches, and then what is particular to each column."""
    lines = list(row.shared(_signatures))
    for column, test in row.results():
        places = dict.fromkeys(map(_place, test.launches))
        lines.append(f"{column}: " + "; ".join([*places, f"took {test.duration_s:.3g} s"]))
        replays = dict.fromkeys(each.replay for each in test.diagnostics if each.replay)
        if test.artifacts and not any(test.artifacts in command for command in replays):
            lines.append(f"  kept: {test.artifacts}")
        lines += [f"  replay: {command}" for command in replays]
    return element("pre", clipped("\n".join(lines), _LONGEST_TEXT), "trailer")


def _signatures(test: TestRecord) -> list[str]:
    distinct = list(dict.fromkeys(map(_signature, test.launches)))
    rest = distinct[_MOST_LAUNCHES:]
    more = [plural(len(rest), "more launch", "more launches")] if rest else []
    return distinct[:_MOST_LAUNCHES] + more


def _signature(launch: LaunchRecord) -> str:
    inputs = ", ".join(f"{each.name}: {each.dtype}{each.shape}" for each in launch.inputs)
    outputs = ", ".join(f"{each.dtype}{each.shape}" for each in launch.outputs)
    return f"{launch.kernel}({inputs})" + (f" -> {outputs}" if outputs else "")


def _place(launch: LaunchRecord) -> str:
    facts = [launch.backend, f"LNC {launch.lnc}", launch.core]
    if launch.neff_cached is not None:
        facts.append("cached NEFF" if launch.neff_cached else "fresh NEFF")
    if launch.latency_ms is not None:
        facts.append(f"{launch.latency_ms:.4g} ms")
    if not launch.executed:
        facts.append("not run")
    return ", ".join(filter(None, facts))
