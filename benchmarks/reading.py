"""Time `Cube.open` on many files, and preprocessing relative to a raw read.

    python benchmarks/reading.py

Takes about two minutes on one core, and 400 MB in the temporary directory. Scenes are simulated.
"""

import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rioxarray  # noqa: F401 (registers the .rio accessor)
import xarray as xr
import zarr
from affine import Affine

from fieldlink.cube import Cube

CRS, TRANSFORM = "EPSG:32631", Affine(10, 0, 500_000, 0, -10, 5_600_000)
SENTINEL_BANDS = ["B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12"]
LAYOUTS = {
    "GeoTIFF, strips, LZW": {"driver": "GTiff", "compress": "lzw"},
    "COG, Deflate": {"driver": "COG", "compress": "deflate", "predictor": 2, "overviews": "none"},
}
SIDE = 512


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int) -> float:
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def simulate_dataset(date_count: int, bands: list[str], is_cloudy: bool, side: int) -> xr.Dataset:
    """Simulate square fields with random peak dates and noise; 40% cloud if `is_cloudy`."""
    rng = np.random.default_rng(0)

    def make_patches(size: int) -> np.ndarray:
        return rng.random((side // size, side // size), "float32").repeat(size, 0).repeat(size, 1)

    season = np.linspace(0, 1, date_count, dtype="float32")[:, None, None]
    greenness = np.exp(-(((season - make_patches(16)) / 0.2) ** 2))
    layers = {
        band: (300 + 300 * (index + 1) * greenness + rng.integers(0, 100, greenness.shape)).astype(
            "int16"
        )
        for index, band in enumerate(bands)
    }
    if is_cloudy:
        layers["SCL"] = np.uint8(
            [np.where(make_patches(16) < 0.4, 9, 4) for _ in range(date_count)]
        )
    centres = np.arange(side) + 0.5
    dates = [
        date(2021, 1, 1) + timedelta(max(365 // date_count, 1) * step) for step in range(date_count)
    ]
    coordinates = {
        "time": np.array(dates, "datetime64[ns]"),
        "y": TRANSFORM.f + TRANSFORM.e * centres,
        "x": TRANSFORM.c + TRANSFORM.a * centres,
    }
    variables = {band: (("time", "y", "x"), values) for band, values in layers.items()}
    return xr.Dataset(variables, coordinates).rio.write_crs(CRS)


def write_files(scene: xr.Dataset, directory: Path, **options: object) -> None:
    for band, images in scene.items():
        for image_date, image in zip(scene.time.dt.date.values, images.values, strict=True):
            profile = {"height": len(image), "width": len(image), "count": 1, "dtype": image.dtype}
            path = directory / f"{band}_{image_date}.tif"
            with rasterio.open(path, "w", crs=CRS, transform=TRANSFORM, **profile, **options) as f:
                f.write(image, 1)


def read_files(directory: Path) -> None:
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        for path in directory.iterdir():
            with rasterio.open(path) as file:
                file.read()


def read_zarr(directory: Path, bands: list[str]) -> None:
    group = zarr.open_group(directory, mode="r")
    for band in bands:
        group[band][:]


def report_open_times() -> None:
    print("| Files | CPU seconds to open | Milliseconds a file |\n| --- | --- | --- |")
    for date_count in (50, 500):
        with tempfile.TemporaryDirectory() as directory:
            write_files(
                simulate_dataset(date_count, SENTINEL_BANDS, False, 64),
                Path(directory),
                driver="GTiff",
            )
            seconds = measure_cpu_seconds(
                partial(Cube.open, directory), 2 if date_count < 100 else 1
            )
        print(f"| {10 * date_count:,} | {seconds:.1f} | {100 * seconds / date_count:.1f} |")


def report_preprocessing_times() -> None:
    print("| Scene | Stored as | Bare read, s | Series, s | Preparing / bare read |")
    print("| --- | --- | --- | --- | --- |")
    for date_count, bands, is_cloudy in ((23, ["EVI", "NDVI"], False), (73, SENTINEL_BANDS, True)):
        scene = simulate_dataset(date_count, bands, is_cloudy, SIDE)
        for layout in (*LAYOUTS, "Zarr, Zstandard"):
            with tempfile.TemporaryDirectory() as name:
                directory = Path(name)
                if layout in LAYOUTS:
                    write_files(scene, directory, **LAYOUTS[layout])
                    read_raw = partial(read_files, directory)
                else:
                    chunks = {band: {"chunks": (1, SIDE, SIDE)} for band in scene}
                    scene.to_zarr(directory, mode="w", encoding=chunks, consolidated=False)
                    read_raw = partial(read_zarr, directory, list(scene))
                read_series = partial(Cube.open(directory).read_window, (slice(None), slice(None)))
                raw_seconds, series_seconds = (
                    measure_cpu_seconds(function, 2 if is_cloudy else 5)
                    for function in (read_raw, read_series)
                )
            title = f"{date_count} {'cloudy ' * is_cloudy}dates x {len(bands)} bands"
            cells = raw_seconds, series_seconds, series_seconds / raw_seconds - 1
            print(f"| {title} | {layout} |", *(f"{cell:.2f} |" for cell in cells))


if __name__ == "__main__":
    report_open_times()
    print()
    report_preprocessing_times()
