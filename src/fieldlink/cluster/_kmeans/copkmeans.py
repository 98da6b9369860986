"""COP-KMeans: k-means with hard constraints."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from fieldlink.cluster._kmeans.kmeans import KMeans
from fieldlink.cluster._kmeans.lloyd import Lloyd
from fieldlink.cluster._typing import DistanceMatrix, Labels, Series
from fieldlink.constraints import Constraints, Unsatisfiable, closure
from fieldlink.constraints.colouring import Colouring, Colours


@dataclass(eq=False, repr=False)
class COPKMeans(KMeans):
    """k-means whose labels satisfy every constraint (Wagstaff et al. 2001).

    Must-link sets are assigned whole. The published greedy pass can fail on
    satisfiable constraints; here such a failure starts a local search and then an exact one.
    ``fit`` raises :class:`~fieldlink.constraints.Unsatisfiable` only if there is no solution.

    Parameters and attributes are those of :class:`KMeans`, and:

    Parameters
    ----------
    time_limit : float, optional
        Seconds for the exact search, after which ``fit`` raises ``SearchTimeoutError``. The search
        is slow only if cannot-links are dense and ``n_clusters`` is near the feasible minimum.
    """

    _: KW_ONLY
    time_limit: float | None = None

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return _COPKMeansLoop(X, self.distance_, rng, constraints, self.time_limit)


@dataclass(eq=False, repr=False)
class _COPKMeansLoop(Lloyd):
    constraints: Constraints
    time_limit: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_pinned = self.constraints.is_constrained
        self.closure = closure(self.constraints)
        self.colouring = Colouring(self.closure)
        self._fallback_colourings: dict[int, Colours] = {}  # by cluster count

    def find_feasible_counts(self, counts: range, *, open_ended: bool) -> range:
        count = counts[0]
        while True:
            try:
                self.assign_labels(self.compute_distances(self.initialize_centres(count, 0)), None)
            except Unsatisfiable:
                count += 1
                if count not in counts and not open_ended:
                    raise
            else:
                return range(count, max(counts.stop, count + 1))

    def assign_labels(self, distances: DistanceMatrix, previous: Labels | None) -> Labels:
        cost = self.closure.sum_by_component(distances)
        sets, count = self.colouring.components, distances.shape[1]
        labels = cost.argmin(axis=1)
        labels[sets] = self._fallback_colourings[count] = self.colouring.assign_colours(
            cost[sets], self._fallback_colourings.get(count), self.time_limit
        )
        return labels[self.closure.component]
