import numpy as np

from fieldlink.cluster import Collaborative
from fieldlink.cluster._collaborative.novelty import compute_novelty_scores
from tests.support.crops import make_crop_series, make_partial_labels, make_view


def test_unsurveyed_crop_gets_separate_label():
    X, truth = make_crop_series([150] * 4)
    labels = Collaborative(random_state=0).fit(X, make_partial_labels(truth, 8, [0, 1, 3])).labels_
    assert (labels[truth == 2] > 3).mean() > 0.9
    assert (labels == truth)[truth != 2].mean() > 0.9


def test_complete_survey_has_low_novel_fraction():
    novel_fractions = []
    for seed in range(5):
        X, truth = make_crop_series([150] * 4, seed=seed)
        novel_fractions.append(
            (compute_novelty_scores(make_view(X, make_partial_labels(truth, 8))) > 0).mean()
        )
    assert np.mean(novel_fractions) < 0.05


def test_isolated_outliers_are_novel():
    X, truth = make_crop_series([150] * 3)
    X[-2:] = -3
    assert (compute_novelty_scores(make_view(X, make_partial_labels(truth, 8)))[-2:] > 0).all()


def test_cannot_links_to_all_classes_imply_novelty():
    X, truth = make_crop_series([50] * 3)
    y = make_partial_labels(truth, 1, [0, 1])
    assert not (compute_novelty_scores(make_view(X, y, cannot_link=[[100, 0]])) > 0).any()
    is_novel = compute_novelty_scores(make_view(X, y, cannot_link=[[100, 0], [100, 50]])) > 0
    assert (is_novel == (truth == 2)).mean() > 0.95


def test_distinct_cover_is_novel_despite_single_field_class():
    X, truth = make_crop_series([100] * 4)
    X[truth == 3] *= 2
    y = make_partial_labels(truth, 3, [0, 1])
    y[200] = 2
    assert ((compute_novelty_scores(make_view(X, y)) > 0) == (truth == 3)).mean() > 0.95


def test_other_classes_are_novel_in_single_class_survey():
    X, truth = make_crop_series([100] * 4)
    assert (
        (compute_novelty_scores(make_view(X, make_partial_labels(truth, 4, [1]))) > 0)
        == (truth != 1)
    ).mean() > 0.9
