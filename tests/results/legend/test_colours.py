import numpy as np
import pytest
from scipy.spatial.distance import pdist

from fieldlink.results.legend.colours import _convert_to_oklab, assign_class_colours


def make_colours(surveyed_count, unsurveyed_count):
    surveyed = [True] * surveyed_count + [False] * unsurveyed_count
    return assign_class_colours([f"class {index}" for index in range(len(surveyed))], surveyed)


@pytest.mark.parametrize(
    ("counts", "min_distance"), [((8, 4), 50), ((20, 10), 25), ((400, 200), 8)]
)
def test_colours_are_distinct(counts, min_distance):
    assert pdist(make_colours(*counts)).min() >= min_distance


def test_unsurveyed_colours_have_lower_chroma_than_surveyed_colours():
    chroma = np.ptp(make_colours(30, 30), axis=1)
    assert chroma[30:].max() < chroma[:30].min()


def test_surveyed_colours_are_independent_of_unsurveyed_entries():
    assert make_colours(6, 0) == make_colours(6, 5)[:6]


def test_conventional_colours_match_whole_words_once():
    names = ["watermelon", "Open_Water", "water body", "forest"]
    colours = assign_class_colours(names, [True] * 4)
    assert colours[1] == assign_class_colours(["water"], [True])[0]
    assert (np.argmax(colours[1]), np.argmax(colours[3])) == (2, 1)
    assert len(set(colours)) == 4


def test_oklab_of_white_and_red():
    expected = [[1, 0, 0], [0.628, 0.225, 0.126]]
    np.testing.assert_allclose(
        _convert_to_oklab(np.array([[255] * 3, [255, 0, 0]])), expected, atol=1e-3
    )
