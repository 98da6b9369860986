"""k-means under any distance, with the edits that collaborating agents make."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._kmeans.lloyd import Lloyd, Partition
from fieldlink.cluster._typing import DistanceMatrix, Labels, Series


@dataclass(eq=False, repr=False)
class KMeansAgent(Lloyd):
    """Clusters one view of the samples; runs ``edit_iterations`` of k-means after each edit."""

    edit_iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_incremental = True
        self.is_pinned[:] = True  # an empty cluster is removed, not refilled

    def fit_partition(self, n_clusters: int, max_iter: int) -> Partition:
        """Run k-means from k-means++ seeds."""
        seeds = select_kmeanspp_seeds(
            lambda i: self.compute_distances(self.X[[i]])[:, 0], len(self.X), n_clusters, self.rng
        )
        centres = self.X[seeds]
        return self._refine_partition(centres, self.compute_distances(centres), None, max_iter)

    def split_cluster(self, partition: Partition, cluster: int, part_count: int) -> Partition:
        """Replace ``cluster`` by ``part_count`` clusters of its members."""
        agent = replace(self, X=self.X[partition.labels == cluster])
        centres = agent.fit_partition(part_count, self.edit_iterations).centres
        return self._replace_clusters(partition, np.array([cluster]), centres)

    def merge_clusters(self, partition: Partition, clusters: Labels) -> Partition:
        """Replace ``clusters`` by one, centred on the barycenter of their union."""
        members = self.X[np.isin(partition.labels, clusters)]
        return self._replace_clusters(partition, clusters, self._compute_barycenter(members))

    def remove_cluster(self, partition: Partition, cluster: int) -> Partition:
        """Remove ``cluster`` and reassign its members."""
        return self._replace_clusters(partition, np.array([cluster]), partition.centres[:0])

    def compute_quality(self, partition: Partition) -> float:
        """Return the fraction of the total scatter that the centres explain."""
        return max(0.0, 1 - partition.inertia / self._total_scatter) if self._total_scatter else 1.0

    @cached_property
    def _total_scatter(self) -> float:
        return float(self.compute_distances(self._compute_barycenter(self.X)).sum(dtype=np.float64))

    def _compute_barycenter(self, members: Series) -> Series:
        mean = members.mean(axis=0, keepdims=True)
        return self.distance.barycenters(members, np.zeros(len(members), np.intp), mean, rounds=1)

    def _replace_clusters(self, partition: Partition, removed: Labels, added: Series) -> Partition:
        keep_mask = ~np.isin(np.arange(len(partition)), removed)
        centres = np.concatenate([partition.centres[keep_mask], added])
        distances = partition.squared_distances[:, keep_mask]
        if len(added):
            distances = np.hstack([distances, self.compute_distances(added)])
        previous = np.where(keep_mask, keep_mask.cumsum() - 1, -1)[partition.labels]
        return self._refine_partition(centres, distances, previous, self.edit_iterations)

    def _refine_partition(
        self, centres: Series, distances: DistanceMatrix, previous: Labels | None, max_iter: int
    ) -> Partition:
        """Update ``centres`` up to ``max_iter`` times, then remove the empty clusters."""
        partitions = self.iterate_partitions(centres, distances, previous)
        [last] = deque(islice(partitions, max_iter + 1), maxlen=1)
        is_used = np.bincount(last.labels, minlength=len(last)) > 0
        if is_used.all():
            return last
        labels = (is_used.cumsum() - 1)[last.labels]
        return Partition(last.centres[is_used], last.squared_distances[:, is_used], labels)


def select_kmeanspp_seeds(
    get_distances: Callable[[int], NDArray], n_samples: int, count: int, rng: np.random.Generator
) -> list[int]:
    """Draw up to ``count`` distinct seeds, weighted by distance to the nearest previous seed."""
    seeds = [int(rng.integers(n_samples))]
    min_distances = np.full(n_samples, np.inf)
    while len(seeds) < count:
        min_distances = np.minimum(min_distances, get_distances(seeds[-1]))
        cumulative = min_distances.cumsum()
        if cumulative[-1] <= 0:
            break
        seeds.append(int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right")))
    return seeds
