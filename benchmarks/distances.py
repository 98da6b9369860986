"""Time `fieldlink.distance.cdist` against tslearn, aeon and dtaidistance, on one core.

    pip install -e '.[bench]'
    python benchmarks/distances.py

The series are simulated random walks; no library here has a speed that depends on the values.
Each gets them in the dtype and axis order it prefers, and is timed through its public function,
so fieldlink's time includes validation and transposition into lanes. Compilation is excluded.
"""

import argparse
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import geometric_mean
from typing import NamedTuple

import numba
import numpy as np
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw, dtw_ndim
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from threadpoolctl import threadpool_limits
from tslearn.metrics import cdist_dtw

from fieldlink._vectors import LANES, add_product_where, broadcast_item, load_lanes, store_lanes
from fieldlink.distance import cdist

Call = Callable[[], np.ndarray]


class Case(NamedTuple):
    step_count: int
    band_count: int
    radius: int | None
    row_count: int
    column_count: int


TYPICAL_CASES = [
    Case(11, 3, None, 100, 500),
    Case(23, 4, None, 100, 500),
    Case(23, 4, 3, 100, 500),
    Case(46, 1, None, 100, 500),
    Case(73, 10, 6, 100, 500),
]
EDGE_CASES = [Case(1024, 1, None, 4, 100), Case(1024, 1, 51, 16, 100), Case(23, 4, 3, 8, 8)]


def prepare_fieldlink(X: np.ndarray, Y: np.ndarray, radius: int | None) -> Call:
    X, Y = X.astype(np.float32), Y.astype(np.float32)
    return lambda: cdist(X, Y, radius=radius)


def prepare_tslearn(X: np.ndarray, Y: np.ndarray, radius: int | None) -> Call:
    return lambda: cdist_dtw(X, Y, sakoe_chiba_radius=radius)


def prepare_aeon(X: np.ndarray, Y: np.ndarray, radius: int | None) -> Call:
    window = None if radius is None else (radius + 0.5) / X.shape[1]  # a fraction, rounded down
    X, Y = X.transpose(0, 2, 1).copy(), Y.transpose(0, 2, 1).copy()
    return lambda: np.sqrt(dtw_pairwise_distance(X, Y, window=window))


def prepare_dtaidistance(X: np.ndarray, Y: np.ndarray, radius: int | None) -> Call:
    stacked = np.concatenate([X, Y])
    module, stacked = (dtw, stacked[..., 0].copy()) if X.shape[2] == 1 else (dtw_ndim, stacked)
    options = {
        "block": ((0, len(X)), (len(X), len(stacked))),
        "window": None if radius is None else radius + 1,
        "compact": True,
        "parallel": False,
        "use_c": True,
    }
    return lambda: np.asarray(module.distance_matrix(stacked, **options)).reshape(len(X), len(Y))


PEERS = {"tslearn": prepare_tslearn, "aeon": prepare_aeon, "dtaidistance": prepare_dtaidistance}
LIBRARIES = {**PEERS, "fieldlink": prepare_fieldlink}


def measure_call_seconds(call: Call, min_seconds: float = 0.05) -> float:
    call_count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < min_seconds or not call_count:
        call()
        call_count += 1
    return elapsed / call_count


def measure_pair_rates(case: Case, repeat_count: int) -> dict[str, float]:
    """Return each library's best pairs per second. Timings are interleaved to share any load."""
    noise = np.random.default_rng(0).normal(
        size=(case.row_count + case.column_count, case.step_count, case.band_count)
    )
    X, Y = np.split(noise.cumsum(axis=1), [case.row_count])
    calls = {name: prepare(X, Y, case.radius) for name, prepare in LIBRARIES.items()}
    distances = calls["fieldlink"]()
    for name in PEERS:
        np.testing.assert_allclose(distances, calls[name](), rtol=1e-4, err_msg=f"{name} on {case}")
    timings = [
        {name: measure_call_seconds(call) for name, call in calls.items()}
        for _ in range(repeat_count)
    ]
    return {name: distances.size / min(timing[name] for timing in timings) for name in calls}


@numba.njit
def run_multiply_adds(values: np.ndarray, iteration_count: int) -> None:
    """Run only fused multiply-adds, in registers, in enough chains to hide their latency."""
    a, b, c = load_lanes(values, 0), load_lanes(values, LANES), load_lanes(values, 2 * LANES)
    x, multiply_add = broadcast_item(values, 0), add_product_where
    for _ in range(iteration_count):
        a, b, c = multiply_add(a, x, x, -1), multiply_add(b, x, x, -1), multiply_add(c, x, x, -1)
    store_lanes(values, 0, a + b + c)


def measure_peak_flops(repeat_count: int) -> float:
    """Return float32 operations per second. BLAS is unsuitable: it may not detect a new CPU."""
    values, iteration_count = np.zeros(3 * LANES, np.float32), 100_000
    seconds = min(
        measure_call_seconds(lambda: run_multiply_adds(values, iteration_count))
        for _ in range(repeat_count + 1)
    )
    return 2 * len(values) * iteration_count / seconds


def count_pair_operations(case: Case) -> int:
    """Count operations: per cell, two minima and a subtract, multiply and add for each band."""
    steps = np.arange(case.step_count)
    cell_count = (np.abs(steps[:, None] - steps) <= (case.radius or case.step_count)).sum()
    return cell_count * (3 * case.band_count + 2)


def print_row(case: Case, repeat_count: int) -> float:
    rates = measure_pair_rates(case, repeat_count)
    speedup = rates["fieldlink"] / max(rates[name] for name in PEERS)
    peak_fraction = (
        rates["fieldlink"] * count_pair_operations(case) / measure_peak_flops(repeat_count)
    )
    rate_cells = " | ".join(f"{rate:,.0f}" for rate in rates.values())
    print(
        f"| {case.step_count} x {case.band_count} | {case.radius or 'none'} "
        f"| {case.row_count} x {case.column_count} | {rate_cells} "
        f"| {speedup:.1f}x | {peak_fraction:.0%} |",
        flush=True,
    )
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5, help="timings to take the best of")
    repeat_count = parser.parse_args().repeats
    avx512_support = "with" if get_host_cpu_features().get("avx512f") else "without"
    peers = " | ".join(f"{name} {version(name)}" for name in PEERS)
    print(f"Pairs a second on one core ({platform.machine()}, {get_host_cpu_name()}, ", end="")
    print(f"{avx512_support} AVX-512).\n")
    print(f"| steps x bands | radius | series | {peers} | fieldlink | over the fastest | of peak |")
    print("| --- | --- | --- |" + " ---: |" * (len(LIBRARIES) + 2))
    with threadpool_limits(1):
        speedups = [print_row(case, repeat_count) for case in TYPICAL_CASES]
        for case in EDGE_CASES:
            print_row(case, repeat_count)
    print(
        f"\nGeometric mean of the first {len(TYPICAL_CASES)} rows: {geometric_mean(speedups):.1f}x."
    )
    print("All values agree within 1 part in 10,000.")


if __name__ == "__main__":
    main()
