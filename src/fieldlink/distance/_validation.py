"""Validation of time series and of the parameters of a distance."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldlink.errors import InputError

type SeriesSet = ArrayLike | Sequence[ArrayLike]


class LengthGroup(NamedTuple):
    """The series of one length, and their indices in the input."""

    indices: np.ndarray
    values: np.ndarray


def as_series(x: ArrayLike, name: str) -> np.ndarray:
    """Convert one series to float32 (time, band)."""
    return _validate_series(x, name, ("step", "band"))


def as_stack(X: SeriesSet, name: str) -> np.ndarray:
    """Convert series of one length to float32 (series, time, band)."""
    return _validate_series(X, name, ("series", "step", "band"))


def as_groups(X: SeriesSet, name: str) -> list[LengthGroup]:
    """Convert series of any lengths to one float32 array for each length."""
    if not (isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.object_):
        values = as_stack(X, name)
        return [LengthGroup(np.arange(len(values)), values)]
    series = [as_series(x, f"{name}[{i}]") for i, x in enumerate(X)]  # type: ignore[arg-type]
    if not series:
        raise InputError(f"{name} is an empty list. Pass at least one series.")
    check_same_bands(**{f"{name}[{i}]": x for i, x in enumerate(series)})
    lengths = np.array([len(x) for x in series])
    groups = (np.flatnonzero(lengths == length) for length in np.unique(lengths))
    return [LengthGroup(indices, np.stack([series[i] for i in indices])) for indices in groups]


def count_series(groups: list[LengthGroup]) -> int:
    return sum(len(group.indices) for group in groups)


def as_weights(weights: ArrayLike | None, n_series: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_series)
    values = np.asarray(weights, dtype=np.float64)
    if values.shape != (n_series,) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"weights must be {n_series} finite numbers >= 0, one per series.")
    return values


def check_same_bands(**arrays: np.ndarray) -> None:
    first_name, first = next(iter(arrays.items()))
    for name, other in arrays.items():
        if other.shape[-1] != first.shape[-1]:
            raise InputError(
                f"{first_name} has {first.shape[-1]} band(s) but {name} has {other.shape[-1]}. "
                "Both must have the same bands, on the last axis."
            )


def check_finite(values: np.ndarray, name: str, axes: tuple[str, ...]) -> None:
    """Raise `InputError` with the index of the first NaN or infinity, if any."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return
    index = np.unravel_index(is_finite.argmin(), values.shape)
    location = ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=True))
    if not np.isnan(values[index]):
        raise InputError(f"{name} is infinite in float32 at {location}. Mask or rescale it.")
    is_padding = axes[-1] == "band" and index[-2] > 0
    if is_padding and np.isnan(values[index[:-2]][index[-2] :]).all():
        raise InputError(
            f"{name} is NaN from {location} to the end of the series. If that is padding, pass a "
            "list of series of unequal lengths without it; if it is a gap, fill it first."
        )
    raise InputError(f"{name} is NaN at {location}. Fill gaps before computing distances.")


def make_overflow_error(pair: str) -> InputError:
    return InputError(f"The squared distance {pair} overflows float32. Scale the values down.")


def as_float32(values: SeriesSet, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of unequal lengths. Make them equal.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers, not {array.dtype}.")
    if array.dtype != np.float32:
        with np.errstate(over="ignore"):  # reported as infinity, with its index
            array = array.astype(np.float32, order="C")
    if np.ma.is_masked(values):
        return np.where(np.ma.getmaskarray(values), np.float32(np.nan), array)  # type: ignore[arg-type]
    return array


def _validate_series(series: SeriesSet, name: str, axes: tuple[str, ...]) -> np.ndarray:
    array = as_float32(series, name)
    values = array[..., None] if array.ndim == len(axes) - 1 else array
    if values.ndim != len(axes) or 0 in values.shape[-2:]:
        raise InputError(
            f"{name} has shape {array.shape}. Expected ({', '.join(axes)}), with at least one "
            "step; the last axis may be omitted for one band."
        )
    check_finite(values, name, axes)
    return np.ascontiguousarray(values)


def validate_number(
    distance: object, name: str, dtype: type = float, min_value: float = 0, optional: bool = True
) -> None:
    """Check the attribute ``name`` and store it as a hashable, JSON-serializable ``dtype``."""
    value = getattr(distance, name)
    if value is None and optional:
        return
    is_in_range = isinstance(value, Real) and min_value <= float(value) < math.inf
    if not is_in_range or (dtype is int and value % 1):
        expected = "an integer" if dtype is int else "a finite number"
        raise InputError(f"{name} must be {expected} >= {min_value}; got {value!r}.")
    object.__setattr__(distance, name, dtype(value))


def validate_days(distance: Any) -> None:
    days = np.asarray(distance.days)
    is_numeric = days.ndim == 1 and days.size and days.dtype.kind in "iuf"
    if not (is_numeric and np.isfinite(days).all() and (days[1:] >= days[:-1]).all()):
        raise InputError(
            "days must give the day of each step as numbers in ascending order, such as "
            f"(0, 16, 32), with no reset at the end of a year; got {distance.days!r}."
        )
    object.__setattr__(distance, "days", tuple(days.astype(float).tolist()))
