"""Simulated NDVI scenes of square parcels, with control over sowing dates, gaps and the survey."""

from dataclasses import dataclass
from datetime import date, timedelta

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine

from fieldlink import Result
from tests.support.runs import read_raster

CRS = "EPSG:32631"


def compute_ndvi(days, peak_days, rng):
    """Return (*peak_days.shape, time) curves, each with a random amplitude and sowing date."""
    peaks = rng.normal(peak_days, 4)[..., None]
    return 0.2 + rng.normal(0.6, 0.03, peaks.shape) * np.exp(-(((days - peaks) / 40) ** 2))


@dataclass
class ParcelScene:
    """`ndvi` is (time, row, column), and `crops` has the crop index of each parcel."""

    ndvi: np.ndarray
    days: np.ndarray
    crops: np.ndarray
    parcel_size: int
    transform: Affine

    @classmethod
    def simulate(
        cls,
        shape=(9, 9),
        peak_days=(110, 180, 250),
        shift_days=0,
        *,
        date_count=18,
        parcel_size=4,
        pixel_metres=10,
        parcel_noise=0,
        seed=0,
    ):
        """`shape` counts parcels, and `shift_days` is broadcast to it."""
        rng, days = np.random.default_rng(seed), np.arange(date_count) * (360 // date_count)
        crops = rng.permutation(np.prod(shape)).reshape(shape) % len(peak_days)
        curves = compute_ndvi(days, np.take(peak_days, crops) + shift_days, rng)
        curves = rng.normal(curves, parcel_noise).transpose(2, 0, 1)
        ndvi = rng.normal(np.kron(curves, np.ones((parcel_size, parcel_size))), 0.02)
        transform = Affine(pixel_metres, 0, 400_000, 0, -pixel_metres, 5_300_000)
        return cls(ndvi.astype(np.float32), days, crops, parcel_size, transform)

    def write_cube(self, directory, year=2024):
        directory.mkdir(parents=True)
        _, height, width = self.ndvi.shape
        profile = {"crs": CRS, "transform": self.transform, "dtype": "float32", "nodata": np.nan}
        for day, image in zip(self.days, self.ndvi, strict=True):
            path = directory / f"ndvi_{date(year, 1, 3) + timedelta(int(day))}.tif"
            with rasterio.open(path, "w", "GTiff", width, height, 1, **profile) as file:
                file.write(image, 1)
                file.descriptions = ["NDVI"]
        return directory

    def sample_survey(self, field_counts, column_limit=None):
        """Return `field_counts[i]` parcels of crop i, from the first `column_limit` columns."""
        rng, transform = np.random.default_rng(1), self.transform @ Affine.scale(self.parcel_size)
        fields = [
            (f"crop {crop}", shapely.box(col, row, col + 1, row + 1))
            for crop, count in enumerate(field_counts)
            for row, col in rng.permutation(np.argwhere(self.crops[:, :column_limit] == crop))[
                :count
            ]
        ]
        survey = gpd.GeoDataFrame(fields, columns=["crop", "geometry"], crs=CRS)
        return survey.set_geometry(survey.affine_transform(transform.to_shapely()))

    def find_correct_pixels(self, run, layer="labels"):
        """Mark the pixels at which `layer` of `run` has the true crop."""
        values = {name: value for value, name in Result.open(run).legend.items()}
        expected = [values.get(f"crop {crop}", -1) for crop in range(self.crops.max() + 1)]
        pixels = np.ones((self.parcel_size, self.parcel_size), int)
        return read_raster(run, layer) == np.kron(np.take(expected, self.crops), pixels)
