import numpy as np
import pandas as pd
import pytest
from shapely import Point

from fieldlink.errors import InputError
from tests.survey.helpers import get_drop_reasons, make_features, read_on_grid


def make_season(first, last):
    return np.datetime64(first), np.datetime64(last)


def make_rotation(start, end):
    return make_features([Point(5, 5)] * 2, crop=["soy", "maize"], start_date=start, end_date=end)


SEASON = make_season("2011-09-14", "2012-08-28")
YEARS = make_rotation(["2010-09-01", "2011-09-01"], ["2011-09-01", "2012-09-01"])


@pytest.mark.parametrize(
    "fields",
    [
        YEARS,
        make_rotation(pd.to_datetime(YEARS.start_date, utc=True), pd.to_datetime(YEARS.end_date)),
        make_rotation(["01/09/2010", "01/09/2011"], ["31/08/2011", "31/08/2012"]),
        make_rotation(["9/1/10", "9/1/11"], ["8/31/11", "8/31/12"]),
        make_rotation(["01.09.2010", "01.09.2011"], ["01.09.2011", "01.09.2012"]),
        make_rotation(["1 Sep 2010", "20110901"], ["2011/09/01", "01-Sep-12"]),
        make_rotation([40422, 40787], [40787, 41153]),
        make_rotation([2011, 2012], [2011, 2012]),
        make_rotation([None, "2011-09-01"], ["2011-09-01", None]),
    ],
)
def test_out_of_season_row_is_dropped(fields):
    survey = read_on_grid(fields, season=SEASON)
    assert survey.classes == ("maize",)
    assert get_drop_reasons(survey) == {"row 0": "valid in another season"}


def test_short_and_long_periods_match_one_season():
    fields = make_features(
        [Point(1, 1), Point(5, 5), Point(9, 9)],
        crop=["first", "second", "forest"],
        valid_from=["2011-10-01", "2012-04-01", "1990-01-01"],
        valid_to=["2012-01-15", "2012-08-01", "9999-12-31"],
    )
    assert len(read_on_grid(fields, season=SEASON).classes) == 3


@pytest.mark.parametrize(
    ("fields", "season", "message"),
    [
        (YEARS, make_season("2010-09-14", "2012-08-28"), "several seasons.*--start and --end"),
        (YEARS, None, "undated.*--dates"),
        (YEARS, make_season("2020-01-01", "2020-12-31"), "valid from 2020-01-01.*--period none"),
        (
            make_rotation(["01/09/2010", "01/09/2011"], ["01/09/2011", "01/09/2012"]),
            SEASON,
            "month",
        ),
        (make_rotation(["2011-13-45", "2011"], ["2012", "2012"]), SEASON, "row 0: '2011-13-45'"),
        (make_rotation(["2011", "2013"], ["2012", "2012"]), SEASON, "row 1.*start first"),
    ],
)
def test_ambiguous_or_invalid_period_raises(fields, season, message):
    with pytest.raises(InputError, match=message):
        read_on_grid(fields, season=season)


def test_year_column_requires_period_option():
    fields = make_features([Point(1, 1), Point(5, 5)], crop=["soy", "maize"], Year=[2011, 2012])
    with pytest.raises(InputError, match="--period Year"):
        read_on_grid(fields, season=SEASON)
    assert read_on_grid(fields, season=SEASON, period="Year").classes == ("maize",)
    assert read_on_grid(fields, season=SEASON, period="none").classes == ("maize", "soy")
