"""Small simulated clustering tasks."""

import numpy as np


def make_seasonal_series(n=200, seed=0, noise=0.12):
    """Return two-band series of four crop-like shapes with random time shifts, and their shapes."""
    rng = np.random.default_rng(seed)
    shape_index = np.arange(n) % 4
    peak = np.array([2.5, 4.5, 6.5, 8.0])[shape_index] + rng.normal(0, 0.25, n)
    greenness = np.exp(-(((np.arange(11) - peak[:, None]) / 1.5) ** 2))
    bands = np.stack(
        [greenness, greenness * np.array([0.9, 0.1, 0.9, 0.1])[shape_index, None]], axis=2
    )
    return (bands + rng.normal(0, noise, bands.shape)).astype(np.float32), shape_index


def sample_pair_constraints(y, count, seed=0):
    pairs = np.random.default_rng(seed).integers(len(y), size=(count, 2))
    is_same_class = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"must_link": pairs[is_same_class], "cannot_link": pairs[~is_same_class]}


def make_nonconvex_task(count=100):
    """Return classes {1, 4} and {2, 3} of the four shapes, which only constraints can separate."""
    X, shape_index = make_seasonal_series()
    y = np.array([0, 1, 1, 0])[shape_index]
    return X, y, sample_pair_constraints(y, count)
