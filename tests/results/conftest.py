from dataclasses import replace

import geopandas as gpd
import pytest

import fieldlink
from fieldlink.results.run.reader import RunReader
from fieldlink.studies.simulation.scene import simulate_scene
from tests.support.runs import RENAMED_CLASSES, use_single_thread_cluster


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """Two class names need escaping (HTML and a formula). One grassland is mislabelled as maize."""
    directory = tmp_path_factory.mktemp("scene")
    scene = simulate_scene(directory, (120, 120), 12, 2, 5, cloud_cover=0.1, parcel_pixels=120)
    fields = gpd.read_file(scene.fields)
    fields.loc[fields["crop"].eq("grassland").idxmax(), "crop"] = "maize"
    fields.replace({"crop": RENAMED_CLASSES}).to_file(directory / "survey.gpkg")
    return replace(scene, fields=directory / "survey.gpkg")


@pytest.fixture(scope="session")
def run(scene, tmp_path_factory):
    """A run shared by all tests, which must not modify it."""
    options = {"label": "crop", "cloud": "CLOUD", "probabilities": True}
    with use_single_thread_cluster():
        out = tmp_path_factory.mktemp("run")
        return fieldlink.map_scene(scene.cube, scene.fields, out=out, **options)


@pytest.fixture
def reader(run):
    return RunReader.open(run)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
