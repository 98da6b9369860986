"""Run-length encoded pixel sets, so that a field's memory scales with its height, not its area.

A key is one integer that packs an owner (a field or a class index), a row and a column. A run is a
half-open range of keys, so operations on all fields are vectorised as interval arithmetic.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

ROW_STRIDE = 1 << 21
OWNER_STRIDE = ROW_STRIDE * ROW_STRIDE


def pack_keys(owner: ArrayLike, row: ArrayLike, col: ArrayLike) -> np.ndarray:
    owner, row, col = (np.asarray(part, dtype=np.int64) for part in (owner, row, col))
    return owner * OWNER_STRIDE + row * ROW_STRIDE + col


def expand_ranges(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every integer of the ranges ``start[i]:stop[i]``, as the arrays ``(i, integer)``."""
    lengths = np.maximum(stop - start, 0)
    indices = np.repeat(np.arange(len(start)), lengths)
    return indices, np.arange(len(indices)) + (start - np.cumsum(lengths) + lengths)[indices]


@dataclass(frozen=True)
class RunLengthMask:
    """Ranges of keys. After `merge_runs` they are sorted, disjoint and not adjacent."""

    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> Self:
        return cls(keys, keys + 1)

    @property
    def owner(self) -> np.ndarray:
        return self.start // OWNER_STRIDE

    def __getitem__(self, index: np.ndarray) -> RunLengthMask:
        return RunLengthMask(self.start[index], self.stop[index])

    def __add__(self, other: RunLengthMask) -> RunLengthMask:
        return RunLengthMask(np.r_[self.start, other.start], np.r_[self.stop, other.stop])

    def shift_keys(self, offset: np.ndarray | int) -> RunLengthMask:
        return RunLengthMask(self.start + offset, self.stop + offset)

    def assign_owner(self, owner: np.ndarray | int) -> RunLengthMask:
        return self.shift_keys((owner - self.owner) * OWNER_STRIDE)

    def count_pixels(self, owner_count: int) -> np.ndarray:
        return np.bincount(self.owner, self.stop - self.start, owner_count).astype(np.int64)

    def merge_runs(self, depth: int = 1) -> RunLengthMask:
        """Return the keys that are in at least `depth` runs."""
        start, stop = np.sort(self.start)[depth - 1 :], np.sort(self.stop)
        # A key is in `depth` runs if the starts up to it outnumber the stops by `depth`.
        runs = RunLengthMask(start, stop[: len(start)])
        runs = runs[runs.start < runs.stop]
        gaps = runs.start[1:] > runs.stop[:-1]
        start = np.r_[runs.start[:1], runs.start[1:][gaps]]
        return RunLengthMask(start, np.r_[runs.stop[:-1][gaps], runs.stop[-1:]])

    def find_overlaps(self, other: RunLengthMask) -> tuple[np.ndarray, np.ndarray]:
        """Return the index pairs of overlapping runs. `other` must be sorted and disjoint."""
        first = np.searchsorted(other.stop, self.start, side="right")
        return expand_ranges(first, np.searchsorted(other.start, self.stop))

    def intersect_mask(self, other: RunLengthMask) -> RunLengthMask:
        indices, other_indices = self.find_overlaps(other)
        start = np.maximum(self.start[indices], other.start[other_indices])
        return RunLengthMask(start, np.minimum(self.stop[indices], other.stop[other_indices]))

    def subtract_mask(self, other: RunLengthMask) -> RunLengthMask:
        """Remove the pixels of `other`, whose owner must be 0, from every owner."""
        complement = RunLengthMask(np.r_[0, other.stop], np.r_[other.start, OWNER_STRIDE])
        pixels = self.assign_owner(0)
        indices, _ = pixels.find_overlaps(complement)
        return pixels.intersect_mask(complement).assign_owner(self.owner[indices])

    def has_keys(self, keys: np.ndarray) -> np.ndarray:
        start_counts = np.searchsorted(self.start, keys, side="right")
        return start_counts > np.searchsorted(self.stop, keys, side="right")

    def erode_mask(self) -> RunLengthMask:
        """Return the pixels whose eight neighbours have the same owner."""
        trimmed = RunLengthMask(self.start + 1, self.stop - 1)[self.stop - self.start > 2]
        eroded = trimmed.intersect_mask(trimmed.shift_keys(ROW_STRIDE))
        return eroded.intersect_mask(trimmed.shift_keys(-ROW_STRIDE))
