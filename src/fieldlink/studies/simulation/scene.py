"""Simulate a season of images and its survey, and write them as GeoTIFF and GeoPackage files."""

import datetime
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from numpy.random import Generator
from rasterio.windows import Window
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from fieldlink.cube.core.layer import Shape
from fieldlink.errors import InputError
from fieldlink.studies.crops import BANDS, CLOUD_SPECTRUM, CROPS, Plantings
from fieldlink.studies.simulation import landscape

_CRS = "EPSG:32631"
_TRANSFORM = Affine(10, 0, 400_000, 0, -10, 5_350_000)
_FIRST_DATE = datetime.date(2024, 1, 5)
_REFLECTANCE_SCALE = 10_000
_GEOTIFF_LAYOUT = {"tiled": True, "blockxsize": 256, "blockysize": 256, "interleave": "band"}
_GEOTIFF_COMPRESSION = {"compress": "zstd", "zstd_level": 1, "predictor": 2, "bigtiff": "if_safer"}
_MIN_MASKED_OPACITY = 0.12  # the cloud mask omits thinner cloud


@dataclass(frozen=True)
class SimulatedScene:
    """The files of a simulated scene, and its ground truth."""

    cube: Path  # a directory with one GeoTIFF per date; the last band, CLOUD, is 1 under cloud
    fields: Path  # a GeoPackage of surveyed polygons, with the columns crop and field_id
    truth: Path  # a GeoTIFF whose value i means classes[i - 1] at the pixel's centre
    classes: tuple[str, ...]  # every land cover in the scene
    unsurveyed: str  # the class that the survey omits


def simulate_scene(
    directory: str | Path,
    shape: Shape = (256, 256),
    n_dates: int = 24,
    n_bands: int = 4,
    fields_per_class: int = 5,
    cloud_cover: float = 0.2,
    seed: int = 0,
    *,
    unsurveyed: str = "sunflower",
    parcel_pixels: float = 350,
    noise: float = 0.008,
) -> SimulatedScene:
    """Write a simulated year of 10 m images over farmland, a survey and the ground truth.

    It creates ``cube/``, ``fields.gpkg`` and ``truth.tif`` in `directory`, block by block, so
    memory is independent of `shape` (rows, columns). Equal arguments give the same scene.

    The images are evenly spaced and have the first `n_bands` of `BANDS`. `cloud_cover` is the
    expected fraction under cloud, which varies widely by date, and `noise` a standard deviation
    in reflectance. The survey has `fields_per_class` parcels of each crop except `unsurveyed`.
    `parcel_pixels` is a parcel's typical area, reduced if the scene is too small for the survey.
    """
    directory = Path(directory)
    classes = tuple(crop.name for crop in CROPS)
    paths = directory / "cube", directory / "fields.gpkg", directory / "truth.tif"
    scene = SimulatedScene(*paths, classes, unsurveyed)
    parcel_pixels = min(parcel_pixels, np.prod(shape) / (2 * len(CROPS) * max(fields_per_class, 1)))
    existing = [path.name for path in paths if path.exists()]
    for is_valid, requirement in (
        (not existing, f"it already contains {', '.join(existing)}; choose another directory"),
        (1 <= n_dates <= 365, f"{n_dates=} must be from 1 to 365"),
        (1 <= n_bands <= len(BANDS), f"{n_bands=} must be from 1 to {len(BANDS)}"),
        (0 <= cloud_cover < 1, f"{cloud_cover=} must be at least 0 and below 1"),
        (fields_per_class >= 1, f"{fields_per_class=} must be at least 1"),
        (unsurveyed in classes, f"{unsurveyed=} must be one of {', '.join(classes)}"),
        (parcel_pixels >= 4, f"parcels are under 4 pixels; enlarge {shape=} or survey fewer"),
    ):
        if not is_valid:
            raise InputError(f"Cannot simulate a scene in {directory}: {requirement}.")

    rng = np.random.default_rng(seed)
    parcels = landscape.divide_into_parcels(shape, parcel_pixels, rng)
    plantings = Plantings.from_crops(_assign_crops(parcels, rng), rng)
    survey = _simulate_survey(parcels, plantings.crop, scene, fields_per_class, rng)
    vigour_field = landscape.RandomField(20, rng)
    interval = datetime.timedelta(365 // n_dates)
    images = [
        _SimulatedImage(_FIRST_DATE + index * interval, cloud_cover, image_rng)
        for index, image_rng in enumerate(rng.spawn(n_dates))
    ]

    scene.cube.mkdir(parents=True)
    survey.to_file(scene.fields, layer="simulated_fields")
    with rasterio.Env(GDAL_CACHEMAX=64 * 2**20), threadpool_limits(1), ExitStack() as stack:
        truth = stack.enter_context(_create_geotiff(scene.truth, shape, ["CLASS"], "uint8", 0))
        files = []
        for image in images:
            path = scene.cube / f"simulated_{image.date}.tif"
            file = _create_geotiff(path, shape, [*BANDS[:n_bands], "CLOUD"], "int16", -9999)
            files.append(stack.enter_context(file))
        tree = shapely.STRtree(parcels)
        for _, window in truth.block_windows():
            indices, fractions, centres = landscape.compute_parcel_fractions(tree, window)
            truth.write(plantings.crop[centres] + 1, 1, window=window)
            vigour = 1 + 0.045 * vigour_field.evaluate_window(window)
            for image, file in zip(images, files, strict=True):
                spectra = plantings.compute_spectra(indices, image.date.timetuple().tm_yday)
                ground, canopy = (fractions @ s[:, :n_bands].astype(np.float32) for s in spectra)
                surface = np.ascontiguousarray((ground + vigour[:, None] * canopy).T)
                file.write(image.render_window(surface, window, noise), window=window)
    return scene


class _SimulatedImage:
    """One acquisition, with its cloud field and per-band gain error."""

    def __init__(self, date: datetime.date, cloud_cover: float, rng: Generator) -> None:
        self.date = date
        self._rng = rng
        self._clouds = landscape.RandomField(90, rng)
        cover = rng.beta(2 * cloud_cover, 2 * (1 - cloud_cover)) if cloud_cover else 0.0
        self._cloud_threshold = float(ndtri(1 - cover))
        self._gain = rng.normal(1, 0.02, (len(BANDS), 1))  # imperfect atmospheric correction

    def render_window(self, surface: np.ndarray, window: Window, noise: float) -> np.ndarray:
        """Convert the reflectance `surface[band, pixel]` to digital numbers and a cloud mask."""
        band_count = len(surface)
        depth = self._clouds.evaluate_window(window) - self._cloud_threshold
        opacity = np.clip(_MIN_MASKED_OPACITY + 2 * depth, 0, 1)
        observed = surface * self._gain[:band_count].astype(np.float32)
        observed += opacity * (CLOUD_SPECTRUM[:band_count, None].astype(np.float32) - observed)
        observed += noise * self._rng.standard_normal(observed.shape, dtype=np.float32)
        values = np.empty((band_count + 1, len(depth)), np.int16)
        values[:-1] = np.clip(observed * _REFLECTANCE_SCALE, 1, _REFLECTANCE_SCALE)
        values[-1] = depth > 0
        return values.reshape(-1, window.height, window.width)


def _assign_crops(parcels: np.ndarray, rng: Generator) -> np.ndarray:
    """Assign permutations of the crops in order of decreasing parcel area, so none is rare."""
    rounds = np.tile(np.arange(len(CROPS), dtype=np.uint8), (len(parcels) // len(CROPS) + 1, 1))
    crop = np.empty(len(parcels), np.uint8)
    crop[np.argsort(-shapely.area(parcels))] = rng.permuted(rounds, axis=1).ravel()[: len(parcels)]
    return crop


def _simulate_survey(
    parcels: np.ndarray, crop: np.ndarray, scene: SimulatedScene, field_count: int, rng: Generator
) -> gpd.GeoDataFrame:
    """Sample `field_count` parcels of each surveyed crop, weighted by squared area."""
    weights = shapely.area(parcels) ** 2
    selected: list[int] = []
    for index, name in enumerate(scene.classes):
        if name != scene.unsurveyed:
            members = np.flatnonzero(crop == index)
            probabilities = weights[members] / weights[members].sum()
            selected.extend(rng.choice(members, field_count, replace=False, p=probabilities))
    outlines = gpd.GeoSeries(parcels[selected]).affine_transform(_TRANSFORM.to_shapely())
    columns = {"crop": np.array(scene.classes)[crop[selected]], "field_id": outlines.index + 1}
    return gpd.GeoDataFrame(columns, geometry=outlines, crs=_CRS)


def _create_geotiff(path: Path, shape: Shape, bands: list[str], dtype: str, nodata: int) -> Any:
    profile: dict[str, Any] = {"height": shape[0], "width": shape[1], "count": len(bands)}
    profile |= {"dtype": dtype, "nodata": nodata, "photometric": "minisblack"}
    profile |= _GEOTIFF_LAYOUT | _GEOTIFF_COMPRESSION
    file = rasterio.open(path, "w", driver="GTiff", crs=_CRS, transform=_TRANSFORM, **profile)
    file.descriptions = bands
    file.update_tags(TIFFTAG_IMAGEDESCRIPTION="Simulated by fieldlink; not a real location")
    return file
