"""The real data sets, each as a cube with reference fields for sampling and scoring."""

import os
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio.features
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from scipy import ndimage

from fieldlink.cube import Cube
from fieldlink.settings import ReadingSettings
from fieldlink.survey.rasterize.fields import label_components

DATA_DIRECTORY = Path(os.environ.get("FIELDLINK_DATA", "data"))

# Days between a table's dates. The two Formosat-2 sets state none, so each is spread over a year.
TABLES = {
    "formosat2_crops": 2,
    "matogrosso_modis_samples": 16,
    "cerrado_cbers_samples": 16,
    "ucr_crop": 8,
}
# The survey, its class column and the reading options of each scene.
SCENES = {
    "flanders_s2_2019": ("OUTPUT_*.nc", "CT", {}),
    "fergana_ndvi": ("fieldData.gpkg", "crop", {"dates": "steps"}),
    "slovenia_s2_ndvi": ("LULC.gpkg", "LULC_NAME", {"cloud": "CLM"}),
    "matogrosso_modis_by_date": ("samples.gpkg", "label", {"bands": "1,2,3,4,5,6"}),
    "bahia_cbers": ("cbers_samples_022024.gpkg", "label", {}),
}


@dataclass(frozen=True, eq=False)
class Site:
    """A cube and its reference fields.

    `fields` has a ``label`` and a geometry for each field. `field_raster` holds each pixel's
    index into `fields`, or -1 outside all fields.
    """

    name: str
    source: object
    fields: gpd.GeoDataFrame
    field_raster: np.ndarray
    reading_options: dict = field(default_factory=dict)
    method_options: dict = field(default_factory=dict)

    @cached_property
    def cube(self):
        return Cube.open(self.source, ReadingSettings(**self.reading_options))

    @cached_property
    def pixels(self):
        """The reference pixels that have data: ``row``, ``col``, ``field`` and ``label``."""
        rows, cols = np.nonzero(self.field_raster >= 0)
        field_indices = self.field_raster[rows, cols]
        label = self.fields["label"].to_numpy()[field_indices]
        table = pd.DataFrame({"row": rows, "col": cols, "field": field_indices, "label": label})
        return table[self.cube.read_pixels(rows, cols).valid].reset_index(drop=True)

    @cached_property
    def series(self):
        """The preprocessed series of `pixels`, with axes (pixel, time, band)."""
        pixel_series = self.cube.read_pixels(self.pixels["row"], self.pixels["col"])
        return pixel_series.values.transpose(2, 0, 1)

    def sample_fields(self, per_class, seed):
        """Return the indices of at most `per_class` random fields of each class."""
        usable = self.pixels.drop_duplicates("field").sort_values("field")
        shuffled = usable.sample(frac=1, random_state=seed)
        return np.sort(shuffled.groupby("label").head(per_class)["field"].to_numpy())

    def mask_fields(self, fields):
        """Return a copy of this table site in which the pixels of `fields` are NaN."""
        mask = xr.DataArray(np.isin(self.field_raster, fields), dims=("y", "x"))
        return replace(self, source=self.source.where(~mask))


@cache
def load_site(name):
    return _load_table(name) if name in TABLES else _load_scene(name)


def delay_season(dataset, delay_steps):
    """Resample (time, y, x) bands so that each pixel's season is `delay_steps[y, x]` later."""
    steps = np.arange(dataset.sizes["time"])
    position = (steps[:, None, None] - delay_steps).clip(0, steps[-1])
    lower = np.minimum(position.astype(int), steps[-2])

    def delay_band(band):
        left, right = (np.take_along_axis(band.to_numpy(), lower + i, 0) for i in (0, 1))
        return band.copy(data=(left + (right - left) * (position - lower)).astype(np.float32))

    return dataset.map(delay_band, keep_attrs=True)


def _rasterize_table(name, X, labels, groups, interval_days):
    """Arrange series as a raster, with fields shuffled so that position is independent of class."""
    groups = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    order = np.argsort(groups, kind="stable")
    side = int(np.ceil(np.sqrt(len(X))))
    grid = GeoBox.from_bbox((5e5, 5e6, 5e5 + 10 * side, 5e6 + 10 * side), 32631, resolution=10)

    values = np.full((side * side, *X.shape[1:]), np.nan, np.float32)
    field_raster = np.full(side * side, -1)
    values[: len(X)], field_raster[: len(X)] = X[order], groups[order]
    values = values.reshape(side, side, *X.shape[1:])
    field_raster = field_raster.reshape(side, side)
    dates = pd.date_range("2020-01-01", periods=X.shape[1], freq=f"{interval_days}D")
    bands = {
        f"band{band + 1}": (("time", "y", "x"), values[..., band].transpose(2, 0, 1).copy())
        for band in range(X.shape[2])
    }
    source = xr.Dataset(bands, xr_coords(grid) | {"time": dates})
    label = pd.Series(labels).groupby(groups).first().astype(str)
    fields = _build_point_fields(field_raster, label, grid)
    return Site(name, source, fields, field_raster, method_options={"smooth": 0})


def _load_table(name):
    with np.load(next((DATA_DIRECTORY / name).glob("*.npz"))) as table:
        X, y = table["X"], table["y"]
        keys = [X.reshape(len(X), -1)]
        if "group" in table:
            keys.append(table["group"][:, None])
        if "longitude" in table:
            keys.append(np.column_stack([table["longitude"], table["latitude"]]))

    # Rows of one class that repeat a series, a polygon or a location are one field.
    first_duplicates = []
    for key in keys:
        rows = np.column_stack([pd.factorize(y)[0], key])
        _, first, inverse = np.unique(rows, return_index=True, return_inverse=True, axis=0)
        first_duplicates.append(first[inverse])
    groups = label_components(
        len(X), np.tile(np.arange(len(X)), len(keys)), np.concatenate(first_duplicates)
    )
    return _rasterize_table(name, X, y, groups, TABLES[name])


def _load_scene(name):
    pattern, label_column, reading_options = SCENES[name]
    directory = DATA_DIRECTORY / name
    grid = Cube.open(directory, ReadingSettings(**reading_options)).grid
    survey_path = next(directory.glob(pattern))
    if survey_path.suffix == ".nc":
        with xr.open_dataset(survey_path, mask_and_scale=False) as dataset:
            codes = dataset[label_column].squeeze().sortby("y", ascending=False).to_numpy()
        patches = rasterio.features.shapes(
            codes.astype("int32"), codes > 0, transform=grid.transform
        )
        rows = [(f"{code:.0f}", shapely.geometry.shape(outline)) for outline, code in patches]
        fields = gpd.GeoDataFrame(rows, columns=["label", "geometry"], crs=grid.crs.wkt)
    else:
        fields = gpd.read_file(survey_path).to_crs(grid.crs.wkt)
        fields = fields.assign(label=fields[label_column].fillna(""))[["label", "geometry"]]
        fields = fields[fields["label"] != ""].reset_index(drop=True)

    shapes = zip(fields.geometry, fields.index, strict=True)
    field_raster = rasterio.features.rasterize(
        shapes, grid.shape.yx, fill=-1, transform=grid.transform
    )
    if (fields.geom_type == "Point").all():
        field_raster, labels = _merge_adjacent_points(field_raster, fields["label"])
        fields = _build_point_fields(field_raster, labels, grid)
    return Site(name, directory, fields, field_raster, reading_options)


def _merge_adjacent_points(field_raster, labels):
    merged_raster, merged_labels = np.full_like(field_raster, -1), []
    for label, members in labels.groupby(labels):
        components, component_count = ndimage.label(
            np.isin(field_raster, members.index), np.ones((3, 3))
        )
        merged_raster = np.where(components > 0, len(merged_labels) + components - 1, merged_raster)
        merged_labels += [label] * component_count
    return merged_raster, merged_labels


def _build_point_fields(field_raster, labels, grid):
    rows, cols = np.nonzero(field_raster >= 0)
    order = np.argsort(field_raster[rows, cols], kind="stable")
    centres = np.column_stack(grid.transform @ (cols + 0.5, rows + 0.5))[order]
    geometry = shapely.multipoints(centres, indices=field_raster[rows, cols][order])
    return gpd.GeoDataFrame({"label": list(labels)}, geometry=geometry, crs=grid.crs.wkt)
