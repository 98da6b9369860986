"""Compare run-length masks and scan-line rasterization with dense rasters."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import rasterize
from scipy.ndimage import binary_erosion

from fieldlink.survey.rasterize.run_length import (
    OWNER_STRIDE,
    ROW_STRIDE,
    RunLengthMask,
    expand_ranges,
    pack_keys,
)
from fieldlink.survey.rasterize.scanlines import compute_coverage, rasterize_polygons

SHAPE = (12, 15)
generators = st.integers(0, 10_000).map(np.random.default_rng)


def encode_masks(masks):
    return RunLengthMask.from_keys(pack_keys(*np.nonzero(masks))).merge_runs()


def decode_keys(keys, owner_count, values=True):
    masks = np.zeros((owner_count, *SHAPE))
    masks[keys // OWNER_STRIDE, keys % OWNER_STRIDE // ROW_STRIDE, keys % ROW_STRIDE] = values
    return masks


def decode_runs(runs, owner_count):
    return decode_keys(expand_ranges(runs.start, runs.stop)[1], owner_count)


def make_polygons(rng):
    return shapely.make_valid(
        shapely.polygons(rng.uniform(-4, 18, (3, 7, 2))), method="structure", keep_collapsed=False
    )


@given(generators)
def test_set_operations_match_dense_masks(rng):
    masks, excluded = rng.random((3, *SHAPE)) < 0.85, rng.random((1, *SHAPE)) < 0.4
    runs = encode_masks(masks)
    eroded = binary_erosion(masks, np.ones((1, 3, 3)))
    assert (decode_runs(runs.erode_mask(), 3) == eroded).all()
    assert (decode_runs(runs.subtract_mask(encode_masks(excluded)), 3) == (masks & ~excluded)).all()
    assert (
        decode_runs(runs.assign_owner(0).merge_runs(depth=2), 1) == (masks.sum(axis=0) >= 2)
    ).all()
    assert (runs.count_pixels(3) == masks.sum(axis=(1, 2))).all()


@given(generators)
def test_rasterize_polygons_matches_gdal_except_on_boundary(rng):
    shapes = make_polygons(rng)
    for shape, actual in zip(
        shapes, decode_runs(rasterize_polygons(shapes, SHAPE), 3), strict=True
    ):
        rows, cols = np.nonzero(actual != rasterize([shape], SHAPE))
        assert (shape.boundary.distance(shapely.points(cols + 0.5, rows + 0.5)) < 0.003).all()


@given(generators)
def test_coverage_approximates_exact_area(rng):
    shapes = make_polygons(rng)
    keys, coverage = compute_coverage(shapes, SHAPE)
    rows, cols = np.indices(SHAPE)
    exact = shapely.intersection(shapes[:, None, None], shapely.box(cols, rows, cols + 1, rows + 1))
    np.testing.assert_allclose(decode_keys(keys, 3, coverage), shapely.area(exact), atol=1 / 8)
