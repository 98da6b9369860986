"""Time the estimators of `fieldlink.cluster` and those of other libraries, on one core.

    pip install -e '.[bench,cp]'
    python benchmarks/clustering.py [kmeans] [pairs] [methods] [scale]

It takes about six minutes, half of them for ``scale``. The series are simulated crops. Times are
CPU seconds of one fit, after a small warm-up fit. The other library's fits in ``pairs``, and each
fit of ``scale``, run in a subprocess.
"""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from fieldlink import cluster
from fieldlink.distance import DTW

CLASS_COUNT, RADIUS, SEEDS = 8, 2, range(5)
CENTROID_ESTIMATORS = [
    "KMeans",
    "COPKMeans",
    "SeededKMeans",
    "PCKMeans",
    "LCVQE",
    "MPCKMeans",
    "Samarah",
]
SPARSE_GRAPH_ESTIMATORS = ["SpecReg", "KamvarSpectral", "Scrawl", "Collaborative"]


def simulate_series(
    sample_count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return series of 23 dates and 4 bands, their classes, and 15 true pairs per 100 series."""
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASS_COUNT, size=sample_count)
    peak = np.linspace(5, 17, CLASS_COUNT)[y] + rng.normal(0, 1, sample_count)
    greenness = np.exp(
        -(((np.arange(23) - peak[:, None]) / rng.uniform(2, 4, CLASS_COUNT)[y, None]) ** 2)
    )
    X = greenness[:, :, None] * rng.uniform(0.3, 1, (CLASS_COUNT, 4))[y, None]
    pairs = rng.integers(sample_count, size=(sample_count * 15 // 100, 2))
    is_same_class = y[pairs[:, 0]] == y[pairs[:, 1]]
    X += rng.normal(0, 0.15, X.shape)
    return X, y, {"must_link": pairs[is_same_class], "cannot_link": pairs[~is_same_class]}


def time_call(fit: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start_time = time.process_time()
        return fit(*args, **kwargs), time.process_time() - start_time


def run_in_subprocess(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def print_header(*headings: str) -> None:
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_kmeans() -> None:
    """Compare DTW k-means. Inertia is always measured to the nearest returned centre."""
    from aeon.clustering import KASBA
    from tslearn.clustering import TimeSeriesKMeans as Tslearn

    window_options = {"window": (RADIUS + 0.5) / 23}
    band_options = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": RADIUS}
    factories = {
        "fieldlink": lambda: cluster.KMeans(CLASS_COUNT, distance=DTW(RADIUS)),
        "fieldlink, one start": lambda: cluster.KMeans(CLASS_COUNT, distance=DTW(RADIUS), n_init=1),
        "tslearn, one start": lambda: Tslearn(
            CLASS_COUNT, metric="dtw", metric_params=band_options
        ),
        "aeon KASBA, DTW": lambda: KASBA(
            CLASS_COUNT, distance="dtw", distance_params=window_options
        ),
        "aeon KASBA, MSM": lambda: KASBA(CLASS_COUNT, distance_params={"c": 1.0, **window_options}),
    }
    print_header("DTW k-means, 2,000 series", "Seconds", "Times fieldlink's", "Inertia", "ARI")
    fieldlink_seconds = None
    for name, make_model in factories.items():
        axes = (0, 2, 1) if "aeon" in name else (0, 1, 2)
        time_call(make_model().fit, simulate_series(100)[0].transpose(axes).copy())
        results = []
        for seed in SEEDS:
            X, y, _ = simulate_series(2000, seed)
            model, seconds = time_call(
                make_model().set_params(random_state=seed).fit, X.transpose(axes).copy()
            )
            squared_distances = DTW(RADIUS).cdist(
                X, model.cluster_centers_.transpose(axes), squared=True
            )
            results.append(
                [
                    seconds,
                    squared_distances.min(axis=1).sum(),
                    adjusted_rand_score(y, model.labels_),
                ]
            )
        seconds, inertia, ari = np.mean(results, axis=0)
        fieldlink_seconds = fieldlink_seconds or seconds
        print_row(
            name,
            f"{seconds:.3f}",
            f"{seconds / fieldlink_seconds:.1f}",
            f"{inertia:.0f}",
            f"{ari:.3f}",
        )


def _time_constrained_fit(name: str, use_peer: bool) -> tuple[float, float]:
    def fit(X: np.ndarray, constraints: dict[str, np.ndarray], seed: int) -> np.ndarray:
        if not use_peer:
            model = getattr(cluster, name)(CLASS_COUNT, distance="euclidean", random_state=seed)
            return model.fit(X, **constraints).labels_
        from active_semi_clustering.semi_supervised import pairwise_constraints

        np.random.seed(seed)  # noqa: NPY002 (it draws from the global generator)
        must_link, cannot_link = (
            list(map(tuple, pairs.tolist())) for pairs in constraints.values()
        )
        return (
            getattr(pairwise_constraints, name)(CLASS_COUNT)
            .fit(X, ml=must_link, cl=cannot_link)
            .labels_
        )

    results = []
    for seed in (0, *SEEDS[:3]):
        X, y, constraints = simulate_series(1000 if results else 150, seed)
        labels, seconds = time_call(fit, X.reshape(len(X), -1), constraints, seed)
        results.append([seconds, adjusted_rand_score(y, labels)])
    return tuple(np.mean(results[1:], axis=0))


def report_pairs() -> None:
    """Compare with active-semi-supervised-clustering, which has only the Euclidean distance."""
    print_header("1,000 series, 150 pairs", "Seconds", "Peer's", "Times faster", "ARI", "Peer's")
    for name in ("COPKMeans", "PCKMeans", "MPCKMeans"):
        (fieldlink_seconds, ari), (peer_seconds, peer_ari) = (
            _time_constrained_fit(name, False),
            run_in_subprocess(_time_constrained_fit, name, True),
        )
        print_row(
            name,
            f"{fieldlink_seconds:.3f}",
            f"{peer_seconds:.2f}",
            f"{peer_seconds / fieldlink_seconds:.0f}",
            f"{ari:.3f}",
            f"{peer_ari:.3f}",
        )


def _measure_fit(
    name: str, sample_count: int, n_clusters: int | None
) -> tuple[float, float, float]:
    model = getattr(cluster, name)(distance=DTW(RADIUS), random_state=0)
    if name != "SKMS":
        model.set_params(n_clusters=n_clusters)
    for size in (100, sample_count):
        X, y, constraints = simulate_series(size)
        _, seconds = time_call(model.fit, X, **constraints)
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        seconds,
        adjusted_rand_score(y, model.labels_),
        peak_rss / (1e9 if sys.platform == "darwin" else 1e6),
    )


def report_methods() -> None:
    print_header(
        "2,000 series, 300 pairs", "Seconds", "ARI", "Seconds to choose among 2 to 10 clusters"
    )
    for name in sorted(set(cluster.__all__) - {"CPClustering"}):
        seconds, ari, _ = _measure_fit(name, 2000, CLASS_COUNT)
        print_row(name, f"{seconds:.2f}", f"{ari:.2f}", f"{_measure_fit(name, 2000, None)[0]:.2f}")


def report_scale() -> None:
    print_header("50,000 series, 7,500 pairs", "Seconds", "ARI", "Peak of the process, GB")
    for name in CENTROID_ESTIMATORS + SPARSE_GRAPH_ESTIMATORS:
        seconds, ari, peak_gigabytes = run_in_subprocess(_measure_fit, name, 50_000, CLASS_COUNT)
        print_row(name, f"{seconds:.1f}", f"{ari:.2f}", f"{peak_gigabytes:.2f}")


if __name__ == "__main__":
    parts = {
        "kmeans": report_kmeans,
        "pairs": report_pairs,
        "methods": report_methods,
        "scale": report_scale,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
