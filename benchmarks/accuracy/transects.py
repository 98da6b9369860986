"""Tables of real series, laid out as square parcels in columns from west to east."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

_PARCELS_PER_COLUMN = 16
_PARCEL_PIXELS = 5
_TRANSFORM, _CRS = Affine(200, 0, 300_000, 0, -200, 5_000_000), "EPSG:32631"
_NOISE_FRACTION = 0.02  # of a band's standard deviation, so that a parcel's pixels differ


@dataclass(frozen=True, eq=False)
class Transect:
    """One series and one label for each parcel, in west-to-east order."""

    series: np.ndarray  # (parcel, time, band), NaN where there is no observation
    labels: np.ndarray
    step_days: int

    def __len__(self):
        return len(self.labels)

    def select_parcels(self, index):
        return replace(self, series=self.series[index], labels=self.labels[index])

    def shuffle_parcels(self, max_count, seed):
        """Return at most `max_count` parcels, in random order."""
        return self.select_parcels(np.random.default_rng(seed).permutation(len(self))[:max_count])

    def append_parcels(self, other):
        series = np.concatenate([self.series, other.series])
        return replace(self, series=series, labels=np.concatenate([self.labels, other.labels]))

    def fill_gaps(self):
        """Return linearly interpolated series, with axes (parcel, band, time)."""
        filled = self.series.transpose(0, 2, 1).copy()
        steps = np.arange(filled.shape[2])
        for values in filled.reshape(-1, len(steps)):
            valid = ~np.isnan(values)
            values[:] = np.interp(steps, steps[valid], values[valid]) if valid.any() else 0
        return filled

    def build_cube(self, year):
        _, step_count, band_count = self.series.shape
        parcel_rows, parcel_cols = self._locate_parcels()
        shape = band_count, step_count, _PARCELS_PER_COLUMN, parcel_cols[-1] + 1
        parcels = np.full(shape, np.nan, np.float32)
        parcels[..., parcel_rows, parcel_cols] = self.series.T
        values = parcels.repeat(_PARCEL_PIXELS, axis=2).repeat(_PARCEL_PIXELS, axis=3)
        deviations = _NOISE_FRACTION * np.nanstd(self.series, axis=(0, 1))
        rng = np.random.default_rng(0)
        for band, deviation in zip(values, deviations, strict=True):
            band += deviation * rng.standard_normal(band.shape, np.float32)
        dates = pd.date_range(str(year), periods=step_count, freq=f"{self.step_days}D")
        coordinates = xr_coords(GeoBox(values.shape[2:], _TRANSFORM, _CRS)) | {"time": dates}
        bands = {f"v{index}": (("time", "y", "x"), band) for index, band in enumerate(values)}
        return xr.Dataset(bands, coordinates)

    def build_fields(self):
        """Return the polygon and the ``label`` of every parcel."""
        rows, cols = self._locate_parcels()
        transform = _TRANSFORM @ Affine.scale(_PARCEL_PIXELS)
        polygons = shapely.box(*transform @ (cols, rows + 1), *transform @ (cols + 1, rows))
        return gpd.GeoDataFrame({"label": self.labels}, geometry=polygons, crs=_CRS)

    def read_parcel_centres(self, path):
        """Return the value of a raster on this transect's grid at each parcel's central pixel."""
        rows, cols = self._locate_parcels() * _PARCEL_PIXELS + _PARCEL_PIXELS // 2
        with rasterio.open(path) as raster:
            return raster.read(1)[rows, cols]

    def _locate_parcels(self):
        """Return the row and the column of each parcel, in units of parcels."""
        return np.array(np.divmod(np.arange(len(self)), _PARCELS_PER_COLUMN))[::-1]
