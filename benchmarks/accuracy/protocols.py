"""Surveys that do not represent the scored parcels: another district, season, swath or year.

The series are real. The layout, the sowing gradient and the swath edge are simulated.
"""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.accuracy.transects import Transect

MIN_CLASS_SIZE = 25
MAX_DELAY_DAYS = 40
_FIELDS_PER_CLASS = 10
_MAX_PARCEL_COUNT = 2400  # in a scenario, so half of it in each of two districts or years


@dataclass(frozen=True, eq=False)
class Scenario:
    """`source` is mapped from its surveyed parcels, and `target` is scored."""

    source: Transect
    survey_mask: np.ndarray
    target: Transect  # if it is not `source`, it is labelled by ``apply``
    test_mask: np.ndarray


def build_district_scenario(west, east, seed, hidden_class=None):
    """Survey `west` and score `east`. `hidden_class` is removed from `west`."""
    west, east = _sample_common_classes(west, east, seed)
    west = west.select_parcels(west.labels != hidden_class)
    scene = west.append_parcels(east)
    is_east = np.arange(len(scene)) >= len(west)
    return Scenario(scene, _sample_survey(scene, ~is_east, seed), scene, is_east)


def build_gradient_scenario(table, seed):
    """Delay the season linearly eastwards; survey the western sixth, score the eastern third."""
    scene = table.shuffle_parcels(_MAX_PARCEL_COUNT, seed)
    easting, series = np.linspace(0, 1, len(scene)), scene.fill_gaps()
    steps, delays = np.arange(series.shape[2]), easting * MAX_DELAY_DAYS / scene.step_days
    for parcel, band in np.ndindex(series.shape[:2]):
        series[parcel, band] = np.interp(steps - delays[parcel], steps, series[parcel, band])
    scene = replace(scene, series=series.transpose(0, 2, 1))
    return Scenario(scene, _sample_survey(scene, easting < 1 / 6, seed), scene, easting > 2 / 3)


def build_swath_scenario(table, seed):
    """Survey the western half, and score the eastern half, which lacks every second date."""
    scene = table.shuffle_parcels(_MAX_PARCEL_COUNT, seed)
    is_east = np.arange(len(scene)) >= len(scene) // 2
    is_missing = np.outer(is_east, np.arange(scene.series.shape[1]) % 2 == 0)
    scene = replace(scene, series=np.where(is_missing[..., None], np.nan, scene.series))
    return Scenario(scene, _sample_survey(scene, ~is_east, seed), scene, is_east)


def build_year_scenario(source, target, seed):
    """Survey `source` at random, and score all of `target`."""
    source, target = _sample_common_classes(source, target, seed)
    survey_mask = _sample_survey(source, np.ones(len(source), bool), seed)
    return Scenario(source, survey_mask, target, np.ones(len(target), bool))


PROTOCOLS = {
    "district": build_district_scenario,
    "gradient": build_gradient_scenario,
    "swath": build_swath_scenario,
    "year": build_year_scenario,
}


def find_common_classes(*tables):
    """Return the classes with at least `MIN_CLASS_SIZE` parcels in every table."""
    return [
        label
        for label in np.unique(tables[0].labels)
        if all(np.sum(table.labels == label) >= MIN_CLASS_SIZE for table in tables)
    ]


def _sample_common_classes(first, second, seed):
    classes = find_common_classes(first, second)
    tables = (table.select_parcels(np.isin(table.labels, classes)) for table in (first, second))
    return [table.shuffle_parcels(_MAX_PARCEL_COUNT // 2, seed) for table in tables]


def _sample_survey(scene, candidate_mask, seed):
    """Return a mask of up to `_FIELDS_PER_CLASS` random candidates of each class."""
    rng, indices = np.random.default_rng(seed), np.arange(len(scene))
    surveyed = [
        rng.permutation(indices[candidate_mask & (scene.labels == label)])[:_FIELDS_PER_CLASS]
        for label in np.unique(scene.labels)
    ]
    return np.isin(indices, np.concatenate(surveyed))
