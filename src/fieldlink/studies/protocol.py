"""Lampert's protocol: random pairs at several levels, compared with an unconstrained fit."""

import warnings
from dataclasses import dataclass
from time import thread_time
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import adjusted_rand_score, rand_score

from fieldlink.active import draw_random_pairs
from fieldlink.cluster._base import ConstrainedClusterer, get_default_radius
from fieldlink.cluster._sampled import SubsampledClusterer
from fieldlink.constraints import Constraints, SearchTimeoutError, satisfaction
from fieldlink.distance import DTW, Distance, Euclidean
from fieldlink.errors import InputError
from fieldlink.pipeline.stages.method import METHODS
from fieldlink.settings import CompareSettings
from fieldlink.studies.labelled_table import LabelledTable

SCORE_NAMES = ["ari", "rand", "satisfaction", "must_link", "cannot_link"]

type TrialRecord = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Experiment:
    """Scaled rows and their classes, and the pairs and random states that all methods share."""

    X: NDArray[np.float32]
    y: NDArray[np.intp]
    distance: Distance
    settings: CompareSettings

    @classmethod
    def from_table(cls, table: LabelledTable, settings: CompareSettings) -> Self:
        """Sample the rows, and standardise each band of series or each column of features."""
        rows = np.random.default_rng(settings.seed).permutation(len(table.y))[: settings.rows]
        X, y = table.X[rows].astype(np.float64), np.unique(table.y[rows], return_inverse=True)[1]
        uses_dtw = (settings.distance or ("dtw" if table.is_series else "euclidean")) == "dtw"
        if settings.radius is not None and not uses_dtw:
            raise InputError(f"--radius {settings.radius} requires --distance dtw.")
        axes = (0, 1) if table.is_series or uses_dtw else 0
        X = (X - X.mean(axis=axes)) / np.where(X.std(axis=axes) > 0, X.std(axis=axes), 1)
        radius = get_default_radius(X.shape[1]) if settings.radius is None else settings.radius
        return cls(X.astype(np.float32), y, DTW(radius) if uses_dtw else Euclidean(), settings)

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    def sample_constraints(self, percent: float, repeat: int) -> Constraints:
        pair_count = max(1, round(percent / 100 * len(self.y)))
        rng = np.random.default_rng([self.settings.seed, repeat, pair_count])
        pairs = draw_random_pairs(len(self.y), pair_count, rng)
        is_same = self.y[pairs[:, 0]] == self.y[pairs[:, 1]]
        return Constraints.build(len(self.y), must_link=pairs[is_same], cannot_link=pairs[~is_same])

    def run_repeat(self, method: str, repeat: int) -> list[TrialRecord]:
        """Fit at every level. Level 0 has no pairs, and is scored on those of the last level."""
        name, percents = METHODS[method].estimator.__name__, self.settings.percentages
        runs: list[TrialRecord] = []
        for percent in (0, *percents):
            test_set = self.sample_constraints(percent or percents[-1], repeat)
            constraints = test_set if percent else Constraints.build(len(self.y))
            estimator = self._make_estimator(method, repeat)
            run = self._fit_and_score(estimator, constraints, test_set)
            runs.append({"method": name, "percent": percent, "repeat": repeat} | run)
        for run in runs:
            run.update({f"{score}_gain": run[score] - runs[0][score] for score in SCORE_NAMES[:3]})
        return runs

    def _make_estimator(self, method: str, repeat: int) -> ConstrainedClusterer:
        class_count = self.n_classes
        # Constraints act on Samarah by changing its cluster count, so it needs a range.
        count_range = max(2, class_count // 2), 2 * class_count
        n_clusters = count_range if method == "samarah" else class_count
        spec = METHODS[method]
        parameters = {"distance": self.distance, "random_state": self.settings.seed + repeat}
        if "time_limit" in spec.parameters:
            parameters["time_limit"] = self.settings.time_limit
        estimator = spec.make_estimator(n_clusters, **parameters)
        limit = estimator.sample_limit
        return SubsampledClusterer(estimator, limit) if limit and len(self.y) > limit else estimator

    def _fit_and_score(
        self, estimator: ConstrainedClusterer, constraints: Constraints, test_set: Constraints
    ) -> TrialRecord:
        start_time, outcome, scores = thread_time(), "done", [np.nan] * len(SCORE_NAMES)
        try:
            with warnings.catch_warnings(action="ignore"):
                labels = estimator.fit_constrained(self.X, constraints).labels_
        except Exception as error:  # a failure is a result of the comparison
            outcome = "time-out" if isinstance(error, SearchTimeoutError) else "failed"
            note = repr(error)
        else:
            note = getattr(getattr(estimator, "estimator_", estimator), "status_", "")
            timed_out = thread_time() - start_time > self.settings.time_limit
            if timed_out or note in ("feasible", "out of time"):
                outcome = "time-out"
            if note == "impossible":
                outcome = "failed"
            if labels.min() >= 0:
                result = satisfaction(labels, test_set)
                rates = np.array([result.overall, result.must_link, result.cannot_link], float)
                scores = [adjusted_rand_score(self.y, labels), rand_score(self.y, labels), *rates]
        record = {"outcome": outcome, "note": note, "seconds": thread_time() - start_time}
        return record | dict(zip(SCORE_NAMES, scores, strict=True))
