"""Sample the pixels that represent each field."""

import numpy as np
import shapely

from fieldlink.survey.limits import PIXELS_PER_FIELD
from fieldlink.survey.rasterize import run_length
from fieldlink.survey.rasterize.fields import Fields
from fieldlink.survey.rasterize.run_length import OWNER_STRIDE, ROW_STRIDE, RunLengthMask, pack_keys
from fieldlink.survey.rasterize.scanlines import compute_coverage

_MIN_RELATIVE_COVERAGE = 0.8
_BATCH_SIZE = 4096  # fields; bounds the memory of the per-pixel steps
_PLASTIC_NUMBER = 1.324717957244746
_DRAW_COUNT = 2 * PIXELS_PER_FIELD

# Roberts' R2 sequence: it starts at the centre of the unit square, and every prefix is uniform.
_R2_ROWS, _R2_COLUMNS = (0.5 + np.arange(_DRAW_COUNT) / _PLASTIC_NUMBER ** np.c_[[1, 2]]) % 1


def sample_fields(fields: Fields, shape: tuple[int, int]) -> np.ndarray:
    """Return the keys of the sampled pixels, sorted by field. No pixel is sampled twice."""
    field_count, owner = len(fields), fields.pixels.owner
    has_class = fields.label[owner] >= 0
    by_class = fields.pixels[has_class].assign_owner(fields.label[owner[has_class]]).merge_runs()
    labelled = by_class.assign_owner(0).merge_runs()
    conflicts = by_class.assign_owner(0).merge_runs(depth=2)

    is_polygon = shapely.is_geometry(fields.polygon)
    core = fields.pixels[is_polygon[owner]].erode_mask()
    thin_fields = np.flatnonzero(is_polygon & (core.count_pixels(field_count) == 0))
    core, inner_core = core.subtract_mask(conflicts), core.erode_mask().subtract_mask(conflicts)
    is_large = inner_core.count_pixels(field_count) >= PIXELS_PER_FIELD
    candidates = inner_core[is_large[inner_core.owner]] + core[~is_large[core.owner]]
    candidates += fields.pixels[~is_polygon[owner]].subtract_mask(conflicts)

    for start in range(0, len(thin_fields), _BATCH_SIZE):
        batch = thin_fields[start : start + _BATCH_SIZE]
        keys, coverage = compute_coverage(fields.polygon[batch], shape)
        keys = pack_keys(batch[keys // OWNER_STRIDE], 0, keys % OWNER_STRIDE)
        # A field between two scan lines has no coverage, so add the pixel that contains it.
        keys = np.r_[keys, pack_keys(batch, 0, fields.first_pixel[batch])]
        coverage = np.r_[coverage, np.zeros(len(batch))]
        labels, pixels = fields.label[keys // OWNER_STRIDE], keys % OWNER_STRIDE
        matches_class = (labels < 0) | by_class.has_keys(pack_keys(labels, 0, pixels))
        usable = (matches_class | ~labelled.has_keys(pixels)) & ~conflicts.has_keys(pixels)
        candidates += RunLengthMask.from_keys(_filter_by_coverage(keys[usable], coverage[usable]))

    candidates = candidates.merge_runs()
    batch_starts = np.searchsorted(candidates.owner, np.arange(0, field_count, _BATCH_SIZE))
    batches = np.split(np.arange(len(candidates.start)), batch_starts[1:])
    keys = np.concatenate([_sample_evenly(candidates[batch]) for batch in batches])
    return _deduplicate_pixels(keys, fields)


def _filter_by_coverage(keys: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    owners, owner_indices = np.unique(keys // OWNER_STRIDE, return_inverse=True)
    max_coverage = np.zeros(len(owners))
    np.maximum.at(max_coverage, owner_indices, coverage)
    return keys[coverage >= _MIN_RELATIVE_COVERAGE * max_coverage[owner_indices]]


def _sample_evenly(mask: RunLengthMask) -> np.ndarray:
    """Return up to `PIXELS_PER_FIELD` keys per owner, ordered so that every prefix is uniform."""
    offsets = np.r_[0, np.cumsum(mask.stop - mask.start)]  # a rank indexes the pixels of all runs

    def find_runs(ranks: np.ndarray) -> np.ndarray:
        return np.searchsorted(offsets, ranks, side="right") - 1

    def find_rank_ranges(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = offsets[np.searchsorted(groups, groups)]
        return start, offsets[np.searchsorted(groups, groups, side="right")] - start

    # The unit square maps to a field with equal area for each pixel: one coordinate selects
    # the row, weighted by its pixel count, and the other selects the column in that row.
    start, area = np.unique(np.stack(find_rank_ranges(mask.owner)), axis=1)
    row_start, row_area = find_rank_ranges(mask.start // ROW_STRIDE)
    runs = find_runs(start[:, None] + (area[:, None] * _R2_ROWS).astype(np.int64))
    draws = row_start[runs] + (row_area[runs] * _R2_COLUMNS).astype(np.int64)

    # Draws repeat in a small field, so all its pixels are appended as a fallback.
    _, fallback = run_length.expand_ranges(start, start + np.where(area <= _DRAW_COUNT, area, 0))
    ranks = np.r_[draws.ravel(), fallback]
    ranks = ranks[np.sort(np.unique(ranks, return_index=True)[1])]
    runs = find_runs(ranks)
    keys = mask.start[runs] + ranks - offsets[runs]
    keys = keys[np.argsort(keys // OWNER_STRIDE, kind="stable")]
    positions = np.arange(len(keys)) - np.searchsorted(keys // OWNER_STRIDE, keys // OWNER_STRIDE)
    return keys[positions < PIXELS_PER_FIELD]


def _deduplicate_pixels(keys: np.ndarray, fields: Fields) -> np.ndarray:
    """Assign a pixel that several fields sampled to the smallest; drop it if classes differ."""
    field_indices, pixels = np.divmod(keys, OWNER_STRIDE)
    labels = fields.label[field_indices]
    order = np.lexsort((fields.area[field_indices], labels < 0, pixels))
    selected = order[np.searchsorted(pixels[order], pixels)]
    keep_mask = selected == np.arange(len(keys))
    keep_mask[selected[(labels >= 0) & (labels != labels[selected])]] = False
    return keys[keep_mask]
