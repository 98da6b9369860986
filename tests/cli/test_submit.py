import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster

from fieldlink.cli.submit import main


@pytest.fixture(scope="module")
def address():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Return a script path, and restore the interpreter state that `main` modifies."""
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    return tmp_path / "job.py"


def run_command(*command, **options):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": search_path} | options.pop("env", {})
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=variables, **options
    )


def test_script_environment_matches_python_and_functions_run_as_tasks(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/sibling.py").write_text("def triple(x): return 3 * x")
    (tmp_path / "jobs/job.py").write_text(
        "import dataclasses, sys, dask, sibling\n"
        "@dataclasses.dataclass\n"
        "class Output: value: int\n"
        "def task(x):\n"
        "    return Output(sibling.triple(x))\n"
        "print(__name__, __file__, sys.argv, sys.path[0])\n"
        "print(dask.delayed(task)(14).compute() == Output(42))\n"
        "sys.exit(7)\n"
    )
    arguments = ("jobs/job.py", "--help", "--", "a b", "localhost:1")
    submitted = run_command("dask-submit", *arguments, cwd=tmp_path)
    expected = run_command(sys.executable, *arguments, cwd=tmp_path)
    assert (submitted.returncode, submitted.stdout, submitted.stderr) == (7, expected.stdout, "")
    assert submitted.stdout.endswith("True\n")


@pytest.mark.parametrize("protocol", ["tcp://", ""])
def test_default_client_connects_to_address(address, script, capsys, protocol):
    script.write_text("import distributed as d; print(d.get_client().scheduler_info()['address'])")
    assert main([address.replace("tcp://", protocol), str(script)]) == 0
    assert capsys.readouterr().out == f"{address}\n"


@pytest.mark.parametrize(
    ("source", "error"), [("1 / 0", "ZeroDivisionError"), ("def (", "SyntaxError")]
)
def test_exception_returns_1_and_prints_script_traceback(address, script, capsys, source, error):
    script.write_text(source)
    assert main([address, str(script)]) == 1
    message = capsys.readouterr().err
    assert error in message
    assert f'{script}", line 1' in message
    assert "cli/submit.py" not in message


@pytest.mark.parametrize("arguments", [[], ["missing.py"], ["."], ["--workers", "2"]])
def test_missing_script_returns_2_and_prints_one_line(capsys, arguments):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "[ADDRESS] SCRIPT [ARGS]" in line


def test_unreachable_scheduler_returns_2_and_prints_one_line(script, capsys, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    script.write_text("print('ran')")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        unreachable = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert main([unreachable, str(script)]) == 2
    captured = capsys.readouterr()
    (line,) = captured.err.splitlines()
    assert unreachable in line
    assert not captured.out


def test_help_prints_usage(capsys):
    assert main(["--help"]) == 0
    assert capsys.readouterr().out.startswith("Usage: dask-submit")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_deployment_script_binds_loopback_and_stops_cluster(tmp_path):
    (tmp_path / "job.py").write_text(
        "import json, sys, distributed, psutil\n"
        "distributed.get_client().wait_for_workers(1)\n"
        "processes = psutil.Process().parent().children(recursive=True)\n"
        "sockets = [item for process in processes for item in process.net_connections()]\n"
        "hosts = [item.laddr.ip for item in sockets if item.status == 'LISTEN']\n"
        "servers = [process.pid for process in processes if process.net_connections()]\n"
        "print(json.dumps([sys.argv[1:], hosts, servers]))\n"
        "sys.exit(3)\n"
    )
    deploy = Path(__file__).parents[2] / "deploy/local-cluster.sh"
    process = run_command(
        deploy, "a b", "--out", env={"PIPELINE": str(tmp_path / "job.py"), "WORKERS": "1"}
    )
    assert process.returncode == 3, process.stderr
    arguments, hosts, servers = json.loads(process.stdout)
    assert arguments == ["a b", "--out"]
    assert set(hosts) == {"127.0.0.1"}
    assert not any(map(psutil.pid_exists, servers))
