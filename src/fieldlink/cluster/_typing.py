"""Array type aliases."""

import numpy as np
from numpy.typing import NDArray

type IntArray = NDArray[np.intp]
type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]

type Mask = NDArray[np.bool_]
type Labels = IntArray  # (n_samples,)
type Series = Float32Array  # (n_series, n_dates, n_bands)
type DistanceMatrix = Float32Array  # squared distances
