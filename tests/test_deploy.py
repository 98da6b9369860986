import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import dask
import pytest
import yaml
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Scheduler, Security
from distributed.system import MEMORY_LIMIT
from distributed.worker_memory import parse_memory_limit
from tornado.httpclient import AsyncHTTPClient

DEPLOY_DIRECTORY = Path(__file__).parents[1] / "deploy"


@pytest.mark.skipif(not (shutil.which("openssl") and shutil.which("bash")), reason="needs openssl")
def test_client_with_certificate_of_another_ca_is_rejected(tmp_path):
    configs = []
    for directory in (tmp_path / "it's ours", tmp_path / "other"):
        subprocess.run([DEPLOY_DIRECTORY / "certificates.sh", directory], check=True)
        assert (directory / "key.pem").stat().st_mode & 0o077 == 0
        configs.append(yaml.safe_load((directory / "dask.yaml").read_text()))
    tls_config, other_tls_config = (config["distributed"]["comm"]["tls"] for config in configs)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls"}
    with (
        dask.config.set(dask.config.merge(dask.config.config, configs[0])),
        LocalCluster(n_workers=1, processes=False, security=Security(), **options) as cluster,
    ):
        with Client(cluster.scheduler_address) as client:
            assert client.submit(abs, -1).result() == 1
        keys = {f"tls_client_{name}": path for name, path in other_tls_config["client"].items()}
        untrusted_security = Security(tls_ca_file=tls_config["ca-file"], **keys)
        with pytest.raises(OSError, match=r"connect|SSL|closed"):
            Client(cluster.scheduler_address, security=untrusted_security, timeout=0.5)


def test_compose_publishes_no_port():
    services = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]
    assert not any({"ports", "network_mode"} & service.keys() for service in services.values())


def test_every_kubernetes_pod_requires_tls():
    job = yaml.safe_load((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())["spec"]
    cluster = job["cluster"]["spec"]
    for pod in (job["job"], cluster["scheduler"], cluster["worker"]):
        (container,) = pod["spec"]["containers"]
        assert {"name": "DASK_CONFIG", "value": "/tls/dask.yaml"} in container["env"]
        assert "/tls" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert cluster["scheduler"]["service"]["type"] == "ClusterIP"


def load_compose_services():
    return yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())["services"]


def load_kubernetes_cluster():
    return yaml.safe_load((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())["spec"]["cluster"][
        "spec"
    ]


def get_option(command, name):
    return command[command.index(name) + 1]


def test_compose_worker_uses_the_container_memory_limit():
    worker = load_compose_services()["worker"]
    expected = parse_bytes(worker["mem_limit"] + "iB")  # Compose's units are binary
    assert parse_bytes(get_option(worker["command"], "--memory-limit")) == expected


def test_kubernetes_worker_uses_the_container_memory_limit():
    (worker,) = load_kubernetes_cluster()["worker"]["spec"]["containers"]
    expected = parse_bytes(worker["resources"]["limits"]["memory"])
    assert parse_bytes(get_option(worker["command"], "--memory-limit")) == expected


@pytest.mark.parametrize("worker_count", [1, 3])
def test_local_cluster_divides_memory_by_worker_count(tmp_path, worker_count):
    stubs = {
        "dask": '[ "$1" = scheduler ] || echo "$@" >arguments',
        "dask-submit": "until [ -s arguments ]; do sleep 0.05; done",
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "WORKERS": str(worker_count)}
    subprocess.run(
        [DEPLOY_DIRECTORY / "local-cluster.sh"],
        cwd=tmp_path,
        env=environment,
        check=True,
        timeout=60,
    )
    option = get_option((tmp_path / "arguments").read_text().split(), "--memory-limit")
    limit = parse_memory_limit(option, 1, 16, logger=logging.getLogger())
    assert limit == pytest.approx(MEMORY_LIMIT / worker_count, rel=1e-3)


def test_documented_worker_commands_set_a_memory_limit():
    text = (DEPLOY_DIRECTORY.parent / "docs/clusters.md").read_text("utf-8")
    commands = re.findall(r"^dask worker .*", text, re.MULTILINE)
    assert commands
    assert all("--memory-limit" in command for command in commands)


def test_compose_forwards_every_aws_variable_in_the_source_and_docs():
    paths = [
        *DEPLOY_DIRECTORY.parent.glob("src/**/*.py"),
        *DEPLOY_DIRECTORY.parent.glob("docs/*.md"),
    ]
    text = "\n".join(path.read_text("utf-8") for path in paths)
    expected = set(re.findall(r"\bAWS_[A-Z0-9_]+", text))
    assert {"AWS_REGION", "AWS_NO_SIGN_REQUEST"} <= expected
    for service in load_compose_services().values():
        forwarded = {name for name, value in service["environment"].items() if value is None}
        assert not expected - forwarded


def test_kubernetes_service_has_the_ports_that_the_operator_looks_up():
    scheduler = load_kubernetes_cluster()["scheduler"]
    (container,) = scheduler["spec"]["containers"]
    container_ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    targets = {p["name"]: container_ports[p["targetPort"]] for p in scheduler["service"]["ports"]}
    assert targets == {"tcp-comm": 8786, "http-dashboard": 8787}
    assert get_option(container["command"], "--dashboard-address") == ":8787"


def test_kubernetes_scheduler_serves_no_dashboard_and_no_api():
    (container,) = load_kubernetes_cluster()["scheduler"]["spec"]["containers"]
    assert "--no-dashboard" in container["command"]
    config = dask.config.collect_env({item["name"]: item["value"] for item in container["env"]})
    key = "distributed.scheduler.http.routes"

    async def query_scheduler():
        options = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(dashboard=False, **options) as scheduler:
            url = f"http://127.0.0.1:{scheduler.http_server.port}"
            fetch = partial(AsyncHTTPClient().fetch, raise_error=False)
            sitemap = await fetch(f"{url}/sitemap.json")
            response = await fetch(f"{url}/api/v1/retire_workers", method="POST", body='{"n": 1}')
            return json.loads(sitemap.body)["paths"], response.code

    with dask.config.set({key: dask.config.get(key, config=config)}):
        assert asyncio.run(query_scheduler()) == (["/health", "/sitemap.json"], 404)
