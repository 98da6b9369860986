"""Memory and time as scenes grow, on VRT mosaics of ``bahia_cbers``. Linux only.

Run with ``FIELDLINK_DATA`` set; the times are for two cores:

    python -m benchmarks.scale memory    # up to a Sentinel-2 tile: 3 minutes
    python -m benchmarks.scale workers   # one worker against two: 1 minute
    python -m benchmarks.scale tiles     # 100,000 tiles with no pixel work: 5 minutes
    python -m benchmarks.scale empty     # a scene that is nearly all nodata: 1 minute

Numbers after ``memory`` or ``tiles`` replace the sides in pixels, or the counts of tiles.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product
from math import ceil, sqrt
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import geopandas
import numpy as np
import psutil
import rasterio

from fieldlink import pipeline
from fieldlink.pipeline import scene
from fieldlink.pipeline.execution.client import open_client
from fieldlink.pipeline.stages.priority_sampling import compute_priorities

STUB_SIDE = 16


def write_mosaic(directory: Path, side: int, max_copies: int | None = None) -> tuple[Path, Path]:
    """Repeat Bahia over a square, at most `max_copies` times per axis; survey the first copy."""
    bahia = Path(os.environ["FIELDLINK_DATA"], "bahia_cbers").resolve()
    (cube := directory / "cube").mkdir()
    for path in bahia.glob("*.tif"):
        with rasterio.open(path) as file:
            root = Element("VRTDataset", rasterXSize=str(side), rasterYSize=str(side))
            SubElement(root, "SRS").text = file.crs.to_wkt()
            SubElement(root, "GeoTransform").text = ",".join(map(str, file.transform.to_gdal()))
            band = SubElement(root, "VRTRasterBand", dataType="Int16", band="1")
            SubElement(band, "NoDataValue").text = str(file.nodata)
            for top, left in product(range(0, side, file.width)[:max_copies], repeat=2):
                source = SubElement(band, "SimpleSource")
                SubElement(source, "SourceFilename").text = str(path)
                size = {"xSize": str(file.width), "ySize": str(file.height)}
                SubElement(source, "SrcRect", xOff="0", yOff="0", **size)
                SubElement(source, "DstRect", xOff=str(left), yOff=str(top), **size)
        ElementTree(root).write(cube / f"{path.stem}.vrt")
    points = geopandas.read_file(next(bahia.glob("*.gpkg"))).to_crs(file.crs)
    points.clip(tuple(file.bounds)).to_file(survey := directory / "survey.gpkg")
    return cube, survey


@contextmanager
def track_peak_memory(process: psutil.Process):
    """Yield a continuously updated mapping of PID to peak resident GB for a process tree."""
    peak_gigabytes, stop_event = Counter(), threading.Event()

    def poll_memory() -> None:
        while not stop_event.wait(0.5):
            with suppress(psutil.NoSuchProcess, OSError, IndexError):
                for descendant in (process, *process.children(recursive=True)):
                    status = Path(f"/proc/{descendant.pid}/status").read_text()
                    peak_gigabytes[descendant.pid] = (
                        int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
                    )

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak_gigabytes
    finally:
        stop_event.set()


def measure_run(side: int, worker_count: int = 2, max_copies: int | None = None) -> dict:
    with tempfile.TemporaryDirectory() as temporary_directory:
        cube, survey = write_mosaic(Path(temporary_directory), side, max_copies)
        command = [Path(sys.executable).with_name("fieldlink"), "map", cube, "--fields", survey]
        command += [
            "--label",
            "label",
            "--out",
            f"{temporary_directory}/run",
            "--workers",
            str(worker_count),
        ]
        start_time, cpu_seconds = time.monotonic(), {}
        job = psutil.Popen(command, stdout=subprocess.DEVNULL)
        with track_peak_memory(job) as peak_gigabytes:
            while job.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for descendant in (job, *job.children(recursive=True)):
                        cpu_seconds[descendant.pid] = sum(descendant.cpu_times()[:2])
                time.sleep(0.2)
        seconds = time.monotonic() - start_time
        timings = json.loads(Path(temporary_directory, "run/summary.json").read_bytes())["timings"]
    client_gigabytes = peak_gigabytes.pop(job.pid)
    return timings | {
        "seconds": seconds,
        "cpu": sum(cpu_seconds.values()),
        "client": client_gigabytes,
        "worker": max(peak_gigabytes.values()),
    }


def print_header(*header: str) -> None:
    print_row(*header)
    print_row(*["---"] * len(header))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_memory(*sides: int) -> None:
    print_header(
        "Side", "Seconds", "CPU seconds", "Client and scheduler, GB", "Worker, GB", "Steps"
    )
    for side in sides or (1000, 4000, 10_980):
        measurements = measure_run(side)
        steps = ", ".join(
            f"{step} {measurements[step]:.0f}" for step in ("cluster", "align", "merge", "label")
        )
        sizes = (f"{measurements[name]:.2f}" for name in ("client", "worker"))
        print_row(
            f"{side:,}",
            f"{measurements['seconds']:.0f}",
            f"{measurements['cpu']:.0f}",
            *sizes,
            steps,
        )


def report_workers() -> None:
    measure_run(1000)  # compiles the kernels
    one_worker_seconds, two_worker_seconds = (
        measure_run(4000, count)["seconds"] for count in (1, 2)
    )
    print_header("One worker, s", "Two workers, s", "Speed-up")
    print_row(
        f"{one_worker_seconds:.1f}",
        f"{two_worker_seconds:.1f}",
        f"{one_worker_seconds / two_worker_seconds:.2f}",
    )


def report_empty() -> None:
    bahia_seconds, padded_seconds = measure_run(1000)["cpu"], measure_run(6000, max_copies=1)["cpu"]
    print_header("Bahia, CPU s", "Amid 35 million empty pixels", "CPU s a million empty pixels")
    print_row(
        f"{bahia_seconds:.1f}",
        f"{padded_seconds:.1f}",
        f"{(padded_seconds - bahia_seconds) / 35:.3f}",
    )


def stub_pixel_work() -> None:
    """Patch a worker to cluster one real tile, and return eight of its exemplars for each tile."""
    cache, original = {}, scene._cluster_tile

    def cluster_tile(tile_index, cube, plan, *args):
        if "cluster" not in cache:
            cache["cluster"] = original(tile_index, cube, plan, *args).select_samples(slice(8))
        priorities = compute_priorities(np.ogrid[plan.reads.tiles[tile_index]], 0).ravel()
        return replace(cache["cluster"], priority=priorities[:8])

    scene._cluster_tile = cluster_tile


def report_tiles(*tile_counts: int) -> None:
    """Time scheduling, checkpointing, merging and cleanup for tiles of 16 x 16 pixels."""
    print_header("Tiles", "Seconds", "CPU ms a tile: client and scheduler", "Workers", "Client, GB")
    with open_client(workers=2) as client, track_peak_memory(psutil.Process()) as peak_gigabytes:
        client.run(stub_pixel_work)

        def read_clocks() -> np.ndarray:
            on_workers = sum(client.run(time.process_time).values())
            return np.array([time.monotonic(), time.process_time(), on_workers])

        for tile_count in (100, *(tile_counts or (1000, 10_000, 100_000))):  # the first warms up
            tiles_per_side = ceil(sqrt(tile_count))
            with tempfile.TemporaryDirectory() as temporary_directory:
                images, _ = write_mosaic(Path(temporary_directory), tiles_per_side * STUB_SIDE)
                options = {"clusters": "3", "tile_size": STUB_SIDE}
                with pipeline.open_job(images, out=f"{temporary_directory}/run", **options) as job:
                    start_time = read_clocks()
                    anchors, survey = pipeline.read_anchors(job)
                    exemplars = pipeline.cluster_tiles(job, anchors)
                    shift = pipeline.align_regions(job, anchors, exemplars)
                    pipeline.merge_clusters(job, survey, anchors, exemplars, shift)
                    job.output.discard_checkpoints()
                seconds, *cpu = read_clocks() - start_time
            cpu_cells = (f"{1000 * total / tiles_per_side**2:.2f}" for total in cpu)
            if tile_count > 100:
                print_row(
                    f"{tiles_per_side**2:,}",
                    f"{seconds:.0f}",
                    *cpu_cells,
                    f"{peak_gigabytes[os.getpid()]:.2f}",
                )


if __name__ == "__main__":
    parts = {
        "memory": report_memory,
        "workers": report_workers,
        "tiles": report_tiles,
        "empty": report_empty,
    }
    parts[sys.argv[1]](*map(int, sys.argv[2:]))
