"""Metrics for the effect of tiling on a label raster."""

import numpy as np
import rasterio


def compute_seam_ratio(labels, tile_size):
    """Divide the label change rate at tile borders by the rate 2 and 3 pixels from them."""
    border_rates, nearby_rates = [], []
    for image in (labels, labels.T):
        change_rates = (image[1:] != image[:-1]).mean(axis=1)
        borders = np.arange(tile_size, len(image) - 3, tile_size) - 1
        border_rates.append(change_rates[borders].mean())
        nearby_rates.append(change_rates[borders[:, None] + [-3, -2, 2, 3]].mean())
    return sum(border_rates) / sum(nearby_rates)


def compute_agreement(first, second):
    """Return the fraction of equal labels, over pixels with a surveyed class in either result."""
    first_labels, second_labels = read_labels(first), read_labels(second)
    class_count = sum(entry["surveyed"] for entry in first.summary["legend"])
    mask = (np.minimum(first_labels, second_labels) <= class_count) & (first_labels > 0)
    return np.mean((first_labels == second_labels)[mask])


def read_labels(result):
    with rasterio.open(result.labels) as raster:
        return raster.read(1)
