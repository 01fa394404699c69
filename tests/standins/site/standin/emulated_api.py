"""Fills the stand-in's language modules with the emulator's names."""

import importlib
import sys
from importlib.machinery import ModuleSpec

import standin


def publish(name, leaving=()):
    standin.borrow_emulator()
    from pytest_nki.emulator.api import modules

    def find_missing(attribute):
        if attribute in modules.submodules_of(name):
            return importlib.import_module(f"{name}.{attribute}")
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    names = {key: value for key, value in modules.names_of(name).items() if key not in leaving}
    namespace = vars(sys.modules[name])
    namespace.update(names, __getattr__=find_missing)
    namespace.setdefault("__path__", [])


class Submodules:
    """Serves what has no file of its own, below a stand-in's package."""

    def find_spec(self, name, path=None, target=None):
        if name.startswith(("nki.", "neuronxcc.")) and not name.startswith("nki.framework"):
            standin.borrow_emulator()
            from pytest_nki.emulator.api.modules import sources_of

            if sources_of(name) is not None:
                return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        publish(module.__name__)


sys.meta_path.append(Submodules())
