"""DTW, time-weighted DTW and the Euclidean distance."""

from dataclasses import dataclass

import numpy as np

from fieldlink.distance._lanes import LaneDistance
from fieldlink.distance._validation import validate_days, validate_number
from fieldlink.distance.base import Arrays
from fieldlink.errors import InputError

DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class DTW(LaneDistance):
    """Dynamic time warping with one path for all bands, as tslearn defines it.

    Parameters
    ----------
    radius : int, optional
        Match steps at most this far apart (the Sakoe-Chiba band). For unequal lengths the band
        widens by their difference.
    max_days : float, optional
        Match steps at most this many days apart, instead of ``radius``. With neither, warping
        is unbounded.
    days : tuple of float, optional
        The day of each step, from any origin. Required with ``max_days``.
    """

    radius: int | None = None
    max_days: float | None = None
    days: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        _validate_band(self)
        if self.days is not None or self.max_days is not None:
            validate_days(self)

    def _compute_limits(self, n_rows: int, n_columns: int) -> Arrays:
        return _compute_band_limits(self, n_rows, n_columns)


@dataclass(frozen=True)
class TWDTW(LaneDistance):
    """Time-weighted DTW (after Maus et al. 2016), in a symmetric form for clustering.

    Both ends are fixed, and matching steps that lie ``gap`` days apart in the yearly cycle costs
    ``weight * (g(gap) - g(0))`` in addition to their squared difference, where ``g`` is a logistic
    curve. Values differ from those of the published subsequence form.

    Parameters
    ----------
    days : tuple of float
        The day of each step, from any origin.
    weight : float, optional
        In squared units of the data. The default is the number of bands, which is the total
        variance of standardised bands.
    steepness : float
        Of the logistic curve, per day.
    midpoint : float
        The gap in days at which the curve reaches one half.
    radius, max_days : optional
        A band, as in `DTW`.
    """

    days: tuple[float, ...]
    weight: float | None = None
    steepness: float = 0.1
    midpoint: float = 50.0
    radius: int | None = None
    max_days: float | None = None

    def __post_init__(self) -> None:
        _validate_band(self)
        validate_days(self)
        validate_number(self, "weight")
        validate_number(self, "steepness", optional=False)
        validate_number(self, "midpoint", optional=False)

    def _compute_limits(self, n_rows: int, n_columns: int) -> Arrays:
        _validate_calendar(self.days, n_rows, n_columns)
        return _compute_band_limits(self, n_rows, n_columns)

    def _compute_penalty(self, n_bands: int) -> np.ndarray:
        gap = np.abs(np.subtract.outer(self.days, self.days)) % DAYS_PER_YEAR
        gap = np.minimum(gap, DAYS_PER_YEAR - gap)
        # The logistic curve minus a constant, in a form that cannot overflow.
        curve = np.tanh(self.steepness * (gap - self.midpoint) / 2) / 2
        weight = n_bands if self.weight is None else self.weight
        return weight * np.maximum(curve - curve[0, 0], 0)


@dataclass(frozen=True)
class Euclidean(LaneDistance):
    """The Euclidean distance over all steps and bands. Its barycenter is the mean."""

    def _compute_limits(self, n_rows: int, n_columns: int) -> Arrays:
        if n_rows != n_columns:
            raise InputError(
                f"The Euclidean distance requires series of one length; got {n_rows} and "
                f"{n_columns} steps. Resample them, or use DTW."
            )
        return np.arange(n_rows), np.arange(n_rows) + 1


def _validate_band(distance: DTW | TWDTW) -> None:
    validate_number(distance, "radius", int)
    validate_number(distance, "max_days")
    if distance.radius is not None and distance.max_days is not None:
        raise InputError("Set either radius (in steps) or max_days (in days), not both.")


def _compute_band_limits(distance: DTW | TWDTW, n_rows: int, n_columns: int) -> Arrays:
    if distance.max_days is None:
        max_radius = n_rows + n_columns
        radius = max_radius if distance.radius is None else min(distance.radius, max_radius)
        steps, extra_columns = np.arange(n_rows), n_columns - n_rows
        return steps - radius + min(extra_columns, 0), steps + radius + max(extra_columns, 0) + 1
    days = _validate_calendar(distance.days, n_rows, n_columns)
    # One mask for both limits, so that rounding cannot make the band asymmetric.
    is_too_early = np.subtract.outer(days, days) > distance.max_days
    return is_too_early.sum(axis=1), len(days) - is_too_early.sum(axis=0)


def _validate_calendar(days: tuple[float, ...] | None, n_rows: int, n_columns: int) -> np.ndarray:
    calendar = np.asarray(days)
    for n_steps in (n_rows, n_columns):
        if n_steps != len(calendar):
            raise InputError(
                f"days lists {len(calendar)} steps but a series has {n_steps}. "
                "Resample all series to the calendar in days."
            )
    return calendar
