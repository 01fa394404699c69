"""Running an instruction of the current API on the masked part of its operands."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from pytest_nki.emulator.api.language.binary import promoted
from pytest_nki.emulator.api.legacy.broadcasting import joint_shape, reshaped, stretched
from pytest_nki.emulator.api.legacy.regions import (
    NOTHING,
    Region,
    box_of,
    region_of,
    rows_of,
    source_part,
    target_part,
)
from pytest_nki.emulator.api.legacy.results import (
    issued,
    legacy_core,
    tile_argument,
    tile_or_number,
)
from pytest_nki.emulator.api.legacy.views import repeats_collapsed
from pytest_nki.emulator.api.tensor import NkiTensor
from pytest_nki.emulator.dtypes import NkiType
from pytest_nki.emulator.memory.layout import Shape
from pytest_nki.emulator.state.findings import refuse

# The parameters that hold one value, or a few, for each partition.
_PER_PARTITION = frozenset(
    {
        *("bias", "bound0", "bound1", "imm0", "imm1", "initial", "on_false"),
        *("operand0", "operand1", "prob", "reduce_res", "scale"),
        *("dst_idx", "vals"),
    }
)


class Masked:
    """A call under a mask. ``tiles`` share its shape; the other arguments follow its rows."""

    def __init__(
        self,
        definition: Callable[..., Any],
        tiles: dict[str, Any],
        mask: Any,
        *,
        elementwise: bool = True,
        **arguments: Any,
    ) -> None:
        self._definition = definition
        self._arguments = arguments
        given = {name: tile_argument(name, each) for name, each in tiles.items()}
        self.dtype: NkiType = reduce(promoted, (tile.dtype for tile in given.values()))
        self._tiles = _in_one_shape(definition.__name__, given)
        self.shape = next(iter(self._tiles.values())).shape
        if elementwise and arguments.get("reduce_res") is None:
            self.region = region_of(mask, self.shape)
        else:
            self.region = box_of(mask, self.shape, definition.__name__)

    def result(self, dtype: Any = None, shape: Shape | None = None) -> NkiTensor:
        """``shape`` is for a result whose free dimensions are not those of the operands."""
        __tracebackhide__ = True
        region = self.region if shape is None else rows_of(self.region, shape)
        return issued(
            shape or self.shape,
            self.dtype if dtype is None else dtype,
            region,
            lambda dst: self._issue(dst=dst),
        )

    def in_place(self) -> None:
        """For an instruction with ``dst`` among its tiles."""
        __tracebackhide__ = True
        legacy_core()
        if self.region is not NOTHING:
            self._issue()

    def _issue(self, **given: Any) -> None:
        __tracebackhide__ = True
        for name, tile in self._tiles.items():
            given[name] = (target_part if name == "dst" else source_part)(tile, self.region)
        for name, value in self._arguments.items():
            given[name] = column(name, value, self.region) if name in _PER_PARTITION else value
        self._definition(**given)


def column(name: str, value: Any, region: Region | None) -> Any:
    if not isinstance(value, NkiTensor):
        return tile_or_number(name, value)
    value = repeats_collapsed(value)
    return source_part(value, rows_of(region, value.shape))


def _in_one_shape(instruction: str, tiles: dict[str, NkiTensor]) -> dict[str, NkiTensor]:
    first, *others = tiles.values()
    if all(tile.shape == first.shape for tile in others):
        return tiles
    if any(tile.shape[0] != first.shape[0] for tile in others):
        listed = ", ".join(f"`{name}` has {tile.shape[0]}" for name, tile in tiles.items())
        refuse(  # Source: err_num_partition_mismatch.
            "tile-shape",
            f"the operands of {instruction} need the same number of partitions: {listed}",
            "spread a single partition with .broadcast_to(), or use the function in nl",
        )
    if all(tile.size == first.size for tile in others):
        for shape in (tile.shape for tile in tiles.values()):
            views = {name: reshaped(tile, shape) for name, tile in tiles.items()}
            fitted = {name: view for name, view in views.items() if view is not None}
            if len(fitted) == len(tiles):
                return fitted
    shape = tiles["dst"].shape if "dst" in tiles else joint_shape(list(tiles.values()))
    return {name: stretched(tile, shape) for name, tile in tiles.items()}
