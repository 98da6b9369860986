"""Seeded k-means: the labelled samples initialise the centres."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from fieldlink.cluster._kmeans.kmeans import KMeans
from fieldlink.cluster._kmeans.lloyd import Lloyd
from fieldlink.cluster._typing import DistanceMatrix, Labels, Series
from fieldlink.constraints import Constraints
from fieldlink.constraints.closure import find_must_link_components


@dataclass(eq=False, repr=False)
class SeededKMeans(KMeans):
    """k-means initialised with the class barycenters (Basu, Banerjee and Mooney 2002).

    Cluster ``k`` starts from the ``k``-th class of ``y``, and any further clusters by k-means++.
    Without ``y``, the seeds are large, mutually distant must-link sets.

    Parameters and attributes are those of :class:`KMeans`, and:

    Parameters
    ----------
    hold : bool, default=False
        Keep the labelled samples in their classes' clusters (the paper's Constrained-KMeans).
        Otherwise k-means may reassign a labelled sample.
    """

    _: KW_ONLY
    hold: bool = False

    def _make_loop(self, X: Series, constraints: Constraints, rng: np.random.Generator) -> Lloyd:
        return _SeededKMeansLoop(X, self.distance_, rng, constraints, self.hold)


@dataclass(eq=False, repr=False)
class _SeededKMeansLoop(Lloyd):
    constraints: Constraints
    hold: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_pinned = self.constraints.is_labelled & self.hold

    def initialize_centres(self, count: int, attempt: int) -> Series:
        n_classes = self.constraints.n_classes
        if not n_classes:
            return self.initialize_from_sets(find_must_link_components(self.constraints), count)
        if count < n_classes and self.is_pinned.any():
            raise ValueError(f"n_clusters={count} is below the {n_classes} held classes of y.")
        if count < n_classes:
            return self.initialize_from_sets(self.constraints.y, count)
        centres = self.compute_barycenters(self.constraints.y, np.arange(n_classes))
        return self.add_centres(centres, count)

    def assign_labels(self, distances: DistanceMatrix, previous: Labels | None) -> Labels:
        return np.where(self.is_pinned, self.constraints.y, distances.argmin(axis=1))
