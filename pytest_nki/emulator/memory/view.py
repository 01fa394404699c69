"""A strided view of a storage, and how an indirect one finds its elements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_nki.core.dtypes import Array
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.memory.forms import Form, Formed, form_of
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.memory.storage import Storage
from pytest_nki.emulator.state.sites import Site

_new = object.__new__

V = TypeVar("V", bound="View")


class View(Formed):
    __slots__ = ("__weakref__", "array", "dynamic", "form", "offset", "storage")

    # The memory itself, unchecked. None if `dynamic` decides the addresses, or there is no memory.
    array: Any
    dynamic: "Addressing | None"
    offset: int  # in elements, as if the partitions lay one after another
    storage: Storage

    @classmethod
    def of(cls: type[V], storage: Storage, form: Form) -> V:
        """All of a storage."""
        view = _new(cls)
        view.storage, view.form, view.offset, view.dynamic = storage, form, 0, None
        view.array = None
        if storage.slot:
            view.array = form.array_in(storage.memory, 0)
        return view

    def derive(
        self: V,
        offset: int,
        shape: Shape,
        strides: Shape,
        dtype: NkiType,
        dynamic: "Addressing | None",
    ) -> V:
        """Another view of the same storage. The caller has checked its bounds."""
        home = self.form.home
        if dynamic is None:
            return self.in_form(form_of(home, offset, shape, strides, dtype), offset)
        index = getattr(dynamic.chosen_by, "form", None)
        view = _new(type(self))
        view.storage, view.offset, view.dynamic, view.array = self.storage, offset, dynamic, None
        view.form = form_of(home, offset, shape, strides, dtype, type(dynamic), index)
        return view

    def in_form(self: V, form: Form, offset: int) -> V:
        """A plain view of the same storage, for a caller that knows its form already."""
        view = _new(type(self))
        view.storage = storage = self.storage
        view.form = form
        view.offset = offset
        view.dynamic = None
        view.array = form.array_in(storage.memory, offset) if storage.slot else None
        return view

    def __repr__(self) -> str:
        variable = self.storage.label.variable
        name = f"{variable} " if variable else ""
        return f"<{name}{self.dtype}[{', '.join(map(str, self.shape))}] in {self.buffer.name}>"


@dataclass
class Resolved:
    """Where each element of a view lies. The arrays broadcast to the view's shape."""

    addresses: Array  # elements from the start of the storage
    valid: Array
    indices: Array  # as the kernel gave them, for the report
    written_at: Site | None = None
    mask: Array | None = None  # elements that the view leaves out


class Addressing(ABC):
    """Finds the elements of a view whose addresses are known only when an instruction uses it."""

    fixed_axes = 0  # leading dimensions that further views must leave as they are
    at_runtime = True  # False: a bad index is the compiler's to find

    @property
    def chosen_by(self) -> Any:
        """The tile or register that holds the indices, if there is one."""
        return None

    @abstractmethod
    def resolve(self, view: View) -> Resolved: ...

    def shortcut(self, view: View) -> tuple[View, Any] | None:
        """A plain view and a NumPy index into it, if that is quicker and nothing is outside."""
        return None

    def shortcut_to_rows(self, view: View, rows: Array) -> tuple[View, Any] | None:
        """The same for the rows of ``view`` that a mask picks."""
        return None

    def validity(self, view: View) -> Array:
        return self.resolve(view).valid
