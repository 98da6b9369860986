"""Detection of survey points that lie in one field."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

_MAX_FIELD_METRES = 500
_SIMILARITY_FACTOR = 0.6  # times the upper quartile of the series distances within a class
_MIN_EXCESS_RATE = 0.25


def group_points(positions: NDArray, series: NDArray, classes: NDArray) -> NDArray[np.intp]:
    """Return for each point the index of the first point of its field.

    Two points are in one field if they have one class, are close, and have similar series. That
    also happens by chance, so points are grouped only if adjacent ones are similar much more
    often than other pairs of a class.
    """
    deviations = series.std(axis=(0, 1))
    features = (series / np.where(deviations > 0, deviations, 1)).reshape(len(series), -1)
    is_pair = (classes[:, None] == classes) & ~np.eye(len(classes), dtype=bool)
    is_similar = np.zeros_like(is_pair)
    for label in np.unique(classes[is_pair.any(axis=1)]):
        block = np.ix_(classes == label, classes == label)
        distances = cdist(features[classes == label], features[classes == label])
        limit = _SIMILARITY_FACTOR * np.percentile(distances[is_pair[block]], 75)
        is_similar[block] = distances < limit
    metres = np.where(is_pair, cdist(positions, positions), np.inf)
    is_link = is_similar & (metres <= _MAX_FIELD_METRES)
    indices, is_paired = np.arange(len(classes)), is_pair.any(axis=1)
    if not is_link.any():
        return indices
    adjacent_rate = is_link[indices, metres.argmin(axis=1)][is_paired].mean()
    chance_rate = (is_similar & is_pair).sum(axis=1)[is_paired] / is_pair.sum(axis=1)[is_paired]
    if adjacent_rate - chance_rate.mean() < _MIN_EXCESS_RATE:
        return indices
    components = connected_components(is_link, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
