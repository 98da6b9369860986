"""Simulated series of crops with different peak dates."""

import numpy as np

from fieldlink.cluster._collaborative.views import WarpedView
from fieldlink.constraints import Constraints
from fieldlink.distance import DTW


def make_crop_series(sizes, n_dates=24, n_bands=2, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    peak = (truth + 0.5) / len(sizes) + rng.normal(0, 0.02, len(truth))
    greenness = np.exp(-(((np.linspace(0, 1, n_dates) - peak[:, None]) / 0.1) ** 2))
    X = greenness[:, :, None] * np.arange(1, n_bands + 1)
    return (X + rng.normal(0, 0.1, X.shape)).astype(np.float32), truth


def make_partial_labels(truth, per_class, classes=None):
    y = np.full(len(truth), -1)
    for label in np.unique(truth) if classes is None else classes:
        y[np.flatnonzero(truth == label)[:per_class]] = label
    return y


def make_view(X, y, **constraints):
    return WarpedView(X, Constraints.build(len(X), y, **constraints), DTW(radius=1))
