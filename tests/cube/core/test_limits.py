import numpy as np
import pytest

from fieldlink.cube.formats import sources
from fieldlink.errors import InputError
from tests.cube.scenes import (
    DATES,
    make_dataset,
    make_values,
    open_scene,
)


def make_daily_dataset(date_count):
    dates = np.datetime64("2015-01-01") + np.arange(date_count).astype("m8[D]")
    return make_dataset(np.ones((date_count, 1, 2, 2)), ["ndvi"], dates)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (make_daily_dataset(2001), {}, "2,001 dates; the limit is 2,000"),
        (make_daily_dataset(500), {"step": 1}, "500 calendar steps; the limit is 400"),
        (
            make_dataset(make_values(band_count=65), [f"v{n}" for n in range(65)]),
            {},
            "65 bands; the",
        ),
        (make_dataset(), {"resolution": 1e-4}, "pixels a side; the limit is 500,000"),
    ],
)
def test_cube_exceeding_a_limit_is_rejected(source, options, message):
    with pytest.raises(InputError, match=message):
        open_scene(source, **options)


def test_file_limit_is_checked_before_opening_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 3)
    for day in DATES:
        (tmp_path / f"{day}.tif").touch()
    with pytest.raises(InputError, match="files; the limit is 3"):
        open_scene(tmp_path)
