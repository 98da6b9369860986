import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from fieldlink.cluster._collaborative.dissimilarity import fit_dissimilarity
from fieldlink.cluster._collaborative.labeller import fit_labeller, transpose_to_block
from tests.support.crops import make_crop_series, make_partial_labels, make_view

X, TRUTH = make_crop_series([40] * 3)
LABELS = make_partial_labels(TRUTH, 12)
ANCHORS, FIELDS = X[LABELS >= 0], np.arange(12).repeat(3)


@pytest.fixture(scope="module")
def labeller():
    return fit_labeller(make_view(X, LABELS), np.eye(3)[TRUTH], np.random.default_rng(0))


def measure_field_distances(labeller, series):
    points, anchor_points = (
        (part @ labeller.band_whitening).reshape(len(part), -1) @ labeller.projection
        for part in (series, ANCHORS)
    )
    return cdist(points, [anchor_points[field == FIELDS].mean(axis=0) for field in range(12)])


@pytest.mark.parametrize("fold_count", [0, 2])
def test_index_is_the_distance_to_the_nearest_field_over_the_held_out_whisker(labeller, fold_count):
    folds = FIELDS % fold_count if fold_count else np.full(len(FIELDS), -1)
    blocks = folds if fold_count else FIELDS
    held_out = [
        distances[blocks[::3] != block].min()
        for distances, block in zip(measure_field_distances(labeller, ANCHORS), blocks, strict=True)
    ]
    lower, upper = np.percentile(held_out, [25, 75])
    scale = min(max(held_out), upper + 1.5 * (upper - lower))
    series = np.concatenate([X, 2 * X] * 5)  # more than one batch of pixels
    expected = measure_field_distances(labeller, series).min(axis=1) / scale
    fitted = fit_dissimilarity(labeller, ANCHORS, FIELDS, folds)
    assert_allclose(fitted.compute_scores(transpose_to_block(series))[-1], expected, atol=0.01)


def test_single_field_gives_a_finite_index_that_increases_for_other_crops(labeller):
    fitted = fit_dissimilarity(labeller, ANCHORS[:1], FIELDS[:1], np.array([-1]))
    index = fitted.compute_scores(transpose_to_block(X))[-1]
    assert index[TRUTH == 0].max() < index[TRUTH > 0].min() < np.inf


def test_confidence_decreases_only_above_an_index_of_one(labeller):
    scores = np.zeros((labeller.n_scores, 4), np.float32)
    scores[0], scores[-1] = 0.5, [0, 1, 2, 4]
    confidence = labeller.predict_labels(scores).confidence
    assert confidence[0] == confidence[1] > confidence[2] > confidence[3]
