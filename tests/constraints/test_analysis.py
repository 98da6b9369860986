from itertools import product

import numpy as np
import pytest
from sklearn.cluster import KMeans

from fieldlink.constraints import Constraints, coherence, informativeness
from fieldlink.distance import DTW, Euclidean

LINE = np.arange(4.0)[:, None]


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("must_link", "cannot_link", "expected"),
    [
        ([[0, 1]], [[2, 3]], 1),
        ([[0, 3]], [[1, 2]], 0),
        ([[0, 1]], [[1, 2]], 1),
        ([], [[1, 2]], None),
    ],
)
def test_coherence_on_a_line(must_link, cannot_link, expected, scale):
    constraints = Constraints.build(4, must_link=must_link, cannot_link=cannot_link)
    assert coherence(LINE * scale, constraints, DTW()) == expected


def test_coherence_equals_geometric_projection():
    X = np.random.default_rng(0).normal(size=(40, 3))
    must_link, cannot_link = np.arange(40).reshape(2, 10, 2)

    def has_overlap(line, other):
        direction = X[line[1]] - X[line[0]]
        projection = (X[other] - X[line[0]]) @ direction / (direction @ direction)
        return projection.max() > 0 and projection.min() < 1

    expected = np.mean(
        [not (has_overlap(m, c) or has_overlap(c, m)) for m, c in product(must_link, cannot_link)]
    )
    constraints = Constraints.build(40, must_link=must_link, cannot_link=cannot_link)
    assert 0 < expected < 1
    assert coherence(X, constraints, Euclidean()) == pytest.approx(expected)


def test_informativeness_is_the_fraction_violated_by_an_unconstrained_fit():
    X = np.array([[0.0], [1], [10], [11]])
    constraints = Constraints.build(4, must_link=[[0, 1], [1, 2]], cannot_link=[[0, 3], [1, 3]])
    assert informativeness(KMeans(2), X, constraints) == 0.25
    assert informativeness(KMeans(2), X, Constraints.build(4)) is None
