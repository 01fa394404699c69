import pytest

from pytest_nki.cli.main import main

MIXED = """
    def test_passes(nki_run):
        nki_run(scale, TABLE)

    @nki_expect_oob
    def test_expected(nki_run):
        nki_run(gather, TABLE, BAD)

    def test_faults(nki_run):
        nki_run(gather, TABLE, BAD)

    def test_differs(nki_run):
        assert_close(nki_run(scale, TABLE), TABLE)
"""


def kept(pytester):
    return sorted(
        path.name for path in pytester.path.glob("nki-artifacts/run-*/*/") if path.is_dir()
    )


def test_only_failures_are_kept_and_they_replay(project, pytester):
    result = project(MIXED)
    assert kept(pytester) == ["test_differs", "test_faults"]
    result.stdout.fnmatch_lines(["replay: pytest-nki replay nki-artifacts/run-1/test_differs"])
    assert [main(["replay", f"nki-artifacts/run-1/{name}"]) for name in kept(pytester)] == [1, 1]


def test_every_folder_is_kept_on_request(project, pytester):
    project(MIXED, "--nki-keep-artifacts")
    assert kept(pytester) == ["test_differs", "test_expected", "test_faults", "test_passes"]


def test_a_green_run_writes_nothing(project, pytester):
    project(MIXED, "-k", "passes or expected").assert_outcomes(passed=1, xfailed=1)
    assert not (pytester.path / "nki-artifacts").exists()


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_awkward_ids_get_safe_distinct_folders(project, pytester, options):
    tests = """
        IDS = ["a/b", "a b", "a-b", "A-B", "../..", "矩阵", "行列", "x" * 500, "x" * 501]

        @pytest.mark.parametrize("name", IDS)
        def test_it(nki_run, name):
            nki_run(gather, TABLE, BAD)
    """
    project(tests, *options).assert_outcomes(failed=9)
    names = kept(pytester)
    assert len({name.lower() for name in names}) == 9
    assert all(name.isascii() and len(name) < 100 and " " not in name for name in names)


def test_an_unwritable_folder_does_not_hide_the_fault(project, pytester):
    (pytester.path / "nki-artifacts").write_text("a file of the user's")
    result = project(MIXED, "-k", "faults")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*NRT_EXEC_OOB*", "*artifacts-unwritable*"])
    assert (pytester.path / "nki-artifacts").read_text() == "a file of the user's"


def test_a_replay_with_another_fault_is_not_called_reproduced(project, pytester, capsys):
    project(MIXED, "-k", "faults")
    kernels = pytester.path / "kernels.py"
    kernels.write_text(kernels.read_text().replace("nl.load(rows)", "nl.load(rows[0:3, :])"))
    assert main(["replay", "nki-artifacts/run-1/test_faults", "--source=current"]) == 1
    assert capsys.readouterr().out.endswith("replay: fails, but in another way\n")


def test_ended_tests_do_not_hold_on_to_their_arrays(project):
    tests = """
        import gc, weakref
        from pytest_nki.plugin import states

        states._MOST_GARBAGE = 4 * 1024**2
        tables, callers = [], []

        @pytest.fixture(autouse=True, scope="module")
        def no_automatic_collection():
            gc.disable()
            yield
            gc.enable()

        @nki_expect_oob
        @pytest.mark.parametrize("n", range(6))
        def test_faults(n):
            table = np.ones((2**17, 4), np.float32)
            tables.append(weakref.ref(table))
            gather(table, BAD + 2**20)

        def test_passes():
            from pytest_nki.core.launcher import current_launcher

            gather(TABLE, GOOD)
            callers.append(weakref.ref(current_launcher().launch.__self__))

        def test_memory():
            assert callers[0]() is None
            assert sum(table() is not None for table in tables) <= 2
    """
    # In this process, pytester's own record of the hooks would hold every traceback.
    project(tests, subprocess=True).assert_outcomes(xfailed=6, passed=2)
