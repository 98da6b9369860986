"""A lock on an output directory, for storage without native locks.

The owner rewrites the lock file as a heartbeat. A file that stops changing is stale, so clocks need
not be synchronised. A run that was only suspended finds that its token is gone, and stops.
"""

import json
import logging
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from fieldlink._storage import Location
from fieldlink.errors import InputError, RunError

logger = logging.getLogger("fieldlink")

_HEARTBEAT_SECONDS = 2.0
_MAX_MISSED_HEARTBEATS = 8


@dataclass(frozen=True)
class DirectoryLock:
    """A lock on `directory` that any machine can verify."""

    directory: str
    file: Location
    token: str

    def is_held(self) -> bool:
        return _parse_lock_owner(self.file.read_bytes()).get("token") == self.token

    def check_held(self) -> None:
        if not self.is_held():
            raise RunError(
                f"{self.directory} was taken over by another run, or removed, so this run has "
                "stopped. Wait for the other run, or run the same command again."
            )


@contextmanager
def acquire_lock(file: Location, directory: str) -> Iterator[DirectoryLock]:
    """Hold the lock `file`, or raise `InputError` if an active run holds it."""
    lock, process = DirectoryLock(directory, file, secrets.token_hex(8)), psutil.Process()
    owner = {
        "token": lock.token,
        "host": socket.gethostname(),
        "machine": _get_machine_id(),
        "pid": process.pid,
        "started": process.create_time(),
    }
    file.create_if_missing(json.dumps(owner).encode())
    if not lock.is_held():
        _wait_for_lock_expiry(file, directory)
        file.write_bytes(json.dumps(owner).encode())
    stop = threading.Event()
    thread = threading.Thread(target=_write_heartbeats, args=(lock, owner, stop), daemon=True)
    thread.start()
    try:
        yield lock
    finally:
        stop.set()
        thread.join()
        with suppress(OSError):  # a stale lock expires
            if lock.is_held():
                file.remove()


def _write_heartbeats(lock: DirectoryLock, owner: dict[str, Any], stop: threading.Event) -> None:
    while not stop.wait(_HEARTBEAT_SECONDS):
        with suppress(OSError):  # the job reports persistent storage errors
            if not lock.is_held():
                return
            lock.file.write_bytes(json.dumps(owner | {"beat": time.monotonic_ns()}).encode())


def _wait_for_lock_expiry(file: Location, directory: str) -> None:
    initial = file.read_bytes()
    owner = _parse_lock_owner(initial)
    is_local = owner.get("machine") == _get_machine_id()
    if initial is None or (is_local and not _is_process_running(owner)):
        return
    timeout = _HEARTBEAT_SECONDS * _MAX_MISSED_HEARTBEATS
    logger.info("%s is locked. Waiting up to %.0f s for the lock to expire.", directory, timeout)
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(_HEARTBEAT_SECONDS / 8)
        if (current := file.read_bytes()) is None:
            return
        if current != initial:
            owner = _parse_lock_owner(current)
            raise InputError(
                f"Another run is writing to {directory}: process {owner.get('pid')} on "
                f"{owner.get('host')}. Wait for it, or choose another --out."
            )


def _parse_lock_owner(content: bytes | None) -> dict[str, Any]:
    try:
        return json.loads(content or b"{}")
    except ValueError:  # truncated by a crash
        return {}


def _get_machine_id() -> str:
    """Identify the PID namespace; containers may share a host name but not process IDs."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    if namespace.exists() and boot.exists():
        return f"{boot.read_text().strip()} {namespace.stat().st_ino}"
    return socket.gethostname()


def _is_process_running(owner: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(owner["pid"])
        is_same = abs(process.create_time() - owner["started"]) < _HEARTBEAT_SECONDS
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
