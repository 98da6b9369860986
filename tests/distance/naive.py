"""Naive reference implementations, and test data."""

import numpy as np


def make_random_walks(n_series, n_steps, n_bands, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n_series, n_steps, n_bands))
    return noise.cumsum(axis=1).astype(np.float32)


def compute_dtw(x, y, is_allowed=lambda i, j: True, penalty=lambda i, j: 0.0):
    costs = np.full((len(x) + 1, len(y) + 1), np.inf)
    costs[0, 0] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            if is_allowed(i, j):
                cost = np.sum((x[i].astype(float) - y[j]) ** 2) + penalty(i, j)
                costs[i + 1, j + 1] = cost + min(costs[i, j], costs[i, j + 1], costs[i + 1, j])
    return np.sqrt(costs[-1, -1])


def make_radius_predicate(radius, n, m):
    if radius is None:
        return lambda i, j: True
    return lambda i, j: -radius - max(n - m, 0) <= j - i <= radius + max(m - n, 0)


def make_time_penalty(days, weight, steepness, midpoint):
    def compute_logistic(gap):
        return 1 / (1 + np.exp(-steepness * (gap - midpoint)))

    def compute_penalty(i, j):
        gap = abs(days[i] - days[j]) % 365.25
        return weight * (compute_logistic(min(gap, 365.25 - gap)) - compute_logistic(0))

    return compute_penalty
