import errno

import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

from fieldlink.cube import ReadError
from fieldlink.errors import InputError
from fieldlink.pipeline.execution import tasks


@pytest.fixture(scope="module")
def client():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_task_thread_pools_are_limited_to_one_thread(client):
    pools = tasks.submit_task(client, "info", threadpool_info).result()
    assert {pool["num_threads"] for pool in pools} == {1}


def test_scheduler_task_count_is_bounded(client):
    results, task_counts = [], []
    for result in tasks.iterate_results(client, tasks.Step("square", "Squares", 600), pow, 2):
        results.append(result)
        task_counts.append(len(client.cluster.scheduler.tasks))
    assert sorted(results) == [index**2 for index in range(600)]
    assert max(task_counts) < 250


@pytest.mark.parametrize(
    ("failing_indices", "is_completed"), [({3}, True), (set(range(200)), False)]
)
def test_input_error_is_deferred_until_too_many_tasks_fail(client, failing_indices, is_completed):
    def process_tile(index):
        if index in failing_indices:
            raise InputError(f"Tile {index} is invalid.")
        return index

    results = []
    with pytest.raises(InputError, match=r"Tile \d+ is invalid"):
        results.extend(
            tasks.iterate_results(client, tasks.Step("tile", "Tiles", 300), process_tile)
        )
    assert len(results) == (299 if is_completed else 0)


@pytest.mark.parametrize(
    ("error", "attempt_count"),
    [
        (ReadError("no answer"), 4),
        (OSError(errno.ESTALE, "Stale file handle"), 4),
        (OSError(errno.ENOSPC, "No space left on device"), 1),
        (InputError("damaged"), 1),
    ],
)
def test_only_transient_errors_are_retried(monkeypatch, error, attempt_count):
    attempts = []
    monkeypatch.setattr(tasks, "_RETRY_DELAYS", (0, 0, 0))

    def raise_error():
        attempts.append(1)
        raise error

    with pytest.raises(type(error)):
        tasks.call_with_retries(raise_error)
    assert len(attempts) == attempt_count
