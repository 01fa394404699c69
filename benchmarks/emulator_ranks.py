"""What each rank costs on the emulator, as their number grows."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.emulator_workloads import nisa, nl, random_array
from benchmarks.harness import Figure, ratio
from pytest_nki.backends.import_hook import provided_modules
from pytest_nki.backends.runner import Runner
from pytest_nki.core.device import DEVICES
from pytest_nki.core.errors import error_for
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch
from pytest_nki.core.ranks import on_ranks
from pytest_nki.core.settings import LaunchOptions, Settings

with provided_modules(even_over_sdk=True):
    ncc: Any = import_module("nki.collectives")

_FEW, _MANY = 2, 32
_LAYERS = 8


def _layers_kernel(x: Any, weight: Any, group: Any) -> Any:
    """Each layer is a matmul, an activation and an all-reduce, as in a tensor-parallel model."""
    stationary, current = nl.load(weight), x
    for _ in range(_LAYERS):
        product = nl.ndarray(x.shape, nl.float32, nl.psum)
        nisa.nc_matmul(product, stationary, nl.load(current))
        activated = nl.ndarray(x.shape, x.dtype, nl.sbuf)
        nisa.activation(activated, nl.tanh, product)
        term, current = (nl.ndarray(x.shape, x.dtype, nl.private_hbm) for _ in range(2))
        nisa.dma_copy(term, activated)
        ncc.all_reduce([term], [current], group, nl.add)
    output = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nisa.dma_copy(output, current)
    return output


def _launches(ranks: int, columns: int, lnc: int) -> Callable[[], None]:
    """As many launches as make ``_MANY`` ranks in all."""
    x, group = random_array((128, columns)), ncc.ReplicaGroup([list(range(ranks))])
    calls = [((x, random_array((128, 128), rank)), {"group": group}) for rank in range(ranks)]
    kernel, keywords = on_ranks(Kernel(_layers_kernel), calls)
    launch = Launch(kernel, (), keywords, DEVICES["trn2"], Path, LaunchOptions(lnc))
    runner = Runner(Settings())

    def run() -> None:
        for _ in range(_MANY // ranks):
            if found := runner.run(launch).diagnostics:
                raise error_for(found)

    return run


def measure() -> Iterator[Figure]:
    for columns, lnc in (8, 1), (512, 1), (128, 2):
        growth = ratio(_launches(_MANY, columns, lnc), _launches(_FEW, columns, lnc))
        name = f"a rank among {_MANY} against one among {_FEW}: 128x{columns} tiles, LNC {lnc}"
        yield Figure(name, growth, 1.3)
