"""Polygonize label rasters: a connected patch of one value is a field."""

from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rasterio.features
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.windows import Window

from fieldlink.cube.core.grid import compute_bounds
from fieldlink.cube.core.layer import PixelGrid, SourceLayer
from fieldlink.cube.formats.arrays import list_stored_layers
from fieldlink.cube.formats.sources import RASTER_SUFFIXES, is_dataset
from fieldlink.errors import InputError
from fieldlink.settings import SurveySettings
from fieldlink.survey.formats import source
from fieldlink.survey.formats.source import SurveyTable, format_names, normalize_column_name
from fieldlink.survey.limits import MAX_RASTER_CORNERS, check_class_count

_PIXELS_PER_STRIP = 4_000_000
_MAX_EDGE_LENGTH = 64  # pixels; a longer edge would be curved in another CRS


def is_raster(path: Path) -> bool:
    return path.suffix.lower() in RASTER_SUFFIXES or is_dataset(str(path))


def read_label_raster(path: Path, grid: GeoBox, settings: SurveySettings) -> SurveyTable:
    layer = _select_label_layer(path, settings.label)
    file_crs, transform, shape = layer.store.grid
    if transform.is_identity or not (file_crs or settings.fields_crs):
        raise InputError(
            f"{path} is not georeferenced. Save it with a geotransform and a CRS, "
            "or give --fields-crs if only the CRS is missing."
        )
    crs = source.parse_crs(file_crs or settings.fields_crs or "")
    imagery = PixelGrid(source.get_grid_crs(grid).to_wkt(), grid.affine, grid.shape.yx)
    window = _compute_window(compute_bounds(imagery, crs.to_wkt()), transform, shape)
    if window.width and window.height:
        patches, values = _polygonize_labels(layer, window)
        if not patches:
            raise InputError(
                f"{path} contains only 0 and nodata over the imagery. "
                "Check that --label names the classes and that both cover the same area."
            )
    else:  # use the raster's extent, which is then reported as outside the imagery
        patches, values = [shapely.box(0, 0, shape[1], shape[0])], [""]

    interior_points = shapely.get_coordinates(shapely.point_on_surface(patches)).astype(int)
    names = [f"row {row}, column {col}" for col, row in interior_points]
    outlines = gpd.GeoSeries(shapely.segmentize(patches, _MAX_EDGE_LENGTH), index=names)
    geometry = outlines.transform(lambda xy: np.stack(transform @ tuple(xy.T), axis=1))
    columns = pd.DataFrame({"value": values}, index=names)
    return SurveyTable(str(path), columns, geometry.set_crs(crs), "patch at", class_column="value")


def _select_label_layer(path: Path, label: str | None) -> SourceLayer:
    layers = list_stored_layers(str(path))
    names = [layer.band or str(number) for number, layer in enumerate(layers, 1)]
    key = normalize_column_name(label)
    matches = [layers[i] for i, name in enumerate(names) if normalize_column_name(name) == key]
    if len(matches or layers) == 1:
        return (matches or layers)[0]
    if matches:
        raise InputError(f"{path} has {len(matches)} layers named {label!r}. Save only one season.")
    raise InputError(
        f"{path} has {len(layers)} layers. Give --label the one that contains the classes: "
        f"{format_names(dict.fromkeys(names))}."
    )


def _compute_window(bounds: tuple[float, ...], transform: Affine, shape: tuple[int, int]) -> Window:
    west, south, east, north = bounds
    with np.errstate(invalid="ignore"):  # infinite outside the domain of the raster's CRS
        corners = ~transform @ (np.array([west, east] * 2), np.array([south] * 2 + [north] * 2))
    cols, rows = np.clip(np.nan_to_num(corners), 0, np.c_[[shape[1], shape[0]]])
    ranges = [(int(axis.min()), int(np.ceil(axis.max()))) for axis in (rows, cols)]
    return Window.from_slices(*ranges)


def _polygonize_labels(layer: SourceLayer, window: Window) -> tuple[list[shapely.Geometry], list]:
    """Return the patches, in the raster's pixel coordinates, and their values.

    Class codes are written to a compressed in-memory file, which GDAL polygonizes row by row.
    """
    values = [0]
    profile = {"driver": "GTiff", "count": 1, "dtype": "uint8", "compress": "packbits"}
    # A half-pixel shift, undone below, prevents an identity transform, which GDAL ignores.
    transform = Affine.translation(window.col_off + 0.5, window.row_off)
    placement = {"width": window.width, "height": window.height, "transform": transform}
    with rasterio.MemoryFile() as memory_file:
        with memory_file.open(**profile, **placement) as file:
            corner_count = 0
            for top, strip in _iterate_strips(layer, window):
                values += sorted(set(pd.unique(strip.ravel()).tolist()) - set(values))
                check_class_count(values[1:], layer.store.name)
                codes = pd.Index(values).get_indexer(strip.ravel()).reshape(strip.shape)
                # Counted before polygonizing, which cannot be interrupted.
                corners = np.diff(np.diff(codes.astype(np.int16)), axis=0)
                corner_count += int(np.count_nonzero(corners))
                if corner_count > MAX_RASTER_CORNERS:
                    raise InputError(
                        f"The patches of {layer.store.name} have more than the limit of "
                        f"{MAX_RASTER_CORNERS:,} corners. Keep a sample of its fields, and set "
                        "the rest to 0."
                    )
                file.write(codes.astype(np.uint8), 1, window=Window(0, top, *codes.shape[::-1]))
        with memory_file.open() as file:
            band = rasterio.band(file, 1)
            patches = [
                (shapely.geometry.shape(outline), values[int(code)])
                for outline, code in rasterio.features.shapes(band, mask=band, connectivity=8)
            ]
    outlines = shapely.transform([patch for patch, _ in patches], lambda xy: xy - (0.5, 0))
    return list(outlines), [value for _, value in patches]


def _iterate_strips(layer: SourceLayer, window: Window) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the row offset in `window` and the values of each strip, with nodata as 0."""
    rows, cols = window.toslices()
    height = max(_PIXELS_PER_STRIP // window.width, 1)
    with layer.store.open() as read_window:
        for top in range(rows.start, rows.stop, height):
            strip_rows = slice(top, min(top + height, rows.stop))
            strip = read_window([layer.position], (strip_rows, cols))[0]
            yield top - rows.start, np.where((strip == layer.nodata) | np.isnan(strip), 0, strip)
