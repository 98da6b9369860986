"""Time every command, estimator and reader on a small and a large simulated input.

Each is compared with a baseline ("Floor"): the simplest library call that does its core operation.
Rows are sorted by the ratio on the large input. About eight minutes on two cores.
"""

import argparse
import time
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_limits

from benchmarks.timing import FIELDLINK_EXECUTABLE, time_command
from benchmarks.wide import commands, estimators, readers

PARTS = {
    "readers": readers.iterate_cases,
    "estimators": estimators.iterate_cases,
    "commands": commands.iterate_cases,
}


def measure_seconds(function):
    """Return the minimum of two timings, or the first if it takes 3 s or more."""
    times = []
    while len(times) < 2 and sum(times) < 3:
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--named", default="", help="only the cases with this in their name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        rows = defaultdict(list)
        for is_large in (False, True):
            with TemporaryDirectory() as directory, threadpool_limits(1):
                for name, function, baseline, *command_lines in PARTS[part](
                    Path(directory), is_large
                ):
                    if arguments.named in name:
                        shell_seconds = [
                            time_command(FIELDLINK_EXECUTABLE, *line).seconds
                            for line in command_lines
                        ]
                        rows[name].append(
                            [measure_seconds(function), measure_seconds(baseline), *shell_seconds]
                        )
        shell_header = " Shell, small | Shell, large |" * (part == "commands")
        header = f"| {part.capitalize()} | Small | Large | Floor, large | Ratio |{shell_header}"
        print(f"\n{header}\n|" + " --- |" * (header.count("|") - 1))
        for name, (small, large) in sorted(
            rows.items(), key=lambda item: item[1][1][1] / item[1][1][0]
        ):
            cells = small[0], *large[:2], large[0] / large[1], *small[2:], *large[2:]
            print(f"| {name} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |", flush=True)


if __name__ == "__main__":
    main()
