"""Detect a class whose samples form two separate modes, only one of which is the surveyed crop."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._kmeans.agent import KMeansAgent
from fieldlink.cluster._kmeans.lloyd import reshape_to_series
from fieldlink.cluster._typing import FloatArray, Labels
from fieldlink.distance import Euclidean

PARTITION_COUNT = 3  # k-means restarts, whose scores are averaged
_MODE_COUNT = 12
_MIN_MODE_SIZE = 12  # on average


def partition_points(points: NDArray, count: int, rng: np.random.Generator) -> Labels:
    """Return the labels of up to `count` k-means clusters of the rows of `points`."""
    agent = KMeansAgent(reshape_to_series(points), Euclidean(), rng, 0)
    return agent.fit_partition(count, max_iter=10).labels


def iterate_partitions(points: FloatArray) -> Iterator[list[NDArray[np.bool_]]]:
    """Yield `PARTITION_COUNT` partitions of `points`, each as a list of cluster masks."""
    rng = np.random.default_rng(0)
    count = min(_MODE_COUNT, max(1, len(points) // _MIN_MODE_SIZE))
    for _ in range(PARTITION_COUNT):
        labels = partition_points(points, count, rng)
        yield [labels == label for label in range(labels.max() + 1)]


def project_on_segment(points: FloatArray, start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the position of each point along the line on which `start` is 0 and `end` is 1."""
    direction = end - start
    return (points - start) @ direction / (direction @ direction + 1e-12)


def measure_valley(positions: FloatArray) -> float:
    """Return the log ratio of the density at the sparser end of a segment to that at its middle."""
    start, middle, end = (1 + np.sum(np.abs(positions - centre) < 1 / 6) for centre in (0, 0.5, 1))
    return float(np.log(min(start, end) / middle))
