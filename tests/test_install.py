"""The Makefile's environment handling, with stub interpreters and a stub pip."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
TOOLS = ("sh", "make", "cat", "chmod", "cp", "dirname", "ls", "mkdir", "rm", "touch", "tr")

pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="needs make and sh")

PYTHON_STUB = r"""
if [ "$1" = -c ]; then
    [ "$3" = @VERSION@ ] && echo "$0"
    exit
fi
echo "venv @VERSION@" >>"$COMMAND_LOG"
mkdir -p "$3/bin"
touch "$3/pyvenv.cfg"
venv=$(cd "$3" && pwd)
cat >"$venv/bin/pip" <<END
#!/bin/sh
if [ "\$1" = --version ]; then
    echo "pip 1 from $venv/lib/python@VERSION@/site-packages/pip (python @VERSION@)"
    exit
fi
for requirement; do :; done
echo "install \$requirement" >>"\$COMMAND_LOG"
cp "\$HOME/entry-point" "$venv/bin/fieldlink"
[ "\$requirement" = . ] || cp "\$HOME/entry-point" "$venv/bin/pytest"
eval "\$PIP_FAULT"
END
chmod +x "$venv/bin/pip"
"""


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Machine:
    """A checkout, and a PATH whose only interpreter is a python3 of another version."""

    def __init__(self, home):
        self.home, self.checkout = home, home / "my checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        for name in ("Makefile", ".python-version", "pyproject.toml"):
            shutil.copy(ROOT / name, self.checkout)
        self.add_python("bin/python3", "3.99")
        for tool in TOOLS:
            (home / "bin" / tool).symlink_to(shutil.which(tool))
        write_script(home / "entry-point", 'echo "${0##*/}" >>"$COMMAND_LOG"')

    def add_python(self, path=f"bin/python{VERSION}", version=VERSION):
        return write_script(self.home / path, PYTHON_STUB.replace("@VERSION@", version))

    def run_make(self, *arguments, succeeds=True, **variables):
        """Run make, and return the stub commands that it ran."""
        log = self.home / "commands.log"
        log.write_text("")
        path = f"{self.home / 'shims'}:{self.home / 'bin'}"
        environment = {"PATH": path, "HOME": self.home, "COMMAND_LOG": log, **variables}
        process = subprocess.run(
            ["make", *arguments], cwd=self.checkout, env=environment, capture_output=True, text=True
        )
        self.stderr = process.stderr
        assert (process.returncode == 0) == succeeds, process.stderr
        return log.read_text().splitlines()


NEW_DEMO = [f"venv {VERSION}", "install .", "fieldlink"]


@pytest.fixture
def bare_machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def machine(bare_machine):
    bare_machine.add_python()
    return bare_machine


def test_project_files_name_the_same_python_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={VERSION}"
    assert f"FROM python:{VERSION}-" in (ROOT / "deploy/Dockerfile").read_text()
    assert f"Python {VERSION}" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("source", ["path", "python3", "pyenv", "uv", "variable"])
def test_interpreter_is_found_despite_a_failing_shim(bare_machine, source):
    write_script(bare_machine.home / f"shims/python{VERSION}", "echo not found >&2; exit 127")
    locations = {
        "path": f"bin/python{VERSION}",
        "python3": "bin/python3",
        "pyenv": f".pyenv/versions/{VERSION}.2/bin/python",
    }
    python = bare_machine.add_python(locations.get(source, "other directory/python"))
    if source == "uv":
        write_script(bare_machine.home / "bin/uv", f"echo '{python}'")
    arguments = [f"PYTHON={python}"] if source == "variable" else []
    assert bare_machine.run_make("demo", *arguments) == NEW_DEMO


@pytest.mark.parametrize("target", ["demo", "test"])
def test_missing_interpreter_is_reported_in_one_line(bare_machine, target):
    assert bare_machine.run_make(target, succeeds=False) == []
    (message,) = (line for line in bare_machine.stderr.splitlines() if not line.startswith("make"))
    assert f"uv python install {VERSION}" in message


def test_each_profile_is_installed_once(machine):
    assert machine.run_make("demo") == NEW_DEMO
    assert machine.run_make("test") == ["install .[dev]", "pytest"]
    assert machine.run_make("demo", "test") == ["fieldlink", "pytest"]


def test_dev_install_includes_the_runtime(machine):
    expected = [f"venv {VERSION}", "install .[dev]", "pytest", "fieldlink"]
    assert machine.run_make("-j2", "test", "demo") == expected


def test_changed_pyproject_updates_the_environment(machine):
    machine.run_make("demo")
    os.utime(machine.checkout / ".venv/installed-runtime", (0, 0))
    assert machine.run_make("demo") == ["install .", "fieldlink"]


@pytest.mark.parametrize("fault", ["exit 1", "kill -KILL $PPID"], ids=["failed", "killed"])
def test_unfinished_install_is_rebuilt(machine, fault):
    machine.run_make("demo")
    assert machine.run_make("test", succeeds=False, PIP_FAULT=fault) == ["install .[dev]"]
    assert machine.run_make("demo") == NEW_DEMO


def test_environment_of_another_python_is_rebuilt(machine):
    version_file = machine.checkout / ".python-version"
    version_file.write_text("3.99\n")
    assert machine.run_make("demo")[0] == "venv 3.99"
    version_file.write_text(f"{VERSION}\n")
    assert machine.run_make("demo") == NEW_DEMO


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_environment_is_rebuilt(machine, relocate):
    machine.run_make("demo")
    machine.checkout = relocate(machine.checkout, machine.home / "relocated")
    assert machine.run_make("demo") == NEW_DEMO


def test_broken_environment_is_rebuilt(machine):
    machine.run_make("demo")
    (machine.checkout / ".venv/bin/pip").write_text("#!/missing/python\n")
    assert machine.run_make("demo") == NEW_DEMO


def test_venv_variable_does_not_delete_other_directories(machine):
    assert machine.run_make("demo", "VENV=scripts", succeeds=False) == []
    assert (machine.checkout / "scripts/install.sh").exists()
    assert machine.run_make("demo", f"VENV={machine.home / 'environment'}") == NEW_DEMO
