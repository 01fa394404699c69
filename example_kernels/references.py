"""NumPy references for the YAML cases."""

from typing import Any

from numpy.typing import NDArray


def gather_rows(table: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    return table[rows[:, 0]]
