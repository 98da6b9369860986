"""Matplotlib plots of a run's rasters."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from fieldlink.errors import InputError
from fieldlink.results.raster.layers import DISSIMILARITY_LIMIT
from fieldlink.results.report.colour_scales import (
    DISSIMILARITY_SCALE,
    ColourScale,
    build_shift_scale,
)
from fieldlink.results.report.thumbnails import CONFIDENCE_RAMP
from fieldlink.results.run.reader import RunReader

_LAYER_NAMES = (
    "labels",
    "likeliest",
    "confidence",
    "observations",
    "season_shift",
    "dissimilarity",
)


def plot_layer(run: RunReader, layer: str, ax: Axes | None) -> Axes:
    layers = [name for name in _LAYER_NAMES if run.has_layer(name)]
    if layer not in layers:
        raise InputError(f"{run.directory} has no layer {layer!r}. Give one of {layers}.")
    ax = ax or plt.subplots(figsize=(8, 6), layout="constrained")[1]
    with run.open_layer(layer) as dataset:
        step = -(-max(dataset.shape) // 2048)
        values = dataset.read(1, out_shape=tuple(-(-size // step) for size in dataset.shape))
        nodata = dataset.nodata
    west, south, east, north = run.grid.boundingbox
    extent = west, east, south, north
    if layer == "confidence":
        ramp = LinearSegmentedColormap.from_list(layer, np.divide(CONFIDENCE_RAMP, 255))
        image = ax.imshow(np.ma.masked_less(values, 0), ramp, vmin=0, vmax=1, extent=extent)
        ax.figure.colorbar(image, ax=ax, label="Confidence")
    elif layer == "season_shift":
        shifts = np.ma.masked_equal(values, nodata)
        scale = build_shift_scale(int(shifts.filled(0).min()), int(shifts.filled(0).max()))
        image = _draw_scaled_image(ax, shifts, scale, extent)
        ax.figure.colorbar(image, ax=ax, label="Season shift (days later than the survey)")
    elif layer == "dissimilarity":
        # A colour map's intervals include their lower bound, but the limit itself is validated.
        dissimilarity = np.ma.masked_equal(values, nodata)
        dissimilarity[dissimilarity == DISSIMILARITY_LIMIT] -= 1e-6
        image = _draw_scaled_image(ax, dissimilarity, DISSIMILARITY_SCALE, extent)
        label = f"Dissimilarity (validated up to {DISSIMILARITY_LIMIT})"
        bar = ax.figure.colorbar(image, ax=ax, label=label, extend="max")
        bar.ax.axhline(DISSIMILARITY_LIMIT, color="black")
    elif layer == "observations":
        ax.figure.colorbar(ax.imshow(values, extent=extent), ax=ax, label="Clear dates")
    else:
        entries = [entry for entry in run.entries if entry.surveyed or layer == "labels"]
        table = np.zeros((entries[-1].value + 1, 4))
        table[[e.value for e in entries]] = [(*np.divide(e.colour, 255), 1) for e in entries]
        ax.imshow(table.astype(np.float32)[values], extent=extent, interpolation="nearest")
        legend = ax.legend(
            [Patch(color=table[entry.value]) for entry in entries],
            [entry.name for entry in entries],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            ncols=-(-len(entries) // 24),
        )
        plt.setp(legend.get_texts(), parse_math=False)  # a name may hold dollar signs
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=5)
    return ax


def _draw_scaled_image(
    ax: Axes, values: np.ndarray, scale: ColourScale, extent: tuple[float, float, float, float]
) -> AxesImage:
    colours = ListedColormap(np.divide(scale.colours, 255))
    return ax.imshow(
        values, colours, vmin=scale.low, vmax=scale.high, extent=extent, interpolation="nearest"
    )
