"""The dissimilarity index: the distance from the surveyed fields, scaled by validation."""

from dataclasses import replace

import numpy as np

from fieldlink.cluster._collaborative.labeller import Labeller
from fieldlink.cluster._kmeans.agent import select_kmeanspp_seeds
from fieldlink.cluster._metric import compute_squared_euclidean
from fieldlink.cluster._typing import IntArray, Series

_MAX_FIELD_POINTS = 32  # each costs one distance per pixel


def fit_dissimilarity(
    labeller: Labeller, series: Series, groups: IntArray, folds: IntArray
) -> Labeller:
    """Return `labeller` with the mean points of the fields `groups`, and the scale of the index.

    The scale is the upper whisker of the distances from each sample to the fields outside its
    fold, or outside its own field if its fold is -1.
    """
    points = (series @ labeller.band_whitening).reshape(len(series), -1) @ labeller.projection
    _, first, fields, sizes = np.unique(groups, True, True, True)
    means = np.zeros((len(sizes), points.shape[1]), np.float32)
    np.add.at(means, fields, points / sizes[fields, None])
    distances = compute_squared_euclidean(points, means)
    rng = np.random.default_rng(0)
    seeds = select_kmeanspp_seeds(
        lambda i: ((means - means[i]) ** 2).sum(axis=1), len(means), _MAX_FIELD_POINTS, rng
    )
    blocks = np.where(folds >= 0, folds, -1 - fields)
    is_training = blocks[:, None] != blocks[first[seeds]]
    held_out = np.sqrt(np.where(is_training, distances[:, seeds], np.inf).min(axis=1))
    if not np.isfinite(held_out).any():  # a single field
        held_out = np.linalg.norm(labeller.points - means[0], axis=1)
    held_out = held_out[np.isfinite(held_out)]
    lower, upper = np.percentile(held_out, [25, 75])
    scale = float(min(upper + 1.5 * (upper - lower), held_out.max())) or 1.0
    return replace(labeller, field_points=means[seeds], dissimilarity_scale=scale)
