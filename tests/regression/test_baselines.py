import json

import pytest
import yaml

from pytest_nki.core.launch import Timing
from pytest_nki.regression.baseline_files import Measurement
from pytest_nki.regression.baselines import judge

ONE = """
    def test_it(nki_benchmark):
        nki_benchmark.count_threshold = knob("SLACK", 0)
        nki_benchmark.threshold = knob("THRESHOLD", 0.1)
        assert_close(nki_benchmark(scale, X, loads=int(knob("LOADS", 1))).outputs, X * 2)
"""
X_BYTES = 8 * 16 * 4


def baseline(project):
    return project.path / "nki_baselines" / "test_it" / "test_it.yaml"


def stored(project):
    return yaml.safe_load(baseline(project).read_text())["devices"]


def test_a_missing_baseline_fails_and_names_the_flag(project):
    project.write(ONE)
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*no baseline for scale on the emulator*", "E*--nki-update*"])
    assert not baseline(project).exists()


def test_counts_are_exact_and_readable(project):
    project.write("""
        def test_it(nki_benchmark):
            result = nki_benchmark(scale, X)
            assert (result.latency_ms, result.counts.dma_transfers) == (None, 2)
    """)
    project.update().assert_outcomes(passed=1)
    counts = {
        "instructions": {"dma": 2, "vector": 1},
        "dma_transfers": 2,
        "dma_bytes": 2 * X_BYTES,
        "matmul_operations": 0,
        "peak_sbuf_bytes": 16 * 4,
        "peak_psum_bytes": 0,
    }
    devices = stored(project)
    assert devices["trn2"]["emulator"][0].pop("estimate")["busy_us"] == [
        {"dma": 2 * 0.55, "vector": round(64 / 960, 3)}
    ]
    assert devices == {"trn2": {"emulator": [{"kernel": "scale", "lnc": 1, "counts": counts}]}}
    project.run().assert_outcomes(passed=1)
    project.update().stdout.no_fnmatch_line("*wrote*")


def test_doubled_traffic_fails_and_names_the_costliest_line(project, monkeypatch):
    project.write(ONE)
    project.update()
    monkeypatch.setenv("LOADS", "3")
    result = project.run("--nki-json=report.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "E*scale costs more than its baseline on the emulator, as trn2 (counts, not times)",
            "E*DMA bytes: 1,024 -> 2,048 (+100%)",
            "E*lines with the most DMA bytes:",
            "E*1,536  kernels.py:14  nisa.dma_copy(dst=tile, src=x)  # the load",
        ]
    )
    result.stdout.no_fnmatch_line("E* ms*")
    assert '"unit": "ms"' not in (project.path / "report.json").read_text()
    monkeypatch.setenv("SLACK", "2")
    project.run().assert_outcomes(passed=1)


def test_an_improvement_passes_and_is_mentioned(project, monkeypatch):
    project.write(ONE)
    monkeypatch.setenv("LOADS", "3")
    project.update()
    monkeypatch.delenv("LOADS")
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*costs less than its baseline: DMA bytes: 2,048 -> 1,024 (-50%)*"]
    )


def test_each_call_has_its_own_baseline_which_an_early_skip_keeps(project, monkeypatch):
    project.write("""
        def test_it(nki_benchmark):
            nki_benchmark(scale, X, loads=int(knob("LOADS", 1)))
            knob("GO_ON") or pytest.skip()
            nki_benchmark(scale, X, loads=5)
    """)
    project.update()
    monkeypatch.setenv("LOADS", "2")
    monkeypatch.setenv("GO_ON", "0")
    project.update().assert_outcomes(skipped=1)
    calls = stored(project)["trn2"]["emulator"]
    assert [call["counts"]["dma_transfers"] for call in calls] == [3, 6]


def test_times_and_counts_are_kept_and_judged_apart(project, monkeypatch):
    project.write(ONE)
    project.update(device="trn1,trn2")
    monkeypatch.setenv("TIMING", json.dumps([1.0, 0.99, 1.01, 0.005, 20]))
    project.run(backend="neuron").stdout.fnmatch_lines(
        ["E*no baseline for scale on trn2 hardware*"]
    )
    project.update(backend="neuron")
    assert {device: list(backends) for device, backends in stored(project).items()} == {
        "trn1": ["emulator"],
        "trn2": ["emulator", "neuron"],
    }
    monkeypatch.setenv("TIMING", json.dumps([1.2, 1.19, 1.21, 0.005, 20]))
    monkeypatch.setenv("COMPILER", "2.28")
    project.run(backend="neuron").stdout.fnmatch_lines(
        [
            "E*device time: 1 +/- 0.005 ms -> 1.2 +/- 0.005 ms (+20%), beyond the threshold*",
            "E*baseline was made with neuronx-cc 2.27, this run with 2.28",
        ]
    )
    project.run().assert_outcomes(passed=1)
    monkeypatch.setenv("THRESHOLD", "0.25")
    project.run(backend="neuron").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("mean", "fastest", "deviation", "regressed", "notice"),
    [
        (1.09, 1.08, 0.01, False, ""),
        (1.11, 1.09, 0.01, True, ""),
        (1.2, 0.9, 0.2, False, "vary too much"),
        (3.0, 1.5, 4.0, True, ""),
        (0.5, 0.49, 0.01, False, "is faster"),
    ],
)
def test_the_threshold_respects_the_spread(mean, fastest, deviation, regressed, notice):
    before = Measurement("k", 1, timing=Timing(1.0, 0.98, 1.02, 0.01, 20))
    now = Measurement("k", 1, timing=Timing(mean, fastest, 2 * mean, deviation, 20))
    judgement = judge(now, before, 0.1, 0)
    assert judgement.regressed == regressed
    assert [notice in line for line in judgement.notices] == ([True] if notice else [])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version: 2", "version: 3\nfuture: 1", "format version 3"),
        ("dma_bytes:", "dma_byte:", "unknown key 'dma_byte' (did you mean 'dma_bytes'?)"),
        ("dma_bytes: 1024", "dma_bytes: lots", "`dma_bytes` must be a whole number"),
        ("        peak_psum_bytes: 0\n", "", "`peak_psum_bytes` is missing"),
        ("devices:", "<<<<<<< HEAD\ndevices:", "unresolved merge conflict"),
    ],
)
def test_a_file_that_cannot_be_read_fails_and_is_never_overwritten(project, old, new, words):
    project.write(ONE)
    project.update()
    damaged = baseline(project).read_text().replace(old, new)
    baseline(project).write_text(damaged)
    for result in (project.run(), project.update()):
        result.assert_outcomes(failed=1)
        assert words in result.stdout.str()
        result.stdout.fnmatch_lines(["E*--> nki_baselines/test_it/test_it.yaml:*"])
    assert baseline(project).read_text() == damaged


def test_a_misspelt_threshold_is_an_error(project):
    project.write("def test_it(nki_benchmark): nki_benchmark.treshold = 0.5")
    project.run().stdout.fnmatch_lines(["E*AttributeError*treshold*"])


def test_an_update_keeps_comments_beside_their_keys(project, monkeypatch):
    project.write(ONE)
    project.update()
    text = baseline(project).read_text()
    text = text.replace("version:", "# Reviewed for release 3.\nversion:")
    text = text.replace("transfers: 2", "transfers: 2\t# it's one in, one out")
    text = text.replace("  trn2:", "  # The fleet.\n  trn2:")
    text = text.replace("vector: 1", "vector: 1\n          gpsimd: 0  # never wanted")
    baseline(project).write_bytes(f"{text}# The end.\n".replace("\n", "\r\n").encode())
    monkeypatch.setenv("LOADS", "2")
    project.update(device="trn1,trn2").assert_outcomes(passed=2)
    text = baseline(project).read_text()
    assert text.count("#") == 6
    assert "# Reviewed for release 3.\nversion: 2\n" in text
    assert "  # The fleet.\n  trn2:\n" in text
    trn2 = text.partition("trn2:")[2]
    assert "dma_transfers: 3  # it's one in, one out\n" in trn2
    assert "# never wanted\n        instructions:\n" in trn2
    assert text.endswith("\n# The end.\n")
    project.run(device="trn1,trn2").assert_outcomes(passed=2)


def test_passing_against_another_kernels_baseline_is_mentioned(project):
    project.write(ONE)
    project.update()
    baseline(project).write_text(baseline(project).read_text().replace("scale", "older"))
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*scale at LNC 1 was compared with the baseline of older*"])
