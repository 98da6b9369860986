"""Serialization of a distance, for a saved model."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fieldlink.distance.base import Distance
from fieldlink.distance.measures import DTW, TWDTW, Euclidean
from fieldlink.distance.tslearn_dtw import TslearnDTW
from fieldlink.errors import InputError

_DISTANCE_NAMES = {DTW: "dtw", TWDTW: "twdtw", Euclidean: "euclidean", TslearnDTW: "tslearn"}
_DISTANCE_TYPES = {name: cls for cls, name in _DISTANCE_NAMES.items()}


def distance_to_dict(distance: Distance) -> dict[str, Any]:
    """Return the distance's ``name`` and parameters as a JSON-serializable dict."""
    if type(distance) not in _DISTANCE_NAMES:
        raise InputError(f"{distance!r} cannot be saved. Use one of: {', '.join(_DISTANCE_TYPES)}.")
    return {"name": _DISTANCE_NAMES[type(distance)], **asdict(distance)}


def distance_from_dict(saved: Mapping[str, Any]) -> Distance:
    """Construct a distance from the result of `distance_to_dict`."""
    parameters = dict(saved)
    name = parameters.pop("name", None)
    if name not in _DISTANCE_TYPES:
        raise InputError(f"Unknown distance {name!r}. Use one of: {', '.join(_DISTANCE_TYPES)}.")
    try:
        return _DISTANCE_TYPES[name](**parameters)
    except TypeError as error:
        raise InputError(f"The saved distance {name!r} has invalid parameters: {error}") from error
