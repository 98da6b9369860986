"""Calibration of a labeller's class scores."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

# Penalties on the squared log ratio to the prior, which matter in small surveys. A few correct
# fields do not justify more confidence, but a few wrong ones do justify less.
_INCREASE_PENALTY, _DECREASE_PENALTY = 3.0, 0.7
_PRIOR_FIELD_COUNT = 1
_MIN_SEPARABILITY = 0.02  # positive, so that the likeliest class has the highest probability


def _compute_weight(field_indices: NDArray) -> float:
    """Return a sample's weight. The mean field weighs 1; a large one has more samples."""
    return len(np.unique(field_indices)) / len(field_indices)


def estimate_separability(scores: NDArray, labels: NDArray, field_indices: NDArray) -> NDArray:
    """Return for each pair of classes 1 if held-out `scores` always rank them right, 0 at chance.

    One temperature cannot serve both: classes that look alike would lower the confidence in all.
    """
    is_error = scores > np.take_along_axis(scores, labels[:, None], axis=1)
    members = (labels == np.arange(scores.shape[1])[:, None]) * _compute_weight(field_indices)
    errors, sizes = members @ is_error, members.sum(axis=1)
    error_rates = (errors + errors.T) / (sizes[:, None] + sizes + _PRIOR_FIELD_COUNT)
    return (1 - 2 * error_rates).clip(_MIN_SEPARABILITY).astype(np.float32)


def fit_inverse_temperature(
    scores: NDArray, labels: NDArray, field_indices: NDArray, prior: float
) -> float:
    """Return the factor on held-out `scores` that calibrates their softmax."""
    if not len(labels):
        return prior
    weight, rows = _compute_weight(field_indices), np.arange(len(labels))

    def compute_loss(log_ratio: float) -> float:
        log_likelihood = log_softmax(prior * np.exp(log_ratio) * scores, axis=1)[rows, labels]
        penalty = _INCREASE_PENALTY if log_ratio > 0 else _DECREASE_PENALTY
        return float(-weight * log_likelihood.sum() + penalty * log_ratio**2)

    return float(prior * np.exp(minimize_scalar(compute_loss, bounds=(-5, 2)).x))
