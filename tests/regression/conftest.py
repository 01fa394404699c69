import textwrap

import pytest

KERNELS = """
import os

import nki
import nki.isa as nisa
import nki.language as nl
import numpy as np

X = np.random.default_rng(0).standard_normal((8, 16)).astype(np.float32)

@nki.jit
def scale(x, factor=2.0, loads=1):
    tile = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.sbuf)
    for _ in range(loads):
        nisa.dma_copy(dst=tile, src=x)  # the load
    nisa.tensor_scalar(dst=tile, data=tile, op0=nl.multiply, operand0=factor)
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result

def scale_numpy(x, factor=2.0):
    return x.astype(np.float64) * factor

@nki.jit
def copy_into(target, source):
    tile = nl.ndarray(source.shape, dtype=source.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=source)
    nisa.dma_copy(dst=target, src=tile)

def copy_into_numpy(target, source):
    target[...] = source

@nki.jit
def gather(table, rows):
    index = nl.ndarray(rows.shape, dtype=nl.int32, buffer=nl.sbuf)
    nisa.dma_copy(dst=index, src=rows)
    count, width = rows.shape[0], table.shape[1]
    tile = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.sbuf)
    source = table.ap([[width, count], [1, width]], vector_offset=index, indirect_dim=0)
    nisa.dma_copy(dst=tile, src=source)
    result = nl.ndarray((count, width), dtype=table.dtype, buffer=nl.shared_hbm)
    nisa.dma_copy(dst=result, src=tile)
    return result

def gather_numpy(table, rows):
    return table[rows[:, 0]]

def anything(**inputs):
    pass

def knob(name, default=2.0):
    return float(os.environ.get(name, default))
"""
HEADER = "import pytest\nfrom kernels import *\nfrom pytest_nki import *\n"

# Takes the place of the hardware back end, to test what is decided about hardware's results.
PRETEND_HARDWARE = """
import json, os
from dataclasses import replace
from pytest_nki.core.launch import Timing
from pytest_nki.emulator.execute import execute

class PretendHardware:
    name = "neuron"
    def run(self, launch):
        result = execute(replace(launch, mode="run"))
        result.counts = None
        result.versions = {"neuronx-cc": os.environ.get("COMPILER", "2.27")}
        result.outputs += float(os.environ.get("MISCOMPILED", 0))
        if launch.mode == "benchmark":
            result.timing = Timing(*json.loads(os.environ["TIMING"]))
        return result
    def looks_for(self, code):
        return code.startswith("NRT_")
    def nki_version(self, settings):
        return "0.6.0"
    def close(self):
        pass

def pytest_nki_backends():
    return PretendHardware()
"""


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        pytester.makepyfile(kernels=KERNELS)
        pytester.syspathinsert()

    def write(self, tests, name="test_it"):
        self.pytester.makepyfile(**{name: HEADER + textwrap.dedent(tests)})

    def write_cases(self, text, name="test_it.nki.yaml"):
        data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        (self.path / name).write_bytes(data)
        return self.path / name

    def run(self, *options, device="trn2", backend="emulator"):
        if backend == "neuron":
            self.pytester.makeconftest(PRETEND_HARDWARE)
        return self.pytester.runpytest(
            "--strict-markers", f"--nki-device={device}", f"--nki-backend={backend}", *options
        )

    def update(self, *options, **choices):
        return self.run("--nki-update", *options, **choices)

    def goldens(self):
        return {path.name: path.read_bytes() for path in self.path.glob("nki_goldens/*/*.npz")}


@pytest.fixture
def project(pytester, monkeypatch):
    # Tests rewrite a module within one tick of the clock, which a cached one would hide.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return Project(pytester)
