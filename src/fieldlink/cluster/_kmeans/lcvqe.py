"""LCVQE: k-means that resolves constraint violations one at a time."""

from dataclasses import dataclass

import numpy as np

from fieldlink._jit import compile_kernel
from fieldlink.cluster._kmeans.kmeans import KMeans
from fieldlink.cluster._kmeans.lloyd import Lloyd, Partition
from fieldlink.cluster._typing import DistanceMatrix, IntArray, Labels, Series
from fieldlink.constraints import Constraints
from fieldlink.constraints.closure import list_pairs


class LCVQE(KMeans):
    """Linear constrained vector quantisation error (Pelleg and Baras 2007).

    Each iteration assigns the nearest centres and then visits the violated constraints. A
    must-link is either satisfied, or each of its samples also counts in the other's centre,
    whichever costs less. A cannot-link moves its outer sample to the next nearest centre. There
    is no weight and no closure, so contradictions are tolerated; a move may undo a previous one.

    Parameters and attributes are those of :class:`KMeans`.
    """

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return _LCVQELoop(X, self.distance_, rng, constraints)


@dataclass(eq=False, repr=False)
class _LCVQELoop(Lloyd):
    constraints: Constraints

    def __post_init__(self) -> None:
        super().__post_init__()
        self.must_link, self.cannot_link = list_pairs(self.constraints, self.rng)

    def assign_labels(self, distances: DistanceMatrix, previous: Labels | None) -> Labels:
        labels = distances.argmin(axis=1)
        distances = np.ascontiguousarray(distances)
        _resolve_violations(distances, self.must_link, self.cannot_link, labels)
        return labels

    def update_centres(self, centres: Series, labels: Labels) -> Series:
        samples, partner_labels = self._get_violated_must_links(labels)
        weights = np.repeat([1, 0.5], [len(labels), len(samples)])
        X, labels = np.concatenate([self.X, self.X[samples]]), np.append(labels, partner_labels)
        return self.distance.barycenters(X, labels, centres, weights=weights, rounds=1)

    def compute_objective(self, partition: Partition) -> float:
        penalties = partition.squared_distances[self._get_violated_must_links(partition.labels)]
        return partition.inertia + float(penalties.sum()) / 2

    def _get_violated_must_links(self, labels: Labels) -> tuple[IntArray, Labels]:
        """Return the samples of the violated must-links, and the labels of their partners."""
        violated = self.must_link[labels[self.must_link[:, 0]] != labels[self.must_link[:, 1]]]
        return violated.ravel(), labels[violated[:, ::-1]].ravel()


@compile_kernel
def _resolve_violations(
    distances: DistanceMatrix, must_link: IntArray, cannot_link: IntArray, labels: Labels
) -> None:
    for i, j in must_link:
        u, v = labels[i], labels[j]
        u_cost, v_cost = distances[i, u] + distances[j, u], distances[i, v] + distances[j, v]
        violation_cost = distances[i, u] + distances[j, v] + (distances[i, v] + distances[j, u]) / 2
        if min(u_cost, v_cost) <= violation_cost:
            labels[i] = labels[j] = u if u_cost <= v_cost else v
    for i, j in cannot_link:
        label = labels[i]
        if labels[j] == label:
            outer, min_distance = i if distances[i, label] > distances[j, label] else j, np.inf
            for cluster in range(distances.shape[1]):
                if cluster != label and distances[outer, cluster] < min_distance:
                    labels[outer], min_distance = cluster, distances[outer, cluster]
