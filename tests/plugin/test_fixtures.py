import pytest


def test_a_fault_is_reported_at_its_line_without_our_frames(project):
    result = project("""
        def test_it(nki_run):
            nki_run(gather, TABLE, BAD)
    """)
    result.stdout.fnmatch_lines(
        [
            "nki: trn2 on the emulator (not hardware)*",
            ">*nki_run(gather, TABLE, BAD)",
            "E*pytest_nki.NkiRuntimeError: NRT_EXEC_OOB (1006): *",
            "E*--> kernels.py:14 in gather",
            "E*14 | *nisa.dma_copy(dst=tile*",
            "E*index 8 in partition 1 is outside `table` (float32[[]8, 4[]])*",
            "E*ran on: emulator, trn2, LNC 1",
            "E*kept:   nki-artifacts/run-1/test_it/*",
            "E*replay: pytest-nki replay nki-artifacts/run-1/test_it",
        ]
    )
    result.stdout.no_fnmatch_line("*pytest_nki/*")


def test_ways_to_call(project):
    project("""
        import functools

        AT_IMPORT = scale(TABLE)

        def test_direct_calls(nki_run):
            assert (AT_IMPORT == 2 * TABLE).all()
            assert (scale(TABLE, factor=3.0) == 3 * TABLE).all()

        def test_plain_function_whose_keyword_is_named_kernel(nki_run):
            def plain(x, kernel):
                return scale(x, kernel), None
            doubled, nothing = nki_run(plain, TABLE, kernel=4.0)
            assert (doubled == 4 * TABLE).all() and nothing is None

        def test_partial(nki_run):
            assert (nki_run(functools.partial(scale, factor=5.0), TABLE) == 5 * TABLE).all()

        def test_in_place(nki_run):
            def overwrite(x, y):
                nl.store(y, nl.load(x))
                return y
            target = np.zeros_like(TABLE)
            nki_run(overwrite, TABLE, target)
            assert (target == TABLE).all()

        def test_the_error_has_its_facts(nki_run):
            with pytest.raises(NkiRuntimeError, match="NRT_EXEC_OOB") as caught:
                nki_run(gather, TABLE, BAD)
            error = caught.value
            assert (error.code, error.number, error.phase) == ("NRT_EXEC_OOB", 1006, "runtime")
            assert error.diagnostics[0].location.function == "gather"
    """).assert_outcomes(passed=5)


def test_brackets_beat_the_marker_and_the_function_beats_the_module(project):
    project("""
        pytestmark = nki_options(lnc=2)

        @nki.jit
        def cores(x):
            return scale(x, float(nl.num_programs(0)))

        def test_module(nki_run):
            assert nki_run(cores, TABLE)[0, 1] == 2
            assert nki_run(cores[1], TABLE)[0, 1] == 1

        @nki_options(lnc=1)
        def test_function(nki_run):
            assert nki_run(cores, TABLE)[0, 1] == 1
            assert nki_run(cores[2], TABLE)[0, 1] == 2
    """).assert_outcomes(passed=2)


def test_compiled_kernel(project):
    project("""
        def test_it(nki_compile):
            compiled = nki_compile(scale, TABLE, 3.0)
            assert compiled.neff is None and compiled.artifacts_dir.is_dir()
            assert compiled.inputs["x"].shape == compiled.outputs["output_0"].shape == (8, 4)
            assert compiled.inputs["x"].dtype == np.float32
            assert (compiled(TABLE + 1, factor=3.0) == 3 * (TABLE + 1)).all()
            assert (compiled(x=TABLE) == 3 * TABLE).all()
            with pytest.raises(NkiSetupError, match=r"float32\\[8, 4\\].*float32\\[2, 4\\]"):
                compiled(TABLE[:2])
            with pytest.raises(NkiSetupError, match="`factor` as 3.0"):
                compiled(TABLE, 4.0)
            with pytest.raises(NkiSetupError, match="needs the tensor `x`"):
                compiled()

        def test_only_rules_are_checked(nki_compile):
            compiled = nki_compile(gather, TABLE, BAD)
            with pytest.raises(NkiRuntimeError):
                compiled(TABLE, BAD)
            with pytest.raises(NkiCompileError):
                nki_compile(too_tall, TABLE)

        def test_a_neff_needs_a_device(nki_load):
            nki_load("kernel.neff")
    """).assert_outcomes(passed=2, skipped=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("TABLE", "the kernel must be a function, but it is a ndarray"),
        ("'scale', TABLE", "the kernel must be a function, but it is 'scale'"),
        ("scale, np.ones((2, 2))", "argument `x` is float64[2, 2]"),
        ("scale, TABLE, factor=(1, np.arange(2))", "argument `factor[1]` is int64[2]"),
        ("scale, TABLE.astype('>f4')", "argument `x` is big-endian"),
        ("scale, TABLE, (x := []).append(x) or x", "an argument contains itself"),
        ("gather, TABLE", "the arguments do not fit gather(table, rows)"),
    ],
)
def test_a_bad_call_gets_one_message_and_keeps_nothing(project, pytester, call, message):
    result = project(f"""
        def test_it(nki_run):
            nki_run({call})
    """)
    result.assert_outcomes(failed=1)
    assert f"NkiSetupError: bad-argument: {message}" in result.stdout.str()
    result.stdout.no_fnmatch_line("*pytest_nki/*")
    assert not (pytester.path / "nki-artifacts").exists()


DISPATCH = """
from kernels import *

def with_fallback(rows):
    try:
        return gather(TABLE, rows)
    except Exception:
        return TABLE[:2]

def attempt(action):
    try:
        return action()
    except Exception:
        return None

def translated(rows):
    try:
        return gather(TABLE, rows)
    except Exception as error:
        raise LookupError("no such row") from error

def translated_then_swallowed(rows):
    try:
        return translated(rows)
    except LookupError:
        return TABLE[:2]
"""


def test_a_swallowed_fault_fails_the_test(project, pytester):
    pytester.makepyfile(dispatch=DISPATCH)
    result = project("""
        import dispatch

        def test_fallback():
            assert dispatch.with_fallback(BAD).shape == (2, 4)

        def test_around_a_callback():
            dispatch.attempt(lambda: gather(TABLE, BAD))

        def test_two_layers():
            dispatch.translated_then_swallowed(BAD)

        def test_among_many_caught_ones():
            dispatch.with_fallback(BAD)
            for _ in range(30):
                with pytest.raises(NkiError):
                    gather(TABLE, BAD)
    """)
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(
        ["*swallowed-error: dispatch.py in with_fallback swallowed this error*"]
    )


def test_a_fault_that_the_test_hears_of_is_not_swallowed(project, pytester):
    pytester.makepyfile(dispatch=DISPATCH)
    project("""
        import unittest
        import dispatch

        def test_clean():
            dispatch.with_fallback(GOOD)

        def test_caught_here():
            try:
                gather(TABLE, BAD)
            except NkiError:
                pass

        def test_translated():
            with pytest.raises(LookupError):
                dispatch.translated(BAD)

        class TestOldStyle(unittest.TestCase):
            def test_raises(self):
                self.assertRaises(NkiError, gather, TABLE, BAD)
    """).assert_outcomes(passed=4)


def test_a_jitted_method_keeps_its_instance(project):
    project("""
        class Scaler:
            def __init__(self, factor):
                self.factor = factor

            @nki.jit
            def apply(self, x):
                return scale(x, self.factor)

        def test_it(nki_run):
            assert_close(nki_run(Scaler(3.0).apply, TABLE), TABLE * 3)
    """).assert_outcomes(passed=1)


def test_a_function_whose_body_a_call_would_not_run_is_refused(project):
    project("""
        def generator(x):
            yield scale(x)

        async def coroutine(x):
            return scale(x)

        @pytest.mark.parametrize("kernel", [generator, coroutine, max])
        def test_it(nki_run, kernel):
            with pytest.raises(NkiSetupError, match="must be a function"):
                nki_run(kernel, TABLE)
    """).assert_outcomes(passed=3)


def test_a_test_can_list_its_devices_without_taking_the_fixture(project):
    result = project("""
        @pytest.mark.parametrize("nki_device", ["trn1", "trn3"], indirect=True)
        def test_it(nki_run):
            nki_run(scale, TABLE)
    """)
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["emulator, trn1: 1 launch*", "emulator, trn3: 1 launch*"])


def test_the_summary_says_that_the_emulator_gives_no_profile(project):
    result = project("def test_it(nki_run): nki_run(scale, TABLE)", "--nki-profile=device")
    result.stdout.fnmatch_lines(["--nki-profile captured nothing on the emulator back end"])
