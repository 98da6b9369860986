"""Time to read, audit and sample simulated surveys of 5,000 and 50,000 polygons.

Run as ``python benchmarks/surveys.py``.
"""

import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from fieldlink.settings import SurveySettings
from fieldlink.survey import read_survey

SENTINEL_2_TILE = GeoBox((10_980, 10_980), Affine(10, 0, 5e5, 0, -10, 5.7e6), "EPSG:32631")
VERTEX_COUNT = 40


def simulate_survey(field_count: int) -> gpd.GeoDataFrame:
    """Return EPSG:4326 parcels, from slivers to tens of hectares. Some overlap; 1% are invalid."""
    rng = np.random.default_rng(0)
    west, south, east, north = SENTINEL_2_TILE.boundingbox
    centres = rng.uniform((west, south), (east, north), (field_count, 1, 2))
    angles = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
    outlines = np.c_[np.cos(angles), np.sin(angles)] * rng.lognormal(4.2, 0.8, (field_count, 1, 2))
    outlines *= rng.uniform(0.9, 1.1, (field_count, VERTEX_COUNT, 1))
    outlines[::100, [0, 20]] = outlines[::100, [20, 0]]
    return gpd.GeoDataFrame(
        {"crop": [f"crop {code}" for code in rng.integers(20, size=field_count)]},
        geometry=shapely.polygons(centres + outlines),
        crs="EPSG:32631",
    ).to_crs("EPSG:4326")


def main() -> None:
    print(f"{'polygons':>9} {'kept':>7} {'pixels':>10} {'seconds':>8} {'CPU':>6}")
    with tempfile.TemporaryDirectory() as directory:
        for field_count in (5_000, 50_000):
            path = Path(directory, f"{field_count}.gpkg")
            simulate_survey(field_count).to_file(path)
            wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
            survey = read_survey([path], [], SENTINEL_2_TILE, SurveySettings(label="crop"))
            wall_seconds, cpu_seconds = (
                time.perf_counter() - wall_seconds,
                time.process_time() - cpu_seconds,
            )
            print(
                f"{field_count:9,} {len(survey.field_names):7,} {len(survey.rows):10,} "
                f"{wall_seconds:8.2f} {cpu_seconds:6.2f}"
            )


if __name__ == "__main__":
    main()
