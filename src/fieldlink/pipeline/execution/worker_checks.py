"""Checks of a worker's fieldlink version, its access to the job's files, and its memory."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Self

from distributed import Client, Worker, get_worker

from fieldlink._remote import is_url
from fieldlink.cube import Cube
from fieldlink.cube.core.tiling import MAX_BLOCK_BYTES
from fieldlink.errors import InputError
from fieldlink.pipeline.execution.checkpoints import compute_source_digest
from fieldlink.pipeline.execution.tasks import call_with_retries
from fieldlink.results.run.lock import DirectoryLock

_MIN_BLOCK_BYTES = 20_000_000
_LIBRARY_BYTES = 600_000_000


@dataclass(frozen=True)
class WorkerRequirements:
    """The version, the input files and the output lock that each worker must have."""

    version: str
    files: tuple[str, ...]
    lock: DirectoryLock

    @classmethod
    def from_cube(cls, cube: Cube, lock: DirectoryLock) -> Self:
        return cls(get_version(), cube.files[:1] + cube.files[-1:], lock)

    def check_worker(self) -> None:
        """Raise `InputError` if the current worker fails a requirement. Success is cached."""
        _check_requirements(self, get_worker().address)


def check_workers(client: Client, requirements: WorkerRequirements) -> None:
    """Check all workers now, so that a job fails in seconds and not at a later tile."""

    def get_installed_version() -> str:  # nested, so it is pickled by value and needs no fieldlink
        try:
            return import_module("fieldlink.pipeline.execution.worker_checks").get_version()
        except ImportError as error:
            return f"missing or broken ({error})"

    async def find_error(dask_worker: Worker) -> InputError | None:
        try:  # in a thread, or slow storage would stop the worker's heartbeat
            await asyncio.to_thread(_check_requirements, requirements, dask_worker.address)
        except InputError as error:
            return error
        return None

    client.submit(int, pure=False).result()  # awaits a worker; an adaptive cluster starts one
    # A worker that dies meanwhile returns another exception, which is ignored.
    for worker, version in client.run(get_installed_version, on_error="return").items():
        if isinstance(version, str):
            _check_version(f"the worker {worker}", version, requirements.version)
    _check_version(
        "the scheduler", client.run_on_scheduler(get_installed_version), requirements.version
    )
    for outcome in client.run(find_error, on_error="return").values():
        if isinstance(outcome, InputError):
            raise outcome


@lru_cache(maxsize=16)
def _check_requirements(requirements: WorkerRequirements, worker: str) -> None:
    _check_version(f"the worker {worker}", get_version(), requirements.version)
    for file in requirements.files:
        if not is_url(file) and not Path(file).exists():
            raise InputError(
                f"The worker {worker} cannot access {file}. Put the images on a shared file "
                "system, at the same path on every machine, or on S3."
            )
    try:
        cause = None if call_with_retries(requirements.lock.is_held) else "the lock file is missing"
    except OSError as error:
        cause = str(error)
    if cause:
        raise InputError(
            f"The worker {worker} cannot access {requirements.lock.directory} ({cause}). Put --out "
            "on a shared file system or on S3, and give every worker the same AWS_* variables."
        )


def get_max_block_bytes() -> int:
    """Return the size of the largest block that one thread of the current worker may read."""
    worker = get_worker()
    if not (memory_limit := worker.memory_manager.memory_limit):
        return MAX_BLOCK_BYTES
    thread_bytes = (memory_limit - _LIBRARY_BYTES) // worker.state.nthreads
    # Half, because Dask pauses a worker well below its limit.
    return min(MAX_BLOCK_BYTES, max(_MIN_BLOCK_BYTES, thread_bytes // 2))


def get_version() -> str:
    return f"{metadata.version('fieldlink')} (source {compute_source_digest()})"


def _check_version(machine: str, actual: str, expected: str) -> None:
    if actual != expected:
        raise InputError(
            f"On {machine} fieldlink is {actual}, and on the client it is {expected}. "
            "Install the same version on every machine, and restart the cluster."
        )
