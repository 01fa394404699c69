"""Stand-ins for the modules that code imports beside ``nki``. A real one always wins."""

import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each module's name, and the module of this package whose ``__all__`` it holds, if any.
Table = Mapping[str, str | None]

OF_THE_SDK: Table = {
    "neuron_dtypes": "neuron_dtypes",
    "neuronxcc.starfish": None,
    "neuronxcc.starfish.support": None,
    "neuronxcc.starfish.support.dtype": "neuron_dtypes",
    "nki.simulator": "simulator",
}
OF_TORCH_XLA: Table = {
    "torch_xla": "torch_xla",
    "torch_xla.core": None,
    "torch_xla.core.xla_model": "xla_model",
}


def children_of(parent: str, table: Table) -> list[str]:
    return [name.rpartition(".")[2] for name in table if name.rpartition(".")[0] == parent]


class _Companions:
    """Finder and loader in one."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A package with files of its own is a real one, and gains nothing from us.
        if name not in self._table or path:
            return None
        return ModuleSpec(name, self, origin="pytest-nki", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (source_name := self._table[module.__name__]) is not None:
            source = importlib.import_module(f"{__name__}.{source_name}")
            names = {name: getattr(source, name) for name in source.__all__}
            vars(module).update(names, __all__=list(names))
        for child in children_of(module.__name__, self._table):
            importlib.import_module(f"{module.__name__}.{child}")


@contextmanager
def serving(table: Table) -> Iterator[None]:
    finder = _Companions(table)
    # Last, so that it is asked only for what is not installed.
    sys.meta_path.append(finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)
        for name in table:
            if getattr(sys.modules.get(name), "__loader__", None) is finder:
                del sys.modules[name]
