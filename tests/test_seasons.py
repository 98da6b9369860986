from datetime import date

import numpy as np

from fieldlink._seasons import compute_overlap


def test_overlap_is_a_fraction_of_the_shorter_period():
    starts, ends = [10, 90, 200, 50, 101, np.nan], [20, 110, 300, 50, 101, 25]
    assert compute_overlap([starts, ends], (0.0, 100.0)).tolist() == [1, 0.5, 0, 1, 0, 0.25]


def test_overlap_as_a_fraction_of_the_season():
    period, season = (date(2022, 1, 1), date(2022, 1, 6)), (date(2022, 1, 1), date(2022, 1, 21))
    assert compute_overlap(period, season, of_season=True) == 0.25
