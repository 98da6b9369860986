import pytest

from fieldlink.distance import DTW, TWDTW, Euclidean, TslearnDTW

DAYS = (0, 10, 15, 40, 45, 50, 90, 120, 125)
DISTANCES = {
    "dtw": DTW(),
    "steps": DTW(radius=2),
    "days": DTW(max_days=30, days=DAYS),
    "twdtw": TWDTW(DAYS, radius=4),
    "euclidean": Euclidean(),
    "tslearn": TslearnDTW(radius=2),
}


@pytest.fixture(params=DISTANCES)
def distance(request):
    """Return each type of distance, for series of nine steps."""
    return DISTANCES[request.param]
