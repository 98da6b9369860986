from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fieldlink
from fieldlink._storage import LocalLocation
from fieldlink.results.export.merged_confidence import compute_group_confidence
from fieldlink.results.raster.layers import build_output_rasters
from fieldlink.results.raster.zarr import ZarrWriter
from fieldlink.results.run.reader import RunReader
from fieldlink.results.run.record import Preview
from fieldlink.results.run.summary import write_summary
from tests.support.runs import make_synthetic_run, read_raster, use_single_thread_cluster


def write_legend(*rows):
    Path("legend.csv").write_text("\n".join(["class,name", *rows]))
    return "legend.csv"


@pytest.fixture(scope="module")
def ambiguous_run(scene, tmp_path_factory):
    """Woodland is surveyed under three names, which no model can tell apart."""
    fields = gpd.read_file(scene.fields)
    is_woodland = fields["crop"] == "woodland"
    fields.loc[is_woodland, "crop"] = np.resize(["oak", "beech", "ash"], is_woodland.sum())
    options = {"label": "crop", "cloud": "CLOUD", "probabilities": True, "report": False}
    with use_single_thread_cluster():
        return fieldlink.map_scene(scene.cube, fields, out=tmp_path_factory.mktemp("a"), **options)


@pytest.mark.parametrize("has_classes", [True, False])
def test_confidence_of_singleton_groups_equals_that_of_the_labeller(reader, has_classes):
    labeller = reader.model.labeller
    labeller = labeller if has_classes else replace(labeller, n_classes=0)
    scores = np.random.default_rng(0).normal(0, 0.7, (labeller.n_scores, 500)).astype(np.float32)
    confidence = compute_group_confidence(labeller, scores, np.arange(labeller.n_scores - 2))
    assert_allclose(confidence, labeller.predict_labels(scores).confidence, atol=1e-5)


def test_merging_an_unsurveyed_entry_removes_the_novelty_limit(reader):
    labeller = reader.model.labeller
    scores = np.zeros((labeller.n_scores, 2), np.float32)
    scores[0], scores[labeller.n_classes], scores[-2] = 10, 1, [-0.1, 0.1]
    groups = np.arange(labeller.n_scores - 2)
    assert_allclose(compute_group_confidence(labeller, scores, groups), 0.6, atol=0.01)
    groups[labeller.n_classes] = 0
    assert_allclose(compute_group_confidence(labeller, scores, groups), 1, atol=0.01)


def test_merged_confidence_is_the_summed_probability_on_every_route(
    ambiguous_run, scene, working_directory
):
    legend = write_legend("oak,forest", "beech,forest", "ash,forest")
    merged = fieldlink.relabel(ambiguous_run, legend=legend, report=False, out="merged")
    forest = next(value for value, name in merged.legend.items() if name == "forest")
    is_forest = read_raster(merged) == forest
    old, new = (read_raster(result, "confidence") for result in (ambiguous_run, merged))
    with RunReader.open(merged).open_layer("probabilities") as file:
        expected = file.read(file.descriptions.index("forest") + 1)[is_forest].mean()
    assert abs(new[is_forest].mean() - expected) < (expected - old[is_forest].mean()) / 2
    assert_array_equal(new[~is_forest], old[~is_forest])
    assert_array_equal(RunReader.open(merged).preview.confidence, Preview.quantize_confidence(new))

    repeated = fieldlink.relabel(merged, legend=write_legend("forest,trees"), out="repeated")
    assert_array_equal(read_raster(repeated, "confidence"), new)
    with use_single_thread_cluster():
        applied = fieldlink.apply_model(merged, scene.cube, report=False, out="applied")
    assert_allclose(read_raster(applied, "confidence"), new, atol=0.01)

    first = fieldlink.relabel(ambiguous_run, legend=write_legend("oak,beech"), out="first")
    second = fieldlink.relabel(first, legend=write_legend("ash,beech"), out="second")
    assert read_raster(second, "confidence").mean() == pytest.approx(new.mean(), abs=0.005)


def test_format_1_confidence_is_converted_from_the_members(ambiguous_run, working_directory):
    """In format 1, the confidence of a merged entry was that of its likeliest member."""
    legend = write_legend("oak,ash", "beech,ash")
    merged = fieldlink.relabel(ambiguous_run, legend=legend, report=False, out="merged")
    expected, reader = read_raster(merged, "confidence").mean(), RunReader.open(merged)
    (ambiguous_run.folder / "confidence.tif").copy("merged/confidence.tif")
    write_summary(reader.location, reader.summary.replace_sections(format_version=1))
    converted = fieldlink.relabel(merged, polygons=True, report=False, out="converted")
    assert read_raster(converted, "confidence").mean() == pytest.approx(expected, abs=0.005)
    assert converted.summary["format_version"] > 1


def test_zarr_run_of_several_strips_is_reclassified(run, working_directory, monkeypatch):
    monkeypatch.setattr("fieldlink.results.run.reader._STRIP_PIXELS", 1)
    labels = np.resize([1, 2], (600, 8))
    reader = RunReader.open(make_synthetic_run(run, working_directory / "source", labels))
    for raster in build_output_rasters(reader.entries, probabilities=False):
        values = read_raster(reader.directory, raster.name)
        with ZarrWriter(LocalLocation(reader.directory), raster, reader.grid) as writer:
            writer.write_block((slice(0, 600), slice(0, 8)), values)
    settings = reader.summary.settings | {"format": "zarr"}
    write_summary(reader.location, reader.summary.replace_sections(settings=settings))
    legend = write_legend("grassland,woodland")
    merged = fieldlink.relabel(reader.directory, legend=legend, report=False, out="merged")
    assert_array_equal(read_raster(merged), labels)
    assert (read_raster(merged, "confidence") >= 0.75).all()
