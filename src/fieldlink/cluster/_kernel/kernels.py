"""Explicit feature maps for the kernel-learning methods."""

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._graph import compute_top_eigenpairs

MAX_SAMPLES = 5000


def compute_kernel_features(kernel: NDArray, rank: int, trace_fraction: float) -> NDArray:
    """Factorize ``kernel`` with up to ``rank`` eigenvalues, or ``trace_fraction`` of its trace.

    A Gaussian kernel of DTW is not positive semidefinite, so negative eigenvalues are dropped.
    """
    eigenvalues, vectors = compute_top_eigenpairs(kernel, min(rank, len(kernel)))
    mask = eigenvalues > 1e-6 * eigenvalues[0]
    mask &= eigenvalues.cumsum() - eigenvalues < trace_fraction * np.trace(kernel)
    return np.ascontiguousarray(vectors[:, mask] * np.sqrt(eigenvalues[mask]), dtype=np.float64)


def apply_metric(points: NDArray[np.float64], metric: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map points to squared distances (x - y)' metric (x - y), with axes by decreasing variance."""
    eigenvalues, eigenvectors = np.linalg.eigh(metric)
    mapped = points @ (eigenvectors * np.sqrt(eigenvalues.clip(0)))
    return mapped @ np.linalg.eigh(mapped.T @ mapped)[1][:, ::-1]
