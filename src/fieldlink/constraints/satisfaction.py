"""Count the constraints that a labelling satisfies, without enumerating the implied pairs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldlink.constraints.constraint_set import Constraints


@dataclass(frozen=True)
class Satisfaction:
    """Fractions of satisfied constraints; ``None`` where there is no constraint of the type."""

    must_link: float | None
    cannot_link: float | None
    overall: float | None

    @property
    def balanced(self) -> float | None:
        """Mean of the two types: with many classes, cannot-links dominate ``overall``."""
        fractions = [value for value in (self.must_link, self.cannot_link) if value is not None]
        return sum(fractions) / len(fractions) if fractions else None


def satisfaction(labels: ArrayLike, constraints: Constraints) -> Satisfaction:
    """Score ``labels`` on the explicit pairs and on those that classes and groups imply."""
    must_link, cannot_link = count_links(np.unique(labels, return_inverse=True)[1], constraints)
    satisfied = [np.trace(must_link), cannot_link.sum() - np.trace(cannot_link)]
    totals = [must_link.sum(), cannot_link.sum()]
    counts = zip([*satisfied, sum(satisfied)], [*totals, sum(totals)], strict=True)
    return Satisfaction(*(float(count / total) if total else None for count, total in counts))


def count_links(labels: NDArray[np.intp], constraints: Constraints) -> tuple[NDArray, NDArray]:
    """Count must-links and cannot-links between every two clusters, in both directions."""
    n_clusters = labels.max() + 1
    block_ids = constraints.block_ids
    block_counts = np.zeros((max(int(block_ids.max()) + 1, constraints.n_classes), n_clusters))
    np.add.at(block_counts, (block_ids[block_ids >= 0], labels[block_ids >= 0]), 1.0)
    class_counts = block_counts[: constraints.n_classes]

    must_link = block_counts.T @ block_counts - np.diag(block_counts.sum(axis=0))
    cluster_totals = class_counts.sum(axis=0)
    cannot_link = np.outer(cluster_totals, cluster_totals) - class_counts.T @ class_counts
    for counts, pairs in (must_link, constraints.must_link), (cannot_link, constraints.cannot_link):
        first, second = labels[pairs].T
        np.add.at(counts, (first, second), 1)
        np.add.at(counts, (second, first), 1)
    return must_link, cannot_link
