"""One job with no shared directory: hosts in network namespaces, Dask over TLS, and data on S3.

Run as root with ``python -m benchmarks.isolated``; it takes a minute. It needs Linux, iproute2,
openssl, and SeaweedFS's ``weed`` on the PATH. The hosts' network has no link to any other.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

import fieldlink
from fieldlink.studies import simulate_scene
from tests.support.fault_cluster import BIN_DIRECTORY, kill_process_tree, wait_until

HOSTS = {"store": 1, "scheduler": 2, "worker1": 3, "worker2": 4, "client": 5}
SUBNET, ACCESS_KEY, SECRET_KEY = "10.231.0", "dummy-key", "dummy-secret-key"
SCHEDULER_ADDRESS = f"tls://{SUBNET}.2:8786"
DASHBOARD_OPTIONS = ["--dashboard-address", "127.0.0.1:0"]
UPLOAD_SCRIPT = """
import boto3, pathlib, sys
s3 = boto3.client("s3")
s3.create_bucket(Bucket="maps")
for path in pathlib.Path(sys.argv[1]).iterdir():
    s3.put_object(Bucket="maps", Key=f"cube/{path.name}", Body=path.read_bytes())
"""
DIGEST_SCRIPT = """
import hashlib, sys
from tests.support.fault_cluster import read_raster_bytes
print(hashlib.sha256(repr(read_raster_bytes(sys.argv[1])).encode()).hexdigest())
"""


def run_ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


class NamespaceNetwork(ExitStack):
    """One network namespace per host, connected by a bridge in another namespace."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
        } | {
            "AWS_ENDPOINT_URL": f"http://{SUBNET}.1:8333",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "DASK_CONFIG": str(directory / "keys/dask.yaml"),
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "60s",
            "TMPDIR": str(directory / "private"),
        }

    def create_hosts(self) -> None:
        for host in ("switch", *HOSTS):
            run_ip(f"netns add {self._get_namespace(host)}")
            self.callback(run_ip, f"netns delete {self._get_namespace(host)}")
        switch = self._get_namespace("switch")
        run_ip(f"-n {switch} link add bridge0 up type bridge")
        for host, host_number in HOSTS.items():
            namespace = self._get_namespace(host)
            veth_options = f"type veth peer eth0 netns {namespace}"
            run_ip(f"-n {switch} link add {host} up master bridge0 {veth_options}")
            run_ip(f"-n {namespace} address add {SUBNET}.{host_number}/24 dev eth0")
            run_ip(f"-n {namespace} link set eth0 up")
            run_ip(f"-n {namespace} link set lo up")

    def start_command(self, host: str, *command: object) -> psutil.Popen:
        """Start `command`. Except on the client, an empty tmpfs hides the client's files."""
        mount_prefix = "" if host == "client" else 'mount -t tmpfs tmpfs "$TMPDIR" && '
        shell = ["sh", "-c", f'{mount_prefix}exec "$@"', "sh"]
        with (self._directory / f"{host}.log").open("a") as log:
            process = psutil.Popen(
                ["ip", "netns", "exec", self._get_namespace(host), *shell, *map(str, command)],
                env=self._environment,
                stdout=log,
                stderr=log,
            )
        self.callback(kill_process_tree, process)
        return process

    def run_command(self, host: str, *command: object) -> str:
        """Run `command` to completion and return its output."""
        (log := self._directory / f"{host}.log").write_text("")
        assert self.start_command(host, *command).wait(600) == 0, log.read_text()
        return log.read_text()

    def list_open_ports(self, host: str) -> set[str]:
        """Return the TCP ports on which `host` listens, excluding loopback."""
        command = [
            "ss",
            "--net",
            self._get_namespace(host),
            "--listening",
            "--tcp",
            "--numeric",
            "-H",
        ]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        addresses = (line.split()[3].rpartition(":") for line in lines.splitlines())
        return {port for address, _, port in addresses if address != "127.0.0.1"}

    def _get_namespace(self, host: str) -> str:
        return f"fieldlink-{os.getpid()}-{host}"


def main(directory: Path) -> None:
    (private_directory := directory / "private").mkdir()
    scene = simulate_scene(private_directory, (600, 600), n_dates=12)
    options = {"label": "crop", "cloud": "CLOUD", "tile_size": 300}
    fieldlink.map_scene(scene.cube, scene.fields, out=private_directory / "local", **options)
    certificates = Path(__file__).parents[1] / "deploy/certificates.sh"
    subprocess.run([certificates, directory / "keys"], check=True, stdout=subprocess.DEVNULL)
    user = {"name": "user", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
    (directory / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))

    with NamespaceNetwork(directory) as network:
        network.create_hosts()
        weed_options = [
            f"-ip={SUBNET}.1",
            f"-dir={private_directory}",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
        ]
        network.start_command(
            "store", "weed", "server", *weed_options, "-s3", f"-s3.config={directory}/s3.json"
        )
        network.start_command(
            "scheduler",
            BIN_DIRECTORY / "dask",
            "scheduler",
            "--host",
            f"{SUBNET}.2",
            "--protocol",
            "tls",
            *DASHBOARD_OPTIONS,
        )
        for worker in ("worker1", "worker2"):
            network.start_command(
                worker,
                BIN_DIRECTORY / "dask",
                "worker",
                SCHEDULER_ADDRESS,
                "--nthreads",
                1,
                *DASHBOARD_OPTIONS,
            )
        wait_until(lambda: "8333" in network.list_open_ports("store"))
        network.run_command("client", sys.executable, "-c", UPLOAD_SCRIPT, scene.cube)
        expected = network.run_command(
            "client", sys.executable, "-c", DIGEST_SCRIPT, private_directory / "local"
        )

        map_command = [
            BIN_DIRECTORY / "fieldlink",
            "map",
            "--scheduler",
            SCHEDULER_ADDRESS,
            "--fields",
            scene.fields,
        ]
        map_command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        print("| Job | Outcome |\n| --- | --- |")
        for output_format in ("geotiff", "zarr"):
            out = f"s3://maps/{output_format}"
            output = network.run_command(
                "client", *map_command, "s3://maps/cube", "--out", out, "--format", output_format
            )
            assert SECRET_KEY not in output
            assert (
                network.run_command("client", sys.executable, "-c", DIGEST_SCRIPT, out) == expected
            )
            print(f"| S3 to S3, {output_format} | the pixels of a local run |")
        for title, cube, out in (
            ("Images on the client alone", scene.cube, "s3://maps/refused"),
            ("`--out` on the client alone", "s3://maps/cube", private_directory / "refused"),
        ):
            assert network.start_command("client", *map_command, cube, "--out", out).wait(120) == 2
            assert "cannot access" in (directory / "client.log").read_text().splitlines()[-1]
            print(f"| {title} | refused before any tile |")
        # A scheduler has one port for Dask; a worker has one, and one for its nanny.
        ports = [network.list_open_ports(host) for host in ("scheduler", "worker1")]
        assert list(map(len, ports)) == [1, 2], ports


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
