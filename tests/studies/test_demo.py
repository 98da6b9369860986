"""The demo's choice of output directory, and its recovery from interruptions."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from fieldlink.cli import main
from fieldlink.errors import InputError
from fieldlink.studies import demo, simulate_scene


class SimulatedCrashError(Exception):
    pass


def raise_crash(*args, **kwargs):
    raise SimulatedCrashError


@pytest.fixture(autouse=True)
def _stub_mapping(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "preload_workers", nullcontext)
    monkeypatch.setattr(demo, "map_scene", raise_crash)
    small_scene = partial(simulate_scene, shape=(128, 128), n_dates=12, n_bands=2)
    monkeypatch.setattr(demo, "simulate_scene", small_scene)


def run_until_crash(output_directory):
    with pytest.raises(SimulatedCrashError):
        demo.run_demo(output_directory)


def test_retry_after_interrupted_simulation_writes_a_complete_scene(monkeypatch):
    def write_partial_scene(directory):
        (directory / "cube").mkdir(parents=True)
        raise_crash()

    with monkeypatch.context() as patch:
        patch.setattr(demo, "simulate_scene", write_partial_scene)
        run_until_crash(Path("out"))
    assert demo.is_available_for_demo(Path("out"))
    run_until_crash(Path("out"))
    assert len(list(Path("out/simulated/cube").glob("*.tif"))) == 12


def test_retry_keeps_user_files_and_removes_its_state(monkeypatch):
    run_until_crash(Path("out"))
    user_files = [Path("out/notes.txt"), Path("out/simulated/cube/notes.txt")]
    for path in user_files:
        path.write_text("user data")
    assert demo.is_available_for_demo(Path("out"))
    monkeypatch.setattr(demo, "map_scene", lambda *args, **kwargs: None)
    monkeypatch.setattr(demo, "score_demo", lambda result, scene: scene.truth.read_bytes())
    demo.run_demo(Path("out"))
    assert [path.read_text() for path in user_files] == ["user data"] * 2
    assert {path.name for path in Path("out").iterdir()} == {"notes.txt", "simulated"}


def test_directory_of_a_running_demo_is_unavailable(monkeypatch):
    def start_second_demo(*args, out, **kwargs):
        assert not demo.is_available_for_demo(out)
        demo.run_demo(out)

    monkeypatch.setattr(demo, "map_scene", start_second_demo)
    with pytest.raises(InputError, match="Another demo"):
        demo.run_demo(Path("out"))


def test_default_directory_skips_user_data_and_completed_demos(monkeypatch):
    Path("fieldlink-demo/simulated").mkdir(parents=True)
    run_until_crash(Path("fieldlink-demo-2"))
    Path("fieldlink-demo-2/summary.json").touch()
    run_until_crash(Path("fieldlink-demo-3"))

    selected = []

    def record_directory(output_directory, map_function):
        selected.append(output_directory)
        raise InputError("Stopped by the test.")

    monkeypatch.setattr(demo, "run_demo", record_directory)
    main(["demo"])
    assert main(["demo", "--out", "fieldlink-demo"]) == 2
    assert selected == [Path("fieldlink-demo-3")]
