"""PCK-Means: k-means with a penalty for each violated constraint."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_scalar

from fieldlink._jit import compile_kernel
from fieldlink.cluster._kmeans.kmeans import KMeans
from fieldlink.cluster._kmeans.lloyd import Lloyd, Partition
from fieldlink.cluster._typing import DistanceMatrix, FloatArray, IntArray, Labels, Series
from fieldlink.constraints import Constraints
from fieldlink.constraints.closure import find_must_link_components, list_pairs


@dataclass(eq=False, repr=False)
class PCKMeans(KMeans):
    """k-means with a fixed penalty for each violated constraint (Basu, Banerjee and Mooney 2004).

    It uses the transitive closure of the constraints, unless they contradict each other.

    Parameters and attributes are those of :class:`KMeans`, and:

    Parameters
    ----------
    weight : float, default=1.0
        The penalty. As in the paper it is added to half the inertia; here its unit is the
        mean squared distance to the nearest initial centre, so the data's units do not matter.
    """

    _: KW_ONLY
    weight: float = 1.0

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return PCKMeansLoop(X, self.distance_, rng, constraints, self.weight)


@dataclass(eq=False, repr=False)
class PCKMeansLoop(Lloyd):
    """Each pair has a penalty, which is added to the objective if the pair is violated."""

    constraints: Constraints
    weight: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scalar(self.weight, "weight", Real, min_val=0)
        self.set_indices = find_must_link_components(self.constraints)
        must, cannot = list_pairs(self.constraints, self.rng, closed=True)
        self.pairs = np.vstack([must, cannot])
        self.is_must_link = np.arange(len(self.pairs)) < len(must)
        self.penalties = np.zeros(len(self.pairs))

        endpoints = self.pairs.ravel()
        order = np.argsort(endpoints, kind="stable")
        self._adjacency_offsets = endpoints[order].searchsorted(np.arange(len(self.X) + 1))
        self._adjacent_samples, self._pair_indices = self.pairs[:, ::-1].ravel()[order], order // 2
        self._constrained_indices = np.unique(endpoints)

    def initialize_centres(self, count: int, attempt: int) -> Series:
        if attempt:  # the must-link sets can all be of one class, so only the first run uses them
            return super().initialize_centres(count, attempt)
        centres = self.initialize_from_sets(self.set_indices, count)
        self.set_penalties(centres)
        return centres

    def set_penalties(self, centres: Series) -> None:
        self.penalties[:] = 2 * self.weight * self.compute_distances(centres).min(axis=1).mean()

    def assign_labels(self, distances: DistanceMatrix, previous: Labels | None) -> Labels:
        labels = distances.argmin(axis=1)
        if previous is not None:  # partners keep their labels until visited, so no step adds cost
            labels[self._constrained_indices] = previous[self._constrained_indices]
        costs = np.where(self.is_must_link, -self.penalties, self.penalties)[self._pair_indices]
        order = self.rng.permutation(self._constrained_indices)
        offsets, partners = self._adjacency_offsets, self._adjacent_samples
        _assign_sequentially(order, distances[order], offsets, partners, costs, labels)
        return labels

    def compute_objective(self, partition: Partition) -> float:
        penalties = self.penalties[self.find_violations(partition.labels)]
        return partition.inertia + float(penalties.sum())

    def find_violations(self, labels: Labels) -> NDArray[np.bool_]:
        return (labels[self.pairs[:, 0]] == labels[self.pairs[:, 1]]) != self.is_must_link


@compile_kernel
def _assign_sequentially(
    order: IntArray,
    distances: DistanceMatrix,
    offsets: IntArray,
    partners: IntArray,
    same_label_costs: FloatArray,
    labels: Labels,
) -> None:
    """Assign each sample of ``order`` its lowest-cost label, given the labels of its partners."""
    cost = np.empty(distances.shape[1])
    for position, sample in enumerate(order):
        for cluster in range(len(cost)):
            cost[cluster] = distances[position, cluster]
        for link in range(offsets[sample], offsets[sample + 1]):
            cost[labels[partners[link]]] += same_label_costs[link]
        labels[sample] = cost.argmin()
