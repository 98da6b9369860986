"""Measure how tiles, regions, worker count and DTW kernel affect the map. About five minutes.

Run as ``python -m benchmarks.seams``.
"""

from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from benchmarks.accuracy.protocols import MAX_DELAY_DAYS
from benchmarks.accuracy.sites import DATA_DIRECTORY, SCENES, delay_season
from benchmarks.timing import FIELDLINK_EXECUTABLE, time_command
from fieldlink import Result, map_scene
from fieldlink.pipeline.stages.regions import RegionGrid
from tests.support.seams import compute_agreement, compute_seam_ratio, read_labels

_BAHIA_STEP_DAYS = 16


def _map_scene(name, out, *options):
    survey, label, reading_options = SCENES[name]
    command = [FIELDLINK_EXECUTABLE, "map", DATA_DIRECTORY / name, "--out", out]
    command += ["--fields", DATA_DIRECTORY / name / survey, "--label", label, *options]
    command += [f"--{flag}={value}" for flag, value in reading_options.items()]
    timing = time_command(*command)
    return Result.open(out), timing


def _read_bahia():
    """Return the scene as a dataset, and its grid."""
    bands = {}
    for name in ("EVI", "NDVI"):
        paths, images = sorted((DATA_DIRECTORY / "bahia_cbers").glob(f"*_{name}.tif")), []
        for path in paths:
            with rasterio.open(path) as file:
                images.append(file.read(1, masked=True).astype(np.float32).filled(np.nan))
                grid = GeoBox.from_rio(file)
        bands[name] = ("time", "y", "x"), np.stack(images)
    dates = pd.to_datetime([path.stem.split("_")[-3] for path in paths])
    return xr.Dataset(bands, xr_coords(grid) | {"time": dates}), grid


def measure_region_seams(out):
    """Delay Bahia's season linearly eastwards, and map it as one tile from its central third.

    The transects of `benchmarks.accuracy` do not suit: their parcels end at the region borders.
    """
    bahia, grid = _read_bahia()
    delay_steps = np.linspace(0, MAX_DELAY_DAYS / _BAHIA_STEP_DAYS, grid.width)
    cube = delay_season(bahia, np.broadcast_to(delay_steps, grid.shape.yx))
    survey_name, label, _ = SCENES["bahia_cbers"]
    survey = gpd.read_file(DATA_DIRECTORY / "bahia_cbers" / survey_name).to_crs(grid.crs.wkt)
    survey = survey.clip(tuple(grid[:, grid.width // 3 : 2 * grid.width // 3].boundingbox))
    result = map_scene(cube, survey, label=label, out=out, tile_size=grid.width, report=False)
    region_size = round(RegionGrid.from_grid(grid, grid.width).region_shape[1])
    seam_ratio = compute_seam_ratio(read_labels(result), region_size)
    with rasterio.open(result.folder / "season_shift.tif") as file:
        column_shifts = file.read(1, masked=True).mean(axis=0)
    return {
        f"Seam ratio, {region_size}-pixel regions, {MAX_DELAY_DAYS}-day gradient": (
            f"{seam_ratio:.2f}"
        ),
        "Estimated shift, western and eastern edge": (
            f"{column_shifts[0]:+.0f} and {column_shifts[-1]:+.0f} days"
        ),
    }


def main():
    with TemporaryDirectory() as directory:
        outputs = (Path(directory, str(number)) for number in count())
        by_tile_size = {
            tile_size: _map_scene(
                "bahia_cbers", next(outputs), "--tile-size", tile_size, "--workers", 2
            )[0]
            for tile_size in (125, 250, 500)
        }
        one_worker = _map_scene("bahia_cbers", next(outputs), "--tile-size", 500, "--workers", 1)[0]
        _, timing = _map_scene("bahia_cbers", next(outputs), "--workers", 2)
        dtw_result, tslearn_result = (
            _map_scene("matogrosso_modis_by_date", next(outputs), "--distance", name)[0]
            for name in ("dtw", "tslearn")
        )
        seam_ratio = compute_seam_ratio(read_labels(by_tile_size[125]), 125)
        tile_agreement = compute_agreement(by_tile_size[250], by_tile_size[500])
        worker_agreement = np.mean(read_labels(one_worker) == read_labels(by_tile_size[500]))
        kernel_agreement = np.mean(read_labels(dtw_result) == read_labels(tslearn_result))
        rows = {
            "Seam ratio, 125-pixel tiles": f"{seam_ratio:.2f}",
            **measure_region_seams(next(outputs)),
            "Tiles of 250 and 500 agree on": f"{tile_agreement:.1%}",
            "One worker and two agree on": f"{worker_agreement:.3%}",
            "tslearn and our kernel agree on": f"{kernel_agreement:.1%}",
            "Bahia on two workers": f"{timing.seconds:.1f} s, {timing.gigabytes:.2f} GB a process",
        }
    print("| Check | Result |\n| --- | --- |")
    for name, value in rows.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()
