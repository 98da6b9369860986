"""A precomputed distance matrix behind the ``Distance`` interface."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fieldlink.cluster._typing import Series
from fieldlink.distance import Distance


@dataclass(frozen=True)
class PrecomputedDistance(Distance):
    """Looks distances up. A "series" is a row of the matrix, followed by its row index."""

    @staticmethod
    def append_row_indices(table: Series, *, square: bool) -> Series:
        if table.ndim != 2 or (square and len(table) != table.shape[1]):
            raise ValueError(
                f"distance='precomputed' needs one column per fitted sample; X is {table.shape}."
            )
        if table.min() < 0:
            raise ValueError("Negative values in data: precomputed distances cannot be negative.")
        return np.column_stack([table, np.arange(len(table), dtype=np.float32)])[:, :, None]

    def _compute_squared(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        return X[:, (X if Y is None else Y)[:, -1, 0].astype(np.intp), 0] ** 2

    def _raise_series_required(self, *_: Any) -> NoReturn:
        raise ValueError("This operation needs series, so it cannot use distance='precomputed'.")

    _compute_squared_to_block = _compute_path = _accumulate_aligned = _raise_series_required  # type: ignore[assignment]
