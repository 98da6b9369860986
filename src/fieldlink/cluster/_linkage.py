"""Agglomerative clustering, with the constraints between clusters as part of the cost."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fieldlink.cluster._typing import FloatArray, IntArray, Labels
from fieldlink.constraints import Constraints
from fieldlink.constraints.satisfaction import count_links

type LinkageCost = Callable[[FloatArray, IntArray, FloatArray], FloatArray]


def iterate_merges(
    labels: Labels, sums: FloatArray, constraints: Constraints, compute_costs: LinkageCost
) -> Iterator[Labels]:
    """Yield ``labels``, then the labels after each merge, down to one cluster.

    ``sums`` totals a value over the sample pairs of every two clusters. ``compute_costs`` takes
    those sums, the cluster sizes, and the counts of must-links minus cannot-links.
    """
    must_counts, cannot_counts = count_links(labels, constraints)
    tables = np.array([sums, must_counts - cannot_counts])
    yield labels
    for count in range(len(sums), 1, -1):
        costs = compute_costs(tables[0], np.bincount(labels), tables[1])
        np.fill_diagonal(costs, np.inf)
        target, source = sorted(np.unravel_index(costs.argmin(), costs.shape))

        tables[:, target] += tables[:, source]
        tables[:, :, target] += tables[:, :, source]
        tables = np.delete(np.delete(tables, source, axis=1), source, axis=2)
        label_map = np.arange(count) - (np.arange(count) > source)
        label_map[source] = target
        labels = label_map[labels]
        yield labels


def relabel_by_size(labels: Labels) -> Labels:
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def compute_block_sums(labels: Labels, table: NDArray) -> FloatArray:
    """Sum the square ``table`` over the sample pairs of every two clusters."""
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    return members @ (members @ table).T
