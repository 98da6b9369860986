"""The geometry of a simulated scene, in pixel coordinates: parcels and smooth random fields."""

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window
from scipy import sparse

_SUBPIXELS = 3  # per side; odd, so that one subpixel is at the pixel's centre


def divide_into_parcels(
    shape: tuple[int, int], typical_area: float, rng: np.random.Generator
) -> np.ndarray:
    """Partition the scene into polygons by recursively splitting a rotated square."""
    scene = shapely.box(0, 0, shape[1], shape[0])
    angles = rng.uniform(0.1, 0.6) + np.arange(4) * np.pi / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    quads = (np.array(shape[::-1]) / 2 + np.hypot(*shape) * directions)[None]
    parcels = []
    while len(quads):
        polygons = shapely.polygons(quads)
        in_scene = shapely.intersects(polygons, scene)
        max_area = typical_area * rng.lognormal(0.3, 0.6, len(quads))
        is_small = shapely.area(polygons) < max_area
        parcels.append(shapely.intersection(polygons[in_scene & is_small], scene))
        quads = _split_quadrilaterals(quads[in_scene & ~is_small], rng)
    return np.concatenate(parcels)


def _split_quadrilaterals(quads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split each quadrilateral along a slightly skewed line, usually across its longer sides."""
    sides = np.linalg.norm(np.roll(quads, -1, axis=1) - quads, axis=2)
    elongation = (sides[:, 0] + sides[:, 2]) / (sides[:, 1] + sides[:, 3])
    is_rotated = elongation < rng.lognormal(0, 0.4, len(quads))
    quads = np.where(is_rotated[:, None, None], np.roll(quads, 1, axis=1), quads)
    a, b, c, d = quads.swapaxes(0, 1)
    fraction = rng.uniform(0.35, 0.65, (len(quads), 1))
    skew = rng.uniform(-0.04, 0.04, (len(quads), 1))
    on_ab, on_dc = a + (fraction + skew) * (b - a), d + (fraction - skew) * (c - d)
    return np.concatenate([np.stack([a, on_ab, on_dc, d], 1), np.stack([on_ab, b, c, on_dc], 1)])


def compute_parcel_fractions(
    parcels: shapely.STRtree, window: Window
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """Return the parcel indices in `window`, their pixel fractions, and the parcel at centres."""
    height, width, scale = window.height, window.width, _SUBPIXELS
    left, top = window.col_off, window.row_off
    indices = np.sort(parcels.query(shapely.box(left, top, left + width, top + height)))
    subpixels = rasterize(
        zip(parcels.geometries[indices], range(len(indices)), strict=True),
        out_shape=(height * scale, width * scale),
        transform=Affine(1 / scale, 0, left, 0, 1 / scale, top),
        dtype="int32",
    )
    centres = indices[subpixels[scale // 2 :: scale, scale // 2 :: scale]]
    by_pixel = subpixels.reshape(height, scale, width, scale).swapaxes(1, 2).flatten()
    offsets = np.arange(0, subpixels.size + 1, scale * scale)
    weights = np.full(subpixels.size, 1 / scale**2, np.float32)
    fractions = sparse.csr_array((weights, by_pixel, offsets), shape=(height * width, len(indices)))
    fractions.sum_duplicates()
    return indices, fractions, centres


class RandomField:
    """A smooth, nearly standard normal field: a sum of waves, evaluated per window."""

    def __init__(self, wavelength: float, rng: np.random.Generator, wave_count: int = 32) -> None:
        wavenumbers = 2 * np.pi / (wavelength * rng.lognormal(0, 0.7, wave_count))
        self._wave_vectors = wavenumbers * np.exp(2j * np.pi * rng.random(wave_count))
        magnitudes = wavenumbers**-0.5
        magnitudes *= np.sqrt(2) / np.linalg.norm(magnitudes)
        self._amplitudes = magnitudes * np.exp(2j * np.pi * rng.random(wave_count))

    def evaluate_window(self, window: Window) -> np.ndarray:
        """Return the pixel values of `window` in row-major order."""
        rows, columns = (np.arange(*span) for span in window.toranges())
        row_terms = np.exp(1j * np.outer(rows, self._wave_vectors.imag)) * self._amplitudes
        column_terms = np.exp(1j * np.outer(self._wave_vectors.real, columns))
        return (row_terms @ column_terms).real.astype(np.float32).ravel()
