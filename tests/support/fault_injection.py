"""Dask worker preload that logs each task, and pauses or kills the worker on a trigger file."""

import os
import signal
import threading
import time
from functools import wraps
from inspect import unwrap
from pathlib import Path

from fieldlink.pipeline import labelling, scene
from fieldlink.pipeline.execution import tasks

DIRECTORY = Path(os.environ["FAULTS_DIRECTORY"])
# Dask imports a preloaded file twice.
run_task, cluster_tile, label_tile = map(
    unwrap, (tasks._run_task, scene._cluster_tile, labelling._label_tile)
)


def append_to_journal(line):
    with (DIRECTORY / "journal").open("a") as journal:
        journal.write(f"{line}\n")


@wraps(run_task)
def run_task_with_faults(step, function, *args):
    append_to_journal(f"step {step}")
    while (DIRECTORY / f"pause-{step}").exists() and args[0] >= 2:
        append_to_journal("paused")
        time.sleep(0.1)
    try:
        (DIRECTORY / f"die-in-{step}").unlink()
    except FileNotFoundError:
        return run_task(step, function, *args)
    threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGKILL)).start()
    run_task(step, function, *args)
    return time.sleep(60)


@wraps(cluster_tile)
def log_and_cluster_tile(tile_index, *args):
    append_to_journal(f"tile fit {tile_index}")
    return cluster_tile(tile_index, *args)


@wraps(label_tile)
def log_and_label_tile(tile_index, *args):
    append_to_journal(f"tile labels {tile_index}")
    return label_tile(tile_index, *args)


tasks._run_task, scene._cluster_tile = run_task_with_faults, log_and_cluster_tile
labelling._label_tile = log_and_label_tile
