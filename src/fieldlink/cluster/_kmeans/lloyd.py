"""Lloyd's algorithm. Each k-means variant overrides one or two of its steps."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._typing import DistanceMatrix, Labels, Series
from fieldlink.distance import Distance, Euclidean

_SETS_PER_CLUSTER = 10
_MAX_STALLED_ITERATIONS = 3  # a constrained objective can rise before it falls


@dataclass(frozen=True, eq=False)
class Partition:
    """Centres, the squared distance from every sample to each, and the assigned labels."""

    centres: Series
    squared_distances: DistanceMatrix
    labels: Labels

    @cached_property
    def inertia(self) -> float:
        member_distances = self.squared_distances[np.arange(len(self.labels)), self.labels]
        return float(member_distances.sum(dtype=np.float64))

    def __len__(self) -> int:
        return len(self.centres)


class KMeansResult(NamedTuple):
    """The best iteration of a run. ``centres`` apply to series multiplied by ``scale``."""

    objective: float
    inertia: float
    labels: Labels
    centres: Series
    scale: Series | float
    n_iter: int


@dataclass(eq=False, repr=False)
class Lloyd:
    """k-means under any distance: assign every sample, then update the centres by one DBA step.

    With ``is_incremental``, only clusters that gained or lost a member are updated. That does
    not suit a subclass that overrides ``update_centres``.
    """

    X: Series
    distance: Distance
    rng: np.random.Generator
    is_incremental: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.scale: Series | float = 1.0
        self.is_pinned = np.zeros(len(self.X), bool)  # samples that may not refill an empty cluster
        self.set_samples(self.X)

    def set_samples(self, X: Series) -> None:
        self.X = X
        self._block = np.ascontiguousarray(X.transpose(1, 2, 0))  # the kernel's layout

    def find_feasible_counts(self, counts: range, *, open_ended: bool) -> range:
        """Return the feasible ``counts``; if ``open_ended``, a higher count may replace them."""
        return counts

    def run_restarts(
        self, count: int, n_init: int, max_iter: int = 100, tol: float = 1e-4
    ) -> KMeansResult:
        starts = (self.initialize_centres(count, attempt) for attempt in range(n_init))
        results = (self.run_iterations(centres, max_iter, tol) for centres in starts)
        return min(results, key=lambda result: result.objective)

    def run_iterations(self, centres: Series, max_iter: int, tol: float) -> KMeansResult:
        """Iterate until the relative decrease of the objective stays below ``tol``."""
        best, stalled_count = None, 0
        partitions = self.iterate_partitions(centres, self.compute_distances(centres))
        for n_iter, partition in enumerate(islice(partitions, max_iter), start=1):
            objective = self.compute_objective(partition)
            is_stalled = best and objective >= best.objective * (1 - tol)
            stalled_count = stalled_count + 1 if is_stalled else 0
            if best is None or objective <= best.objective:
                inertia, labels, centres = partition.inertia, partition.labels, partition.centres
                best = KMeansResult(objective, inertia, labels, centres, self.scale, n_iter)
            if stalled_count == _MAX_STALLED_ITERATIONS:
                break
        assert best is not None
        return best

    def iterate_partitions(
        self, centres: Series, distances: DistanceMatrix, previous: Labels | None = None
    ) -> Iterator[Partition]:
        """Yield the partition after each assignment; if incremental, stop when no label changes.

        ``previous`` holds the labels from which ``centres`` were computed, or -1.
        """
        while True:
            labels = self.assign_labels(distances, previous)
            self._fill_empty_clusters(distances, labels)
            yield Partition(centres, distances, labels)
            if previous is None or not self.is_incremental:
                centres = self.update_centres(centres, labels)
                distances = self.compute_distances(centres)
            elif (is_moved := labels != previous).any():
                changed = np.union1d(labels[is_moved], previous[is_moved & (previous >= 0)])
                mask = np.isin(labels, changed)
                centres, distances = centres.copy(), distances.copy()
                centres[changed] = self.distance.barycenters(
                    self.X[mask], changed.searchsorted(labels[mask]), centres[changed], rounds=1
                )
                distances[:, changed] = self.compute_distances(centres[changed])
            else:
                return
            previous = labels

    def initialize_centres(self, count: int, attempt: int) -> Series:
        return self.add_centres(self.X[:0], count)

    def assign_labels(self, distances: DistanceMatrix, previous: Labels | None) -> Labels:
        return distances.argmin(axis=1)

    def update_centres(self, centres: Series, labels: Labels) -> Series:
        return self.distance.barycenters(self.X, labels, centres, rounds=1)

    def compute_objective(self, partition: Partition) -> float:
        return partition.inertia

    def compute_distances(self, centres: Series) -> DistanceMatrix:
        """Return the squared distances, (n_samples, n_centres)."""
        return self.distance.to_prototypes(self._block, centres).T

    def compute_barycenters(self, set_indices: Labels, sets: Labels) -> Series:
        """Return the barycenter of each of ``sets``, given the set index of each sample."""
        is_member = set_indices[:, None] == sets
        means = np.array([self.X[rows].mean(axis=0) for rows in is_member.T])
        rows, labels = np.nonzero(is_member)
        return self.distance.barycenters(self.X[rows], labels, means)

    def initialize_from_sets(self, set_indices: Labels, count: int) -> Series:
        """Select the barycenters of large, mutually distant sets, then add k-means++ centres."""
        sizes = np.bincount(set_indices + 1)[1:]
        set_count = min(np.sum(sizes > 1), _SETS_PER_CLUSTER * count)
        sets = np.argsort(-sizes, kind="stable")[:set_count]
        if not len(sets):
            return self.add_centres(self.X[:0], count)
        centres, sizes = self.compute_barycenters(set_indices, sets), sizes[sets]
        distances, selected = self.distance.cdist(centres, squared=True), [0]
        while len(selected) < count and (scores := sizes * distances[selected].min(axis=0)).any():
            selected.append(scores.argmax())
        return self.add_centres(centres[selected], count)

    def add_centres(self, centres: Series, count: int) -> Series:
        """Add centres by greedy k-means++: of a few candidates, the one with the least inertia."""
        if not len(centres):
            centres = self.X[[self.rng.integers(len(self.X))]]
        min_distances = self.compute_distances(centres).min(axis=1)
        while len(centres) < count:
            cumulative = min_distances.cumsum(dtype=np.float64)
            draws = self.rng.random(2 + int(np.log(count))) * cumulative[-1]
            candidates = self.X[cumulative.searchsorted(draws)]
            distances = np.minimum(self.compute_distances(candidates).T, min_distances)
            best = distances.sum(axis=1).argmin()
            centres, min_distances = np.concatenate([centres, candidates[[best]]]), distances[best]
        return centres

    def _fill_empty_clusters(self, distances: DistanceMatrix, labels: Labels) -> None:
        """Move to each empty cluster the unpinned sample that is farthest from its centre."""
        sizes = np.bincount(labels, minlength=distances.shape[1])
        for cluster in np.flatnonzero(sizes == 0):
            is_movable = ~self.is_pinned & (sizes[labels] > 1)
            costs = distances[np.arange(len(labels)), labels] * is_movable
            if costs.any():
                sizes[labels[costs.argmax()]] -= 1
                labels[costs.argmax()] = cluster


def cluster_points(points: NDArray, count: int, n_init: int, rng: np.random.Generator) -> Labels:
    """Run Euclidean k-means on ``points`` and return consecutive labels."""
    labels = Lloyd(reshape_to_series(points), Euclidean(), rng).run_restarts(count, n_init).labels
    return np.unique(labels, return_inverse=True)[1]


def reshape_to_series(features: NDArray) -> Series:
    """Reshape a feature table to one-band series, for the Euclidean distance."""
    return np.ascontiguousarray(features[:, :, None], dtype=np.float32)
