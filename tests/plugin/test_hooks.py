FAULT = """
    def test_it(nki_run):
        nki_run(gather, TABLE, BAD)
"""


def test_a_plugin_can_add_a_back_end(project, chip):
    chip()
    result = project(FAULT, "--nki-backend=chip")
    result.stdout.fnmatch_lines(["nki: trn2 on chip", "E*ran on: chip, trn2, LNC 1", "chip closed"])


def test_advice_and_finished_launches(project, pytester):
    pytester.makeconftest("""
        def pytest_nki_diagnose(diagnostic, launch):
            if diagnostic.code == "NRT_EXEC_OOB":
                return f"ask the owners of {launch.kernel.name}"

        def pytest_nki_launch_finished(launch, result):
            print("finished", launch.test_id, [each.code for each in result.errors])
    """)
    project(FAULT).stdout.fnmatch_lines(
        ["E*help: ask the owners of gather", "finished test_it.py::test_it*NRT_EXEC_OOB*"]
    )


def test_a_hardware_fault_gets_its_line_from_the_emulator(project, chip):
    chip("neuron")
    project(FAULT, "--nki-backend=neuron").stdout.fnmatch_lines(
        [
            "E*--> kernels.py:14 in gather",
            "E*index 8 in partition 1 *",
            "E*ran on: neuron, trn2, LNC 1; line found by replaying on the emulator",
        ]
    )


def test_nan_that_hardware_let_through_is_found_on_the_host(project, chip):
    chip("neuron")
    tests = """
        @nki_options(fail_on_nan=True)
        def test_it(nki_run):
            nki_run(scale, TABLE, float("inf"))
    """
    project(tests, "--nki-backend=neuron").stdout.fnmatch_lines(
        ["E*NRT_EXEC_COMPLETED_WITH_NUM_ERR (1003)*", "E*--> kernels.py:*", "E*holds 1 NaN*"]
    )


def test_a_replay_that_runs_clean_is_said_to(project, pytester, chip):
    conftest = chip("neuron")
    fault = "Chip.run = lambda *_: LaunchResult(diagnostics=[Diagnostic.of('NRT_EXEC_OOB', 'x')])"
    conftest.write_text(f"{conftest.read_text()}\n{fault}")
    result = project(FAULT.replace("BAD", "GOOD"), "--nki-backend=neuron")
    result.stdout.fnmatch_lines(["E*ran on: *replaying on the emulator did not reproduce it"])
    result.stdout.no_fnmatch_line("E*-->*")
