import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fieldlink.pipeline.stages.point_fields import group_points

FIELDS = np.arange(12).repeat(4)


def make_points(seed=0):
    """Return the positions, series and classes of four points in each of 12 fields, 300 m apart."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 40, (len(FIELDS), 2)) + np.outer(FIELDS, [300, 0])
    series = rng.normal(rng.normal(0, 1, (12, 20, 2))[FIELDS], 0.2)
    return positions, series, FIELDS % 3


def test_points_of_one_field_are_grouped():
    assert_array_equal(group_points(*make_points()), 4 * FIELDS)


@pytest.mark.parametrize("seed", range(5))
def test_points_with_shuffled_series_are_not_grouped(seed):
    positions, series, _ = make_points(seed)
    shuffled = np.random.default_rng(seed).permutation(series)
    assert_array_equal(group_points(positions, shuffled, 0 * FIELDS), np.arange(len(FIELDS)))


def test_distant_points_are_not_grouped():
    positions, series, classes = make_points()
    assert_array_equal(group_points(1000 * positions, series, classes), np.arange(len(FIELDS)))


def test_point_of_another_class_is_not_grouped():
    positions, series, classes = make_points()
    classes[1] = 1
    assert group_points(positions, series, classes)[:4].tolist() == [0, 1, 0, 0]


def test_classes_of_one_point_with_constant_series_are_not_grouped():
    assert group_points(np.zeros((2, 2)), np.ones((2, 5, 1)), np.arange(2)).tolist() == [0, 1]
