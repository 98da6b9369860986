"""Smoke test of the benchmarks, which are too slow to run in the test suite."""

import importlib
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.accuracy import protocols, transfer, transfer_trials
from benchmarks.accuracy.ablation import ABLATIONS, NO_DENOISING
from benchmarks.accuracy.transects import Transect
from fieldlink.cluster._collaborative.parameters import CollaborativeParameters
from fieldlink.cluster._regional.shift_field import ShiftField
from fieldlink.constraints import Constraints
from fieldlink.distance import DTW
from fieldlink.pipeline import scene
from fieldlink.pipeline.stages.align import align_sample
from fieldlink.pipeline.stages.anchors import Anchors
from fieldlink.pipeline.stages.cluster_tile import cluster_sample
from fieldlink.pipeline.stages.merge import merge_exemplars
from fieldlink.pipeline.stages.method import ClusteringMethod
from fieldlink.pipeline.stages.regions import RegionGrid
from fieldlink.settings import MethodSettings
from tests.support.clustering import make_seasonal_series
from tests.support.runs import use_single_thread_cluster

ROOT = Path(__file__).parents[1]
OPTIONAL_PACKAGES = {"aeon", "dtaidistance", "tslearn"}
MODULE_NAMES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "benchmarks").rglob("*.py")
    if path.stem != "__init__"
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_is_importable(module_name):
    try:
        importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_PACKAGES:
            raise
        pytest.skip(f"{error.name} is not installed")


@cache
def compute_memberships(parameters):
    """Cluster and merge a scene of one region, whose first 40 pixels are surveyed."""
    X, y = make_seasonal_series(600, noise=0.3)
    y[0] = y[1]  # a label error, for the denoising to correct
    pixels = np.argwhere(np.ones((30, 20)))
    anchors = Anchors(X[:40], np.arange(40), Constraints.build(40, y[:40]), pixels[:40])
    regions = RegionGrid((30, 20), (30, 20), divisions=(1, 1), pixel_metres=(10, 10))
    method = ClusteringMethod(MethodSettings(), DTW(1), regions, tuple(range(11)), parameters)
    tile_sample = X[40:], pixels[40:], np.arange(560, dtype=np.uint64)
    exemplars = cluster_sample(tile_sample, 0, anchors, method)
    sample = align_sample(anchors, exemplars, ShiftField(), method)
    return merge_exemplars(sample, np.arange(40) % 3, method)[1].memberships


@pytest.mark.parametrize("ablation", [*ABLATIONS.values(), NO_DENOISING], ids=[*ABLATIONS, "noise"])
def test_ablation_changes_settings_anchors_or_memberships(ablation):
    if ablation.options:
        assert MethodSettings.from_options(ablation.options) != MethodSettings()
    elif not ablation.max_one_anchor_per_field:
        default_memberships = compute_memberships(CollaborativeParameters())
        assert not np.array_equal(compute_memberships(ablation.parameters), default_memberships)


def make_transect(seed=0):
    X, y = make_seasonal_series(100, seed)
    return Transect(X, np.array(list("abcd"))[y], step_days=16)


def test_overridden_parameters_reach_map_and_apply():
    parameters = CollaborativeParameters(estimate_shift=False)
    scenario = protocols.build_year_scenario(make_transect(0), make_transect(1), seed=0)
    with (
        use_single_thread_cluster(),
        transfer_trials.override_parameters(parameters),
        mock.patch.object(scene, "cluster_tiles", wraps=scene.cluster_tiles) as cluster_tiles,
    ):
        parcels, _ = transfer_trials.map_scenario(scenario)
    jobs = [call.args[0] for call in cluster_tiles.call_args_list]
    assert [job.method.parameters for job in jobs] == [parameters, parameters]
    assert (parcels["likeliest"] == parcels["truth"]).mean() > 0.9


def test_hidden_class_is_only_in_the_scored_district():
    scenario = protocols.build_district_scenario(make_transect(0), make_transect(1), 0, "b")
    labels = scenario.source.labels
    assert set(labels[~scenario.test_mask]) == set(labels[scenario.survey_mask]) == set("acd")
    assert set(labels[scenario.test_mask]) == set("abcd")
    assert not (scenario.survey_mask & scenario.test_mask).any()


def test_transfer_studies_share_the_default_draws(monkeypatch, capsys):
    def run_draws(trial, draws):
        columns = ["forest_f1"]
        if trial is not transfer_trials.score_random_forest:
            columns = transfer.SCORE_TITLES.keys() - columns
        return pd.DataFrame(0.5, pd.MultiIndex.from_frame(pd.DataFrame(draws)), list(columns))

    monkeypatch.setattr(transfer, "load_cases", lambda _: {"year": {"first case": []}})
    runner = mock.Mock(draw_count=2, **{"run_draws.side_effect": run_draws})
    transfer.report_protocols(runner)
    transfer.report_ablations(runner)
    trials = [call.args[0] for call in runner.run_draws.call_args_list]
    assert trials.count(transfer_trials.score_map) == 1
    assert "| Default | 0.500 | 0.500 |" in capsys.readouterr().out
