"""Input validation and its error messages."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fieldlink.distance import (
    DTW,
    TWDTW,
    Euclidean,
    TslearnDTW,
    cdist,
    distance_from_dict,
    distance_to_dict,
    dtw_path,
)
from fieldlink.errors import InputError
from tests.distance.naive import make_random_walks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_result_is_independent_of_dtype_and_memory_order():
    X = (make_random_walks(20, 9, 1) * 100).astype(np.int16)
    expected = cdist(X.astype(np.float32))
    strided = np.repeat(X.astype(np.float32), 2, axis=1)[:, ::2]
    for variant in (X, X[..., 0], X.tolist(), X.astype(">f8"), np.asfortranarray(X), strided):
        assert_array_equal(cdist(variant), expected)


def test_empty_input_gives_empty_output(distance):
    X = make_random_walks(3, 9, 2)
    assert distance.cdist(X[:0], X).shape == (0, 3)
    assert distance.cdist(X, X[:0]).shape == (3, 0)
    assert distance.to_prototypes(np.empty((9, 2, 0)), X).shape == (3, 0)
    assert_array_equal(distance.barycenters(X[:0], [], X), X)


@pytest.mark.parametrize("step", [0, 4, 8])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_non_finite_value_is_reported_with_its_index(distance, step, value):
    valid = make_random_walks(70, 9, 2)
    invalid = valid.astype(float)
    invalid[40, step, 1] = value
    location = f"step {step}, band 1"
    with pytest.raises(InputError, match=f"Y is .* series 40, {location}"):
        distance.cdist(valid, invalid)
    with pytest.raises(InputError, match=rf"X\[40\] is .* {location}"):
        distance.barycenters(list(invalid), np.zeros(70, int), valid[:1])
    with pytest.raises(InputError, match=f"y is .* {location}"):
        distance.path(valid[0], invalid[40])
    with pytest.raises(InputError, match=f"block is .* {location}, pixel 40"):
        distance.to_prototypes(invalid.transpose(1, 2, 0), valid[:2])


def test_float32_overflow_is_reported(distance):
    X = make_random_walks(4, 9, 2)
    X[2, 5, 0] = 1e25
    with pytest.raises(InputError, match=r"X\[0\] to X\[2\] overflows"):
        distance.cdist(X)
    with pytest.raises(InputError, match="x to y overflows"):
        distance.path(X[0], X[2])
    with pytest.raises(InputError, match=r"X\[2\] to its centre overflows"):
        distance.barycenters(X, [0] * 4, X[:1])
    with pytest.raises(InputError, match="pixel 2 overflows"):
        distance.to_prototypes(X.transpose(1, 2, 0), X[:1])


def test_nan_padding_is_rejected():
    X = make_random_walks(3, 9, 2)
    X[1, 6:] = np.nan
    with pytest.raises(InputError, match=r"series 1, step 6.*pass a list"):
        cdist(X)


def test_masked_values_are_treated_as_nan():
    with pytest.raises(InputError, match="NaN at series 0, step 1"):
        cdist(np.ma.masked_equal([[1, -9999, 3]], -9999))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cdist(np.zeros(5)), r"shape \(5,\)"),
        (lambda: cdist([1.0, 2.0]), r"X\[0\] has shape \(\)"),
        (lambda: cdist(np.zeros((2, 0, 1))), "at least one step"),
        (lambda: cdist([]), "empty list"),
        (lambda: cdist([["a"]]), "real numbers"),
        (
            lambda: cdist(make_random_walks(2, 5, 2), make_random_walks(2, 5, 3)),
            "X has 2 band.* Y has 3",
        ),
        (lambda: cdist([np.zeros((4, 2)), np.zeros((5, 1))]), r"X\[1\] has 1"),
        (lambda: dtw_path([[1, 2], [3]], [1]), "unequal lengths"),
        (
            lambda: DTW().to_prototypes(np.zeros((5, 3, 7)), make_random_walks(2, 5, 2)),
            "time, band, pixel",
        ),
        (lambda: Euclidean().cdist([[1, 2], [1, 2, 3]]), "one length"),
        (
            lambda: TWDTW((0, 16)).cdist(make_random_walks(2, 5, 1)),
            "days lists 2 steps but a series has 5",
        ),
        (lambda: DTW(radius=-1), "radius must be an integer"),
        (lambda: DTW(radius=0.1), "radius must be an integer"),
        (lambda: DTW(max_days=30), "days must give"),
        (lambda: DTW(max_days=30, days=(350, 1)), "ascending order"),
        (lambda: DTW(radius=1, max_days=30, days=(0, 1)), "not both"),
        (lambda: TWDTW((0, 1), weight=np.nan), "weight must be"),
        (lambda: TslearnDTW(radius=1, itakura_slope=2), "not both"),
        (lambda: TslearnDTW(itakura_slope=0.5), ">= 1"),
        (lambda: distance_from_dict({"name": "lcss"}), "Unknown distance 'lcss'"),
        (lambda: distance_from_dict({"name": "dtw", "window": 3}), "window"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_distance_is_immutable_hashable_and_serializable(distance):
    from_json = distance_from_dict(json.loads(json.dumps(distance_to_dict(distance))))
    assert {from_json, pickle.loads(pickle.dumps(distance))} == {distance}
    with pytest.raises(AttributeError):
        distance.radius = 1


def test_numpy_parameters_are_converted_to_builtin_types():
    serialized = distance_to_dict(TWDTW(np.arange(3), np.float32(2), radius=np.int64(1)))
    assert distance_from_dict(json.loads(json.dumps(serialized))) == TWDTW((0, 1, 2), 2, radius=1)
