"""Run kernels on the emulator without the plugin."""

from pathlib import Path

from pytest_nki.backends.import_hook import held_to, provided_modules
from pytest_nki.core.device import DEVICES
from pytest_nki.core.errors import error_for
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.settings import LaunchOptions, Settings
from pytest_nki.emulator.execute import execute

with provided_modules(even_over_sdk=True):
    import nki
    import nki.isa as nisa
    import nki.language as nl

__all__ = ["failure", "launch", "line_of", "load", "nisa", "nki", "nl", "run", "store"]


def launch(
    kernel,
    *args,
    device="trn2",
    lnc=None,
    mode="run",
    allow=(),
    kwargs=None,
    version=None,
    **options,
):
    """The LaunchResult. ``options`` are those of LaunchOptions."""
    kernel = resolve_kernel(kernel)
    options = LaunchOptions(lnc=lnc or kernel.lnc or 1, allow=frozenset(allow), **options)
    settings = Settings(nki_version=version)
    with held_to(version):
        return execute(
            Launch(kernel, args, kwargs or {}, DEVICES[device], Path, options, settings, mode)
        )


def run(kernel, *args, **options):
    """The outputs; raises the NkiError of a failed launch."""
    result = launch(kernel, *args, **options)
    if result.errors:
        raise error_for(result.errors) from result.exception
    return result.outputs


def failure(kernel, *args, **options):
    """The diagnostic that a launch fails with."""
    errors = launch(kernel, *args, **options).errors
    assert errors, "the launch did not fail"
    return errors[0]


def line_of(diagnostic):
    return diagnostic.location.text.strip()


def load(tensor, buffer=nl.sbuf):
    """Inside a kernel: a new tile that holds an HBM tensor."""
    tile = nl.ndarray(tensor.shape, tensor.dtype)
    nisa.dma_copy(tile, tensor)
    if buffer == nl.sbuf:
        return tile
    moved = nl.ndarray(tensor.shape, tensor.dtype, buffer)
    nisa.tensor_copy(moved, tile)
    return moved


def store(tile):
    """Inside a kernel: a new output that holds a tile."""
    if tile.buffer == nl.psum:
        tile, in_psum = nl.ndarray(tile.shape, tile.dtype), tile
        nisa.tensor_copy(tile, in_psum)
    output = nl.ndarray(tile.shape, tile.dtype, nl.shared_hbm)
    nisa.dma_copy(output, tile)
    return output
