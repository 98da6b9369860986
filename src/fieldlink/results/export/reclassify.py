"""Reclassification of a run's rasters to another legend, and sieving of small patches."""

from collections.abc import Callable
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import rasterio.features
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.windows import Window, subdivide

from fieldlink.errors import InputError
from fieldlink.results.export.merged_confidence import ConfidenceConversion
from fieldlink.results.legend.entries import Legend, build_lookup_table, index_by_member
from fieldlink.results.raster.areas import AreaAccumulator, ClassArea, PixelAreas
from fieldlink.results.raster.cog import CogWriter
from fieldlink.results.raster.layers import OutputRaster, build_output_rasters
from fieldlink.results.raster.zarr import ZarrWriter
from fieldlink.results.run.reader import RunReader, StagedRun
from fieldlink.results.run.record import get_decimation_slices


def reclassify_rasters(run: StagedRun, legend: Legend, min_area: float | None) -> list[ClassArea]:
    """Write the rasters that change into the directory of `run`, and return the new areas."""
    grid, directory, preview = run.grid, Path(run.directory), run.preview
    table = build_lookup_table(run.entries, legend)
    is_surveyed = np.isin(np.arange(legend[-1].value + 1), [e.value for e in legend if e.surveyed])
    min_pixels = compute_min_patch_pixels(min_area, grid)
    rasters = {layer.name: layer for layer in build_output_rasters(legend, probabilities=True)}
    areas = AreaAccumulator(grid, legend)
    conversion = ConfidenceConversion.from_run(run, legend)
    # `run` itself would read a Zarr store that is partly rewritten.
    stored = RunReader(run.raster_directory, run.summary)
    with ExitStack() as stack:
        temp_dir = Path(stack.enter_context(TemporaryDirectory(prefix=".sieve-", dir=directory)))
        names = [name for name in ("labels", "likeliest") if run.has_layer(name)]
        readers = {
            name: _make_sieved_reader(stored, name, table, min_pixels, temp_dir) for name in names
        }
        names += ["confidence"] if conversion or min_pixels > 1 else []
        writers = {name: _create_writer(run, rasters[name]) for name in names}
        for writer in writers.values():
            stack.enter_context(writer)
        for window in run.list_strips():
            blocks = {name: read(window) for name, read in readers.items()}
            labels = blocks["labels"]
            if "likeliest" in blocks:
                blocks["likeliest"] = np.where(is_surveyed[labels], labels, blocks["likeliest"])
            if "confidence" in writers:
                old_labels = stored.read_window("labels", window)
                confidence = stored.read_window("confidence", window)
                if conversion:
                    confidence = conversion.convert_block(old_labels, confidence)
                # A sieved pixel's new class has at most the complement of the old probability.
                complement = np.minimum(confidence, 1 - confidence)
                blocks["confidence"] = np.where(labels == table[old_labels], confidence, complement)
            for name, values in blocks.items():
                writers[name].write_block(window, values)
            areas.add_block(window, labels)
            source, target = get_decimation_slices(grid.shape.yx, preview.MAX_SIZE, window)
            preview.labels[target] = labels[source]
            if "confidence" in blocks:
                preview.confidence[target] = preview.quantize_confidence(
                    blocks["confidence"][source]
                )
    preview.save(directory / "record")
    if run.has_layer("probabilities"):
        _sum_probabilities(run, legend, rasters["probabilities"])
    return areas.to_records()


def compute_min_patch_pixels(min_area: float | None, grid: GeoBox) -> int:
    """Convert `min_area` from hectares to pixels, with 0.5% tolerance for the CRS's scale error."""
    pixel_area = PixelAreas(grid).compute_centre_area() / 10_000
    pixel_count = ceil(0.995 * min_area / pixel_area) if min_area else 0
    if pixel_count > min(grid.height * grid.width / 4, 2**30):
        raise InputError(
            f"--min-area {min_area:g} is in hectares, and the whole map has only "
            f"{pixel_area * grid.height * grid.width:,.0f}. Lower it."
        )
    return pixel_count


def _create_writer(run: StagedRun, layer: OutputRaster) -> CogWriter | ZarrWriter:
    if run.summary.settings["format"] == "zarr":
        return ZarrWriter(run.location, layer, run.grid)
    return CogWriter(Path(run.directory), layer, run.grid)


def _make_sieved_reader(
    run: RunReader, name: str, table: NDArray, min_pixels: int, parent: Path
) -> Callable[[tuple[slice, slice]], NDArray]:
    """Return a window reader of the reclassified raster, sieved whole on disk to avoid seams."""
    if min_pixels <= 1:
        return lambda window: table[run.read_window(name, window)]
    recoded, valid, sieved = (
        np.memmap(parent / f"{name}-{index}", dtype, "w+", shape=run.grid.shape.yx)
        for index, dtype in enumerate((table.dtype.name, "uint8", table.dtype.name))
    )
    for window in run.list_strips():
        recoded[window] = table[run.read_window(name, window)]
        valid[window] = recoded[window] > 0
    rasterio.features.sieve(recoded, min_pixels, out=sieved, mask=valid)
    return lambda window: np.array(sieved[window])


def _sum_probabilities(run: StagedRun, legend: Legend, layer: OutputRaster) -> None:
    entries, classes = index_by_member(legend), [entry for entry in legend if entry.surveyed]
    bands = [entries[entry.members[0]] for entry in run.entries if entry.surveyed]
    with _create_writer(run, layer) as writer, run.open_layer(layer.name) as dataset:
        for window in subdivide(Window(0, 0, dataset.width, dataset.height), 512, 512):
            values = dataset.read(window=window)
            sums = np.stack([values[[b == entry for b in bands]].sum(axis=0) for entry in classes])
            block = layer.encode_values(sums.clip(0, 1), values[0] >= 0)
            writer.write_block(window.toslices(), block)
