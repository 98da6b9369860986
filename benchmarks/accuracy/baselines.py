"""Baseline methods, on the same preprocessed series and the same draws."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from fieldlink.cluster._base import get_default_radius
from fieldlink.distance import cdist

_KMEANS_SAMPLE_COUNT = 400  # tslearn would take hours on more


def score_random_forest(draw):
    X = draw.site.series.reshape(len(draw.truth), -1)
    model = RandomForestClassifier(100, random_state=draw.seed)
    return draw.score(model.fit(X[draw.survey_mask], draw.truth[draw.survey_mask]).predict(X))


def score_nearest_neighbour(draw):
    X = draw.site.series
    return draw.score(draw.truth[draw.survey_mask][_find_nearest(X, X[draw.survey_mask])])


def score_tslearn_kmeans(draw):
    """Fit two clusters per class; label each by its majority, or its nearest, surveyed pixel."""
    from tslearn.clustering import TimeSeriesKMeans

    X, survey_labels = draw.site.series, draw.truth[draw.survey_mask]
    sample_indices = np.random.default_rng(draw.seed).permutation(len(X))[:_KMEANS_SAMPLE_COUNT]
    model = TimeSeriesKMeans(
        2 * len(set(survey_labels)),
        max_iter=5,
        metric="dtw",
        max_iter_barycenter=5,
        metric_params={"sakoe_chiba_radius": get_default_radius(X.shape[1])},
        random_state=draw.seed,
    )
    centres = model.fit(X[sample_indices]).cluster_centers_
    clusters, cluster_labels = (
        _find_nearest(X, centres),
        survey_labels[_find_nearest(centres, X[draw.survey_mask])],
    )
    majority = (
        pd.Series(survey_labels).groupby(clusters[draw.survey_mask]).agg(lambda c: c.mode().iloc[0])
    )
    cluster_labels[majority.index] = majority
    return draw.score(cluster_labels[clusters])


def _find_nearest(X, candidates):
    """Return the index of the nearest of `candidates`. `cdist` gives tslearn's DTW values."""
    return cdist(X, candidates, radius=get_default_radius(X.shape[1])).argmin(axis=1)
