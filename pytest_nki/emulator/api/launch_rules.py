"""What a release refuses in a launch as a whole: its API, its arguments and its Python."""

from types import CodeType

from pytest_nki.core import releases
from pytest_nki.core.diagnostic import SourceLine
from pytest_nki.core.directives import JIT
from pytest_nki.core.launch import Launch
from pytest_nki.core.nesting import every_part
from pytest_nki.emulator.state.findings import caller_notes, report
from pytest_nki.emulator.state.sites import Site
from pytest_nki.emulator.state.versions import refused_in
from pytest_nki.source.reach import users_code
from pytest_nki.source.subset import breaches_of_subset


class _LineOfSource(Site):
    """A place that was found by reading the source, and may never run."""

    __slots__ = ("_source",)

    def __init__(self, code: CodeType, source: SourceLine) -> None:
        super().__init__(code, 0)
        self._source = source

    @property
    def line(self) -> int:
        return self._source.line

    @property
    def source(self) -> SourceLine:
        return SourceLine.read(self._source.path, self._source.line, self._source.function)


def check_launch(launch: Launch) -> None:
    kernel, release = launch.kernel, launch.settings.nki_version
    assert kernel is not None
    options = [name for each in kernel.directives if each.name == JIT for name in each.kwargs]
    if not (release or kernel.legacy or options):
        return
    code = getattr(users_code(kernel.function), "__code__", None)
    if code is None:
        return
    start = _LineOfSource(code, SourceLine(code.co_filename, code.co_firstlineno, code.co_name))
    if kernel.legacy:
        help = "port it to the `nki` package, or waive this with --nki-allow=unsupported-in-version"
        refused_in(releases.NO_LEGACY_API, "a kernel written for neuronxcc.nki", help, start)
        return
    if "platform_target" in options:
        help = "remove it, and set NEURON_PLATFORM_TARGET_OVERRIDE or --nki-device"
        refused_in(releases.NO_PLATFORM_TARGET, "nki.jit(platform_target=...)", help, start)
    arguments = (*launch.args, *launch.kwargs.values())
    if any(type(each) is list for each in arguments):
        refused_in(
            releases.NO_LIST_ARGUMENTS, "a list as a kernel's argument", "pass a tuple", start
        )
    if release and releases.PYTHON_SUBSET.covers(release):
        for breach in breaches_of_subset(kernel.function, every_part(arguments), release):
            form = breach.form
            says = [f'the compiler says "{form.parser_says}"'] if form.parser_says else []
            report(
                "python-subset",
                f"the parser of NKI {release} does not take {form.what}",
                form.help,
                notes=[
                    *caller_notes([breach.location, *breach.named_at]),
                    *says,
                    f"this rule holds {form.span}, even in code that does not run",
                ],
                severity=form.severity,
                site=_LineOfSource(code, breach.location),
            )
