"""A private Redis on a unix socket, started on demand and shared by everything in one folder."""

import fcntl
import os
import shutil
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import redis

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.common.identifiers import opaque

DEFAULT_FOLDER = ".perdure"
_LONGEST_SOCKET_PATH = 100
_START_SECONDS = 20

INSTALL_HINT = (
    "perdure needs redis-server (7.0 or later) or valkey-server on PATH to start its embedded server. "
    "Install one (apt install redis-server, dnf install valkey, or brew install redis), "
    "or set PERDURE_URL to a server that is running."
)


def find_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class EmbeddedServer:
    def __init__(self, folder: str | Path = DEFAULT_FOLDER) -> None:
        self.folder = Path(folder).resolve()
        self.socket = self.folder / "redis.sock"
        if len(os.fsencode(self.socket)) > _LONGEST_SOCKET_PATH:
            # A fixed place, because processes that share a folder need not share TMPDIR.
            self.socket = Path(f"/tmp/perdure-{os.getuid()}") / f"{opaque(str(self.folder))}.sock"

    @property
    def url(self) -> str:
        return "unix://" + quote(str(self.socket))

    @property
    def pid(self) -> int:
        """As the running server gives it: the file may still be a dead one's."""
        deadline = time.monotonic() + _START_SECONDS
        with redis.Redis(unix_socket_path=str(self.socket), protocol=2) as connection:
            while True:
                try:
                    return int(cast(Any, connection.info("server"))["process_id"])
                except redis.RedisError as error:
                    if time.monotonic() > deadline:
                        raise StoreError(f"The embedded server does not answer: {error}") from None
                    time.sleep(0.02)

    def is_running(self) -> bool:
        if self.socket.parent != self.folder and not _is_private(self.socket.parent):
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(2)
            try:
                probe.connect(str(self.socket))
            except (TimeoutError, BlockingIOError):
                return True  # busy, and a second server on the same files would ruin them
            except OSError:
                return False
        return True

    def start(self) -> bool:
        """Start the server unless it runs. It outlives this process. Returns whether it was started."""
        if self.is_running():
            return False
        program = find_program()
        if program is None:
            raise StoreUnavailable(INSTALL_HINT)
        try:
            self._make_folders()
            with open(self.folder / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self.is_running():
                    return False
                self._launch(program)
                return True
        except StoreError:
            raise
        except OSError as error:
            raise StoreError(
                f"The embedded server cannot keep its data in {self.folder}: {error.strerror}. "
                "Run from a folder that you can write to, or set PERDURE_URL."
            ) from None

    def stop(self, how: signal.Signals = signal.SIGTERM) -> bool:
        """Stop the server and keep its data. Returns whether it was running."""
        if not self.is_running():
            return False
        os.kill(self.pid, how)
        deadline = time.monotonic() + _START_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise StoreError(f"The embedded server did not stop. See {self.folder / 'redis.log'}.")
            time.sleep(0.02)
        return True

    def _make_folders(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.folder.name == DEFAULT_FOLDER:
            (self.folder / ".gitignore").write_text("*\n")
        if self.socket.parent != self.folder:
            self.socket.parent.mkdir(mode=0o700, exist_ok=True)
            if not _is_private(self.socket.parent):
                raise StoreError(f"{self.socket.parent} is open to other users. Remove it, and try again.")

    def _launch(self, program: str) -> None:
        log = self.folder / "redis.log"
        settings = {
            "port": "0",
            "unixsocket": self.socket,
            "unixsocketperm": "700",
            "dir": self.folder,
            "appendonly": "yes",
            "appendfsync": "always",
            "save": "",
            "maxmemory-policy": "noeviction",
            "daemonize": "yes",
            "pidfile": self.folder / "redis.pid",
            "logfile": log,
        }
        command = [program, *(part for name, value in settings.items() for part in (f"--{name}", str(value)))]
        launched = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        deadline = time.monotonic() + _START_SECONDS
        while launched.returncode == 0 and time.monotonic() < deadline:
            if self.is_running():
                return
            time.sleep(0.01)
        said = launched.stderr or launched.stdout or (log.read_text(errors="replace") if log.exists() else "")
        raise StoreError(f"The embedded server did not start. It said: {said.strip()[-500:]}")


def _is_private(folder: Path) -> bool:
    try:
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
