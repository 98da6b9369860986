import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from fieldlink.errors import InputError
from fieldlink.settings import SurveySettings
from fieldlink.survey import read_survey


def read_dataset_survey(directory, name, label, season=None):
    with rasterio.open(min(directory.rglob("*.tif"))) as image:
        grid = GeoBox.from_rio(image)
    return read_survey([directory / name], [], grid, SurveySettings(label=label), season)


def get_class_areas(survey):
    return {entry["name"]: entry["area"] for entry in survey.build_summary()["classes"]}


def test_bahia_points_outside_grid_are_dropped(real_data):
    survey = read_dataset_survey(real_data / "bahia_cbers", "cbers_samples_022024.gpkg", "label")
    assert get_class_areas(survey) == {"Cropland": 41, "Pasture": 31}
    assert survey.build_summary()["dropped"] == {"outside the imagery": 850}


def test_slovenia_has_unlabelled_fields(real_data):
    survey = read_dataset_survey(real_data / "slovenia_s2_ndvi", "LULC.gpkg", "LULC_NAME")
    assert survey.build_summary()["unlabelled"]["fields"] == 4
    assert get_class_areas(survey)["forest"] == 7601


def test_fergana_field_with_conflicting_classes_is_dropped(real_data):
    survey = read_dataset_survey(real_data / "fergana_ndvi", "fieldData.gpkg", "crop")
    assert {field.name for field in survey.dropped} == {"field_id 1", "field_id 27"}


def test_mato_grosso_requires_single_season(real_data):
    directory = real_data / "matogrosso_modis_by_band"
    first, last, earliest = np.array(["2011-09-14", "2012-08-28", "2007-09-14"], "datetime64[D]")
    with pytest.raises(InputError, match="several seasons"):
        read_dataset_survey(directory, "samples.csv", "label", (earliest, last))
    assert (
        sum(
            get_class_areas(
                read_dataset_survey(directory, "samples.csv", "label", (first, last))
            ).values()
        )
        == 245
    )


def test_flanders_netcdf_label_raster_is_read(real_data):
    (path,) = (real_data / "flanders_s2_2019").glob("OUTPUT*.nc")
    with xr.open_dataset(path) as labels:
        transform = Affine(10, 0, labels.x.min().item() - 5, 0, -10, labels.y.max().item() + 5)
        codes = labels["CT"].sortby("y", ascending=False).squeeze().to_numpy()
    survey = read_survey([path], [], GeoBox((64, 64), transform, 32631), SurveySettings(label="CT"))
    assert get_class_areas(survey)["1110"] == 1378
    assert len(survey.classes) == 7
    sampled = np.array(survey.classes, dtype=int)[survey.field_class[survey.pixel_field]]
    np.testing.assert_array_equal(sampled, codes[survey.rows, survey.cols])
