from datetime import date, timedelta

import numpy as np
import pytest
from affine import Affine

from fieldlink.errors import InputError
from tests.cube.scenes import (
    DATES,
    SHAPE,
    TRANSFORM,
    VALUES,
    assert_matches_scene,
    make_dataset,
    open_scene,
    read_series,
    write_band_files,
)


def make_linear_values(dates, bands=("red", "nir")):
    """Return the scene's values at `dates`; they increase by 12.5 per day."""
    elapsed_days = np.array([(day - DATES[0]).days for day in dates])
    return VALUES[0, : len(bands)] + 12.5 * elapsed_days[:, None, None, None]


def test_radar_and_optical_dates_share_one_calendar(tmp_path):
    radar_dates = [DATES[0] + timedelta(days) for days in (0, 11, 23, 35, 47, 59, 64)]
    optical = np.concatenate([VALUES, np.full((5, 1, *SHAPE), 4, "int16")], axis=1)
    optical[2, 2] = 9
    write_band_files(tmp_path / "s2", values=optical, bands=["red", "nir", "SCL"])
    write_band_files(
        tmp_path / "s1",
        values=make_linear_values(radar_dates, ["VV"]),
        bands=["VV"],
        dates=radar_dates,
    )
    cube = open_scene([tmp_path / "s2", tmp_path / "s1"], step=8)
    assert cube.bands == ("red", "nir", "VV")
    np.testing.assert_allclose(
        read_series(cube), make_linear_values(cube.dates.tolist())[:, [0, 1, 0]], rtol=1e-6
    )


def test_adjacent_tiles_with_different_dates_share_one_calendar(tmp_path):
    east_dates = [DATES[0], *(day + timedelta(5) for day in DATES[:-1]), DATES[-1]]
    write_band_files(tmp_path / "west", values=make_linear_values(DATES)[..., :8])
    east_transform = TRANSFORM @ Affine.translation(8, 0)
    write_band_files(
        tmp_path / "east",
        values=make_linear_values(east_dates)[..., 8:],
        dates=east_dates,
        transform=east_transform,
    )
    cube = open_scene(tmp_path, step=16)
    np.testing.assert_allclose(read_series(cube), VALUES, rtol=1e-6)


def test_start_and_end_select_dates_across_new_year():
    cube = open_scene(make_dataset(), start="2022-12-01", end="2023-01-10")
    assert_matches_scene(cube, VALUES[1:4], DATES[1:4])
    with pytest.raises(InputError, match=r"from 2022-11-20 to 2023-01-23.*--start"):
        open_scene(make_dataset(), start=date(2024, 1, 1))
