"""Map the Hérault Sentinel-2 products with a given command, and validate the result.

    python .ci/check_herault.py OUTPUT_DIRECTORY fieldlink map
    python .ci/check_herault.py OUTPUT_DIRECTORY dask-submit ADDRESS pipelines/agri_map.py

The inputs and ``--out`` are appended to the command. Without a command, an existing result is
validated. Needs rasterio, and ``FIELDLINK_DATA`` set to the directory of the real data sets.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio

# The largest class has 52% of the fields and 48% of the surveyed pixels.
MIN_FIELD_ACCURACY = 0.6
MIN_PIXEL_AGREEMENT = 0.6
MIN_MAPPED_FRACTION = 0.9


def validate_result(output_directory: Path, data_directory: Path) -> list[str]:
    """Print the measured values, and return a message for each failed check."""
    summary = json.loads((output_directory / "summary.json").read_text("utf-8"))
    with (
        rasterio.open(output_directory / "labels.tif") as result,
        rasterio.open(data_directory / "labels.tif") as reference,
    ):
        grid, expected_grid = ((r.crs, r.transform, r.shape) for r in (result, reference))
        if grid != expected_grid:
            return [f"labels.tif has the grid {grid}, expected {expected_grid}."]
        labels, reference_labels = result.read(1), reference.read(1)

    with (data_directory / "classes.csv").open(encoding="utf-8") as file:
        reference_codes = {name: int(code) for code, name, *_ in list(csv.reader(file))[1:]}
    codes = np.zeros(max(entry["value"] for entry in summary["legend"]) + 1, int)
    for entry in summary["legend"]:
        codes[entry["value"]] = reference_codes.get(entry["name"], 0)
    agreement = (codes[labels] == reference_labels)[reference_labels > 0].mean()

    errors = []
    distance_name = summary["distance"]["name"]
    print(f"distance: {distance_name}")
    if distance_name != "dtw":
        errors.append(f"The distance is {distance_name!r}, expected 'dtw' (the vector kernel).")
    for name, value, minimum in (
        ("held-out field accuracy", summary["accuracy"]["overall"], MIN_FIELD_ACCURACY),
        ("agreement with the surveyed pixels", agreement, MIN_PIXEL_AGREEMENT),
        ("mapped fraction of the pixels", (labels > 0).mean(), MIN_MAPPED_FRACTION),
    ):
        print(f"{name}: {value:.3f}")
        if not value >= minimum:
            errors.append(f"The {name} is {value:.3f}, expected at least {minimum}.")
    if not (output_directory / "report.html").is_file():
        errors.append("report.html is missing.")
    return errors


def main() -> str | None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not os.environ.get("FIELDLINK_DATA"):
        parser.error("FIELDLINK_DATA is not set")
    data_directory = Path(os.environ["FIELDLINK_DATA"]).resolve() / "herault_s2_2018"
    output_directory = arguments.output_directory.resolve()

    if arguments.command:
        inputs = [data_directory / "safe", "--fields", data_directory / "fields.gpkg"]
        command = [*arguments.command, *inputs, "--label", "crop", "--out", output_directory]
        if exit_status := subprocess.run(command).returncode:
            return f"{arguments.command[0]} exited with status {exit_status}."
    return "\n".join(validate_result(output_directory, data_directory)) or None


if __name__ == "__main__":
    sys.exit(main())
