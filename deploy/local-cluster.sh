#!/usr/bin/env bash
# Start a Dask scheduler and workers on loopback, map a scene on them, and stop them.
# Usage: [WORKERS=2] deploy/local-cluster.sh [the arguments of fieldlink map]
set -euo pipefail

pipeline=${PIPELINE:-$(dirname "$0")/../pipelines/agri_map.py}
worker_count=${WORKERS:-2}
if ! [[ $worker_count =~ ^[1-9][0-9]*$ ]]; then
    echo "WORKERS must be a positive integer, not '$worker_count'." >&2
    exit 2
fi
# Dask's default divides the memory by the core count, whatever the worker count.
memory_fraction=$((1000000 / worker_count))e-6
temp_directory=$(mktemp -d)
scheduler_file=$temp_directory/scheduler.json
loopback=(--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --scheduler-file "$scheduler_file")

pids=()
stop_cluster() {
    for pid in "${pids[@]}"; do
        kill "$pid" 2>/dev/null && wait "$pid" || true
    done
    rm -rf "$temp_directory"
}
trap stop_cluster EXIT

export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-error}
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=${DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT:-30s}
export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=67108864 # lets a worker reuse freed memory

dask scheduler "${loopback[@]}" --port 0 &
pids=($!)
dask worker "${loopback[@]}" --nworkers "$worker_count" --nthreads 1 --memory-limit "$memory_fraction" &
pids=($! "${pids[@]}") # workers stop first

dask-submit "$scheduler_file" "$pipeline" "$@"
