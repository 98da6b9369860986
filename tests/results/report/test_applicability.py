import shutil
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import fieldlink
from fieldlink.cluster._regional.alignment import SeasonReference
from fieldlink.pipeline.stages.label.applicability import (
    ApplicabilityAccumulator,
    TileApplicability,
)
from fieldlink.results.report.colour_scales import DISSIMILARITY_SCALE
from fieldlink.results.report.pages import render_report
from tests.support.runs import read_raster, use_single_thread_cluster

LAYER_NAMES = "season_shift", "dissimilarity"


@pytest.mark.parametrize("days", [np.arange(0, 360, 10), np.arange(0, 100, 7)])
def test_tiles_are_counted_exactly_without_nodata(days):
    layers = {
        "labels": np.array([[1, 1, 2], [3, 3, 0]]),
        "dissimilarity": np.float32([[1, 1.5, 0], [0, 2, -1]]),
        "season_shift": np.int16([[-3, 4, 4], [7, 20, -32768]]),
    }
    accumulator = ApplicabilityAccumulator((2, 3))
    for row in (1, 0):
        tile = slice(row, row + 1), slice(0, 3)
        tile_layers = {name: values[tile] for name, values in layers.items()}
        accumulator.add_tile(TileApplicability.from_layers(tile_layers, tile, (2, 3), 2))
    search_limit = SeasonReference(None, None, days).candidate_shifts.max()
    assert accumulator.build_section(days).model_dump() == {
        "unvalidated_fraction": 0.6,
        "dissimilar_fraction": 0.4,
        "unsurveyed_fraction": 0.4,
        "season_shift_days": {"min": -3, "median": 4, "max": 20, "search_limit": search_limit},
    }
    assert_array_equal(accumulator.preview.season_shift, [[-3, 4, 4], [7, 20, np.nan]])


def test_summary_and_plots_match_the_rasters(run, reader):
    is_unsurveyed = read_raster(run) > len(reader.model.classes)
    expected = (is_unsurveyed | (read_raster(run, "dissimilarity") > 1))[read_raster(run) > 0]
    fraction = run.summary["applicability"]["unvalidated_fraction"]
    assert fraction == pytest.approx(expected.mean(), abs=1e-4)
    assert f"apply to <strong>{fraction:.1%}" in run.report.read_text("utf-8")
    for name in LAYER_NAMES:
        plotted = run.plot(name, Figure().subplots()).images[0].get_array()
        np.testing.assert_allclose(plotted, read_raster(run, name), atol=1e-5)


def test_dissimilarity_colour_changes_above_the_limit():
    values = np.array([np.nan, 0, 0.9, 1, 1.03, 50])
    assert DISSIMILARITY_SCALE.compute_indices(values).tolist() == [0, 1, 4, 4, 5, 8]


@pytest.mark.parametrize("max_days", [0, 25])
def test_report_draws_the_shift_unless_it_is_zero(reader, max_days):
    shift = {"min": 0, "median": 0, "max": max_days, "search_limit": 60}
    section = reader.summary.applicability.model_dump() | {"season_shift_days": shift}
    summary = reader.summary.replace_sections(applicability=section)
    html = render_report(replace(reader, summary=summary)).decode()
    assert 'id="dissimilarity"' in html
    assert ('id="season_shift"' in html) == ("+0 to +25 days" in html) == bool(max_days)
    assert ("0 days everywhere" in html) != bool(max_days)


def test_relabel_keeps_both_layers_and_overwrite_removes_them(
    run, scene, working_directory, request
):
    with use_single_thread_cluster():
        zarr_run = fieldlink.apply_model(run, scene.cube, format="zarr", report=False, out="zarr")
    for source in (zarr_run, run):
        sieved = fieldlink.relabel(source, min_area=0.05, report=False, out="out", overwrite=True)
        for name in LAYER_NAMES:
            assert_array_equal(read_raster(sieved, name), read_raster(source, name))
    assert not list(sieved.folder.glob("*.zarr"))

    shutil.copytree(request.config.rootpath / "tests/formats/1/run", "old")
    fieldlink.relabel("old", min_area=0.05, out="out", overwrite=True)
    assert not [path for path in sieved.folder.iterdir() if path.name.startswith(LAYER_NAMES)]
