"""Run trials in a process pool, and print their results as Markdown."""

import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd
from distributed import Client
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.trials import Draw

_clients = []


class Runner:
    """Callable that runs a trial on each draw and returns a table with one row per draw."""

    def __init__(self, draw_count, process_count):
        self.draw_count = draw_count
        self._pool = ProcessPoolExecutor(process_count, get_context("spawn"), _start_client)

    def __call__(self, trial, site_names, field_counts, draw_count=None):
        cases = [
            (name, count, seed)
            for name in site_names
            for count in field_counts
            for seed in range(draw_count or self.draw_count)
        ]
        index = pd.MultiIndex.from_tuples(cases, names=["site", "fields", "seed"])
        return self._run_trial(trial, [Draw(*case) for case in cases], index)

    def run_draws(self, trial, draws):
        """Run `trial` on `draws`, which are named tuples and become the index of the table."""
        return self._run_trial(trial, draws, pd.MultiIndex.from_frame(pd.DataFrame(draws)))

    def _run_trial(self, trial, draws, index):
        return pd.DataFrame(self._pool.map(trial, draws), index, dtype=float)


def average_by_site(values):
    """Return the mean over draws, with one column per site and one for the mean over sites."""
    table = values.groupby(["fields", "site"], sort=False).mean().unstack(sort=False)
    return table.assign(mean=table.mean(axis=1))


def print_table(title, rows, digits=3):
    """Print `rows`, a mapping of row title to cells, as a Markdown table."""
    table = pd.DataFrame(rows).T
    cells = table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.{digits}f}")
    print(f"\n### {title}\n")
    print("| | " + " | ".join(map(str, table.columns)) + " |\n|" + " --- |" * (table.shape[1] + 1))
    for name, row in cells.replace("nan", "").iterrows():
        print(f"| {name} | " + " | ".join(row) + " |", flush=True)


def _start_client():
    """Start an in-process, single-thread client, so that no run waits for a cluster to start."""
    threadpool_limits(1)
    logging.disable(logging.WARNING)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    _clients.append(Client(processes=False, **options))
