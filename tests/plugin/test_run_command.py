import pytest

from pytest_nki.cli.main import main


@pytest.fixture
def script(project, pytester):
    def write(body):
        source = f"import sys\nfrom kernels import *\nif __name__ == '__main__':\n    {body}"
        return str(pytester.makepyfile(script=source))

    return write


def test_a_clean_script_gets_its_arguments_and_is_said_to_be_emulated(script, capsys):
    path = script("print(scale(TABLE, float(sys.argv[2]))[0, 1])")
    assert main(["run", "--device=TRN3", path, "--factor", "7"]) == 0
    out, err = capsys.readouterr()
    assert out == "7.0\n"
    assert "1 launch on the emulator (not hardware), as trn3" in err


def test_a_fault_ends_the_script_with_its_report(script, capsys):
    assert main(["run", script("gather(TABLE, BAD)")]) == 1
    err = capsys.readouterr().err
    assert "NRT_EXEC_OOB (1006)" in err
    assert "kernels.py:14 in gather" in err
    assert "Traceback" not in err


def test_codes_can_be_waived_and_time_limited(script, capsys):
    assert main(["run", "--allow=unwritten-output", script("forgetful(TABLE)")]) == 0
    assert main(["run", "--timeout=0.05", script("endless(TABLE)")]) == 1
    assert "NRT_TIMEOUT" in capsys.readouterr().err


def test_the_scripts_own_error_shows_only_its_own_frames(script, capsys):
    assert main(["run", script("1 / 0")]) == 1
    err = capsys.readouterr().err
    assert "ZeroDivisionError" in err
    assert err.count("  File ") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [(["absent.py"], "no script at absent.py"), (["--device=gpu", "kernels.py"], "unknown device")],
)
def test_what_cannot_run_exits_with_2(script, capsys, words, message):
    assert main(["run", *words]) == 2
    assert message in capsys.readouterr().err


def test_an_error_that_the_script_hides_is_mentioned(script, capsys):
    body = "import contextlib\n    with contextlib.suppress(Exception): gather(TABLE, BAD)"
    assert main(["run", script(body)]) == 0
    assert "the script caught 1 launch error" in capsys.readouterr().err


def test_a_path_that_the_system_refuses_is_not_taken_for_a_reproduced_failure(capsys, monkeypatch):
    def refuse(arguments):
        raise PermissionError(13, "Permission denied", "kept/test.json")

    monkeypatch.setattr("pytest_nki.cli.replay.run", refuse)
    assert main(["replay", "kept"]) == 2
    assert "kept/test.json: Permission denied" in capsys.readouterr().err


def test_a_code_can_be_waived_at_one_place(script, capsys):
    path = script("forgetful(TABLE)")
    assert main(["run", "--allow=unwritten-output:script.py", path]) == 1
    assert main(["run", "--allow=unwritten-output:kernels.py", "--allow=core-race", path]) == 0
    assert "1 finding waived" in capsys.readouterr().err
