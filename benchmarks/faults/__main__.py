"""Inject each fault, and check that the final rasters equal those of a fault-free run.

Run as ``python -m benchmarks.faults [KEYWORD...]``; the full-disk cases require root. Keywords
select cases by title. It takes about 10 minutes on two cores.
"""

import signal
import sys
import tempfile
import traceback

from tests.support import fault_cases as cases
from tests.support.fault_cluster import FaultTestCluster


def iterate_cases(cluster):
    for step in cluster.steps:
        yield f"Worker killed in `{step}`", cases.kill_worker, step
    yield "Scheduler killed", cases.kill_scheduler
    yield "Client killed at 20 random moments", cases.kill_client_at_random, 20
    yield "Local cluster, Ctrl-C", cases.signal_local_cluster, signal.SIGINT, True
    yield "Local cluster, SIGTERM to the client", cases.signal_local_cluster, signal.SIGTERM, False
    yield "Local cluster, SIGTERM to all", cases.signal_local_cluster, signal.SIGTERM, True
    yield "Local cluster, SIGKILL to the client", cases.signal_local_cluster, signal.SIGKILL, False
    yield "Second run into one directory", cases.start_concurrent_run
    yield "Image away for 2 s", cases.remove_input_image, 2
    yield "Image away for good", cases.remove_input_image, None
    for step, free_bytes in (("cluster", 0), ("label", 0), ("write", 0), ("write", 8192)):
        yield f"Disk with {free_bytes} bytes left in `{step}`", cases.fill_disk, step, free_bytes
    for output_format in ("geotiff", "zarr"):
        yield f"S3 fails 10% of requests, {output_format}", cases.inject_s3_errors, output_format
    yield "S3 down", cases.inject_s3_outage


def main(keywords):
    has_failed = False
    print("| Fault | Same pixels, no tile repeated | |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory, FaultTestCluster(directory) as cluster:
        for title, case, *arguments in iterate_cases(cluster):
            if keywords and not any(keyword in title for keyword in keywords):
                continue
            try:
                print(f"| {title} | yes | {case(cluster, *arguments)} |", flush=True)
            except AssertionError:
                has_failed = True
                print(f"| {title} | NO | |", flush=True)
                traceback.print_exc()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
