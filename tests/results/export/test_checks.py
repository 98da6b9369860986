import logging
import shutil
from pathlib import Path

import pytest

import fieldlink
from fieldlink.results.export.checks import iterate_summary_warnings
from tests.support.runs import use_single_thread_cluster

FORMAT_1 = Path(__file__).parents[2] / "formats/1"


@pytest.mark.parametrize(
    ("fraction", "min_days", "search_limit", "expected"),
    [
        (0.25, -53, 60, []),
        (None, 0, 0, []),
        (0.26, 0, 60, ["26% of the map has a dissimilarity above 1"]),
        (0, -54, 60, ["The season shift reaches -54 days"]),
    ],
)
def test_applicability_thresholds(reader, fraction, min_days, search_limit, expected):
    shift = {"min": min_days, "median": 0, "max": 0, "search_limit": search_limit}
    section = {"dissimilar_fraction": fraction, "season_shift_days": shift}
    summary = reader.summary.replace_sections(applicability=section, survey=None)
    messages = list(iterate_summary_warnings(summary))
    assert all(map(str.startswith, messages, expected, strict=True))


def test_format_1_warning_is_stored_reported_and_kept_by_relabel(
    working_directory, caplog, monkeypatch
):
    caplog.set_level(logging.ERROR, "fieldlink")
    monkeypatch.setattr("fieldlink.pipeline.previous_run._DRIFT_THRESHOLD", -1)
    shutil.copytree(FORMAT_1 / "run", "old")
    with use_single_thread_cluster():
        applied = fieldlink.apply_model("old", FORMAT_1 / "cube", out="applied")
    format_warning, drift_warning = applied.summary["warnings"]
    assert "cannot be aligned" in format_warning
    assert drift_warning.startswith("Unsurveyed cover is")
    assert "Unsurveyed cover is" in applied.report.read_text("utf-8").partition("</header>")[0]
    assert "applicability" not in applied.summary
    with pytest.raises(fieldlink.InputError, match="no layer 'season_shift'"):
        applied.plot("season_shift")

    Path("legend.csv").write_text("class,name\nmaize,corn\n<i>okra</i>,vegetable\n")
    renamed = fieldlink.relabel(applied, legend="legend.csv", out="renamed")
    *inherited, legend_warning = fieldlink.Result.open("renamed").summary["warnings"]
    assert inherited == applied.summary["warnings"]
    assert "<i>okra</i>" in legend_warning
    assert "&lt;i&gt;okra" in renamed.report.read_text("utf-8").partition("</header>")[0]
