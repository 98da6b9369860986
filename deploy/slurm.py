"""Map a scene on workers that Slurm starts. Needs ``pip install ".[slurm]"``.

    python deploy/slurm.py --jobs 10 --cores 8 CUBE --fields FILE --label COLUMN --out DIR

Other arguments are those of ``fieldlink map``. Run it in a directory that the nodes share: the
cluster's TLS keys are stored there while it runs, readable only by you. Further options, such as
the account, come from ``jobqueue.slurm`` in Dask's configuration.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

from fieldlink.cli import main
from fieldlink.pipeline.execution.local_workers import worker_variables

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--jobs", type=int, default=4, help="Slurm jobs to submit (4)")
    parser.add_argument("--cores", type=int, default=8, help="workers in each, with 2 GB each (8)")
    parser.add_argument("--queue", help="Slurm partition")
    parser.add_argument("--walltime", default="04:00:00", help="of each job (04:00:00)")
    parser.add_argument("--interface", help="network interface, such as ib0")
    slurm, arguments = parser.parse_known_args()

    variables = worker_variables().items()
    cluster = SLURMCluster(
        cores=slurm.cores,
        processes=slurm.cores,
        memory=f"{2 * slurm.cores}GiB",
        queue=slurm.queue,
        walltime=slurm.walltime,
        interface=slurm.interface,
        job_script_prologue=[f"export {name}={value}" for name, value in variables],
        security=True,
        shared_temp_directory=str(Path.cwd()),
        # Dashboards have no TLS and no password.
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, Client(cluster):
        # Dask would otherwise resubmit a rejected job indefinitely.
        if subprocess.run(
            ["sbatch", "--test-only"], input=cluster.job_script().encode()
        ).returncode:
            sys.exit(
                "sbatch --test-only rejected the worker job. Check --queue, --cores and --walltime."
            )
        # Jobs that end or are pre-empted are replaced for as long as there is work.
        cluster.adapt(minimum_jobs=slurm.jobs, maximum_jobs=slurm.jobs)
        sys.exit(main(["map", *arguments]))
