"""Map a scene, suggest where to survey next, and add the answers.

    dask-submit [ADDRESS] pipelines/survey_loop.py CUBE --fields FILE --label COLUMN --out DIR

Each call runs one round. It writes the map in DIR/round-N and the sites to visit in
DIR/round-N.gpkg. Fill in the class of those you can visit, and run the same command again. Other
options of ``fieldlink map`` are passed on.
"""

import argparse
import sys
from itertools import count
from pathlib import Path

import geopandas as gpd

from fieldlink.cli import main


def run_next_round(directory: Path, site_count: str, options: list[str]) -> int:
    round_index = next(n for n in count(1) if not (directory / f"round-{n}.gpkg").exists())
    run, previous = (directory / f"round-{n}" for n in (round_index, round_index - 1))
    if round_index > 1:
        answers = gpd.read_file(f"{previous}.gpkg").iloc[:, 1]
        if not answers.fillna("").astype(bool).any():
            print(f"Fill in the column {answers.name!r} of {previous}.gpkg first.", file=sys.stderr)
            return 2
        options = [*options, "--fields", f"{previous}.gpkg", "--from", str(previous)]
    if not (run / "summary.json").exists() and (status := main(["map", *options, f"--out={run}"])):
        return status
    return main(["suggest", str(run), "--count", site_count, f"--out={run}.gpkg"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="directory for all the rounds")
    parser.add_argument("--count", default="20", help="sites to visit in a round (default 20)")
    arguments, map_options = parser.parse_known_args()
    sys.exit(run_next_round(arguments.out, arguments.count, map_options))
