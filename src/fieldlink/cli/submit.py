"""``dask-submit``: run a script with a Dask client as its default."""

import builtins
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from fieldlink.errors import InputError
from fieldlink.pipeline.execution.client import is_address, open_client

_USAGE = "dask-submit [ADDRESS] SCRIPT [ARGS]"
_HELP = f"""\
Usage: {_USAGE}

Run a Python script with a Dask client as the default, and return its exit status.

  ADDRESS  tcp://HOST:PORT, tls://HOST:PORT, HOST:PORT or a scheduler file (*.json).
           Without it: the scheduler that Dask's configuration names, such as
           DASK_SCHEDULER_ADDRESS, or else a local cluster on loopback.
  SCRIPT   Runs in this process, as __main__. distributed.get_client() returns the client.
  ARGS     Passed to the script unchanged."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status; the script's ``sys.exit`` propagates."""
    argv = list(sys.argv[1:] if arguments is None else arguments)
    address = argv.pop(0) if argv and (is_address(argv[0]) or argv[0].endswith(".json")) else None
    if argv and argv[0] in ("-h", "--help"):
        print(_HELP)
        return 0
    try:
        if not argv or argv[0].startswith("-"):
            raise InputError(f"Specify a script before any option: {_USAGE}")
        script = Path(argv[0]).absolute()
        source = _read_script(script)
        # Local workers inherit the path, so tasks can import the script's sibling modules.
        directory = str(script.resolve().parent)
        sys.argv, sys.path[0] = argv, directory
        with open_client(address):
            if sys.path[0] != directory:  # a local scheduler prepends its temporary directory
                sys.path.insert(0, directory)
            return _run_as_main(source, script)
    except InputError as error:
        print(f"dask-submit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _read_script(script: Path) -> bytes:
    try:
        return script.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {script}: {error.strerror}. Usage: {_USAGE}") from error


def _run_as_main(source: bytes, script: Path) -> int:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=str(script), __builtins__=builtins)
    try:
        exec(compile(source, script, "exec"), vars(module))
    except Exception as error:
        script_traceback = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(error.with_traceback(script_traceback))
        return 1
    return 0
