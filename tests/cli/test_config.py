from datetime import date

import pytest

from fieldlink.cli.config import merge_config_file
from fieldlink.errors import InputError
from fieldlink.settings import ApplySettings, MapSettings


def read_config(directory, text, model=MapSettings, encoding="utf-8", **flags):
    (directory / "run.toml").write_bytes(text.encode(encoding))
    return model.from_options(merge_config_file(directory / "run.toml", model, flags))


@pytest.mark.parametrize(
    "text",
    [
        "label = 'Blé'\nbands = ['red', 'nir']\nstart = 2023-03-01\ntile_size = 500",
        '\ufeffLabel = "Blé"\r\nBANDS = "red, nir"\r\nstart = "2023-03-01"\r\ntile-size = "500"',
        "label = 'Blé' # crop\nbands = ['red,nir']\nstart = 20230301\ntile-size = 500.0",
    ],
)
def test_equivalent_toml_spellings_are_parsed(tmp_path, text):
    expected = MapSettings(label="Blé", bands=("red", "nir"), start=date(2023, 3, 1), tile_size=500)
    assert read_config(tmp_path, text) == expected


def test_flags_override_file_and_unused_options_are_ignored(tmp_path):
    settings = read_config(
        tmp_path, "label = 'crop'\nstep = 5\nbands = 'red'", ApplySettings, step=10
    )
    assert (settings.step, settings.bands) == (10, ("red",))


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("label = 'Blé'", "cp1252", "not UTF-8"),
        ("label = 'crop'", "utf-16", "not UTF-8"),
        ("label = \u201ccrop\u201d", "utf-8", "line 1.*straight single quotes"),
        ("resolution = 2,5", "utf-8", "line 1.*decimals take a point"),
        (r'mask = "C:\maps\crops.tif"', "utf-8", "Windows paths"),
        (r'mask = "C:\new\fields.tif"', "utf-8", "mask.*single quotes"),
        ("start = '01/03/2023'", "utf-8", "--start.*YYYY-MM-DD"),
        ("tile_sise = 500", "utf-8", "Did you mean 'tile_size'"),
        ("fields = 'a.gpkg'", "utf-8", "--fields on the command line"),
        ("[map]\nlabel = 'crop'", "utf-8", r"\[map\]"),
        ("tile-size = 500\ntile_size = 600", "utf-8", "tile_size twice"),
    ],
)
def test_invalid_config_error_reports_cause(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=rf"run\.toml.*{message}"):
        read_config(tmp_path, text, encoding=encoding)
