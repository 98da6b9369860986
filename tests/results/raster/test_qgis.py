import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fieldlink
from fieldlink.cli import main
from fieldlink.pipeline.relabelling import relabel
from fieldlink.results.legend.colours import to_hex
from fieldlink.results.run.reader import RunReader
from tests.support.runs import read_raster, use_single_thread_cluster

PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")


@pytest.fixture
def assert_qgis_renders(tmp_path):
    environment = {"QT_QPA_PLATFORM": "offscreen", "HOME": str(tmp_path), "LANG": "C.UTF-8"}
    probe = [PYTHON, "-c", "import qgis"]
    if not Path(PYTHON).exists() or subprocess.call(probe, env=environment):
        pytest.skip("QGIS is not installed")

    def assert_renders(result, *names):
        paths = [result.folder.absolute() / name for name in names]
        command = [PYTHON, Path(__file__).with_name("qgis_render.py"), *paths]
        legends = json.loads(subprocess.check_output(command, env=environment, timeout=120))
        colours = np.full((RunReader.open(result).entries[-1].value + 1, 3), 255)
        colours[list(result.legend)] = [entry.colour for entry in RunReader.open(result).entries]
        for path in paths:
            layer = "likeliest" if path.stem == "likeliest" else "labels"
            entries = [
                entry
                for entry in RunReader.open(result).entries
                if entry.surveyed or layer == "labels"
            ]
            assert legends[str(path)] == [[e.name, to_hex(e.colour)] for e in entries]
            rendered = np.array(Image.open(f"{path}.png").convert("RGB"))[2::5, 2::5]
            np.testing.assert_array_equal(rendered, colours[read_raster(result, layer)])

    return assert_renders


def test_qgis_renders_special_characters_and_non_contiguous_values(
    assert_qgis_renders, run, working_directory
):
    (working_directory / "legend.csv").write_text("class,name,colour\ngrassland,woodland,#123456\n")
    result = relabel(run, legend="legend.csv", polygons=True, out="out")
    assert_qgis_renders(result, "labels.tif", "likeliest.tif", "polygons.gpkg")


def test_qgis_renders_demo(assert_qgis_renders, tmp_path):
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    assert_qgis_renders(fieldlink.Result.open(tmp_path / "demo"), "labels.tif", "likeliest.tif")


def test_qgis_renders_fergana(assert_qgis_renders, real_data, tmp_path):
    directory, options = real_data / "fergana_ndvi", {"label": "crop", "dates": "steps"}
    with use_single_thread_cluster():
        result = fieldlink.map_scene(
            directory, directory / "fieldData.gpkg", out=tmp_path / "a", **options
        )
    assert_qgis_renders(result, "labels.tif")
