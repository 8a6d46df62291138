"""A private Redis on a unix socket, started on demand and shared by everything in one folder.

Two servers on one folder would each run its tasks, and ruin its files. So a server holds a lock on the folder itself,
which no rename and no deleted file takes from it.
"""

import fcntl
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.common.identifiers import opaque
from perdure.state.redis import folder_users

DEFAULT_FOLDER = ".perdure"
_LONGEST_SOCKET_PATH = 100
_START_SECONDS = 20
_LOCK_SECONDS = 5
_SOCKET, _PID_FILE, _LOG = "redis.sock", "redis.pid", "redis.log"
_LITTLE_SPACE = 1024 * 1024
_WRITE_ERROR = re.compile(r"Error writing to the AOF file: (.*)|(Short write while writing to the AOF file)")

INSTALL_HINT = (
    "perdure needs redis-server (7.0 or later) or valkey-server on PATH to start its embedded server. "
    "Install one (apt install redis-server, dnf install valkey, or brew install redis), "
    "or set PERDURE_URL to a server that is running."
)

# A process that was forked while the folder's lock is handed to a server would hold that lock too, for all its life.
_handing_over = threading.Lock()
os.register_at_fork(
    before=_handing_over.acquire, after_in_parent=_handing_over.release, after_in_child=_handing_over.release
)


def find_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


class EmbeddedServer:
    def __init__(self, folder: str | Path = DEFAULT_FOLDER) -> None:
        self._given, self.folder = Path(folder), Path(folder).resolve()
        self._identity = _identity(self.folder)

    @property
    def socket(self) -> Path:
        """The socket is in the folder. If that path is too long to connect to, this is a link to it."""
        if len(os.fsencode(self.folder / _SOCKET)) <= _LONGEST_SOCKET_PATH:
            return self.folder / _SOCKET
        # A fixed place, because processes that share a folder need not share TMPDIR.
        return Path(f"/tmp/perdure-{os.getuid()}") / f"{opaque(str(self.folder))}.sock"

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

    def locate(self) -> str:
        """The URL as it is now, after a rename of the project's folder or a cleaning of /tmp."""
        with suppress(OSError):
            if self._identity and _identity(self.folder) != self._identity == _identity(self._given):
                self.folder = self._given.resolve()
            if self.socket.parent != self.folder and (self.folder / _SOCKET).exists():
                self._link_socket()
        return self.url

    def is_running(self) -> bool:
        """Whether the folder's server can be reached."""
        self.locate()
        if self.socket.parent != self.folder and not _is_private(self.socket.parent):
            return False
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(2)
            try:
                probe.connect(str(self.socket))
            except (TimeoutError, BlockingIOError):
                return True  # it is busy
            except PermissionError:
                raise self._anothers() from None
            except OSError:
                return False
        return self.socket.parent == self.folder or self.socket.is_symlink() or self._serves_this_folder()

    def start(self) -> bool:
        """Start the server unless it runs. It outlives this process. Returns whether it was started."""
        if self.is_running():
            return False
        program = find_program()
        if program is None:
            raise StoreUnavailable(INSTALL_HINT)
        with self._alone():
            if self.socket.parent != self.folder and not self.is_running():
                self._link_socket(replace=True)
            if self.is_running():
                return False
            self._end_unreachable()
            self._refuse_copy()
            self._launch(program)
            return True

    def restart(self) -> None:
        """Start it again for a process that was using it. An empty store in its place would hide that work is gone."""
        self.locate()
        if not os.path.isdir(self.folder):
            raise StoreUnavailable(
                f"The embedded server's folder, {self.folder}, was moved or removed. Start this process again."
            )
        self.start()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> bool:
        """Stop the server and keep its data. Returns whether it was running."""
        if not self.is_running():
            return self._end_unreachable()
        os.kill(self.pid, how)
        deadline = time.monotonic() + _START_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise StoreError(f"The embedded server did not stop. See {self.folder / _LOG}.")
            time.sleep(0.02)
        return True

    def disk_trouble(self) -> str | None:
        """A server that syncs every write exits when one fails, and tells no client why."""
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < _LITTLE_SPACE:
                return f"The disk of {self.folder} is full"
            if found := _WRITE_ERROR.search("\n".join(self._log_tail().splitlines()[-3:])):
                return f"The embedded server cannot write to its disk in {self.folder} ({found[1] or found[2]})"
        return None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Make the folder, and take turns with the other processes that would start a server in it."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._identity = _identity(self.folder)
            if self.folder.name == DEFAULT_FOLDER and not (self.folder / ".gitignore").exists():
                (self.folder / ".gitignore").write_text("*\n")
            with open(self.folder / "start.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    yield
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # closing it is not enough if the process has forked
        except StoreError:
            raise
        except OSError as error:
            raise StoreError(
                f"The embedded server cannot keep its data in {self.folder}: {error.strerror}. "
                "Run from a folder that you can write to, or set PERDURE_URL."
            ) from None

    def _link_socket(self, *, replace: bool = False) -> None:
        self.socket.parent.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(self.socket.parent):
            raise StoreError(f"{self.socket.parent} is open to other users. Remove it, and try again.")
        if replace:
            self.socket.unlink(missing_ok=True)
        with suppress(FileExistsError):
            self.socket.symlink_to(self.folder / _SOCKET)

    def _serves_this_folder(self) -> bool:
        """The first release put the socket itself in /tmp, where it stays when its folder is renamed or removed."""
        once = Retry(NoBackoff(), 0)
        try:
            with redis.Redis(unix_socket_path=str(self.socket), protocol=2, retry=once, socket_timeout=2) as line:
                own = cast(Any, line.config_get("dir")).get("dir")
        except redis.RedisError:
            return True  # it is busy
        return bool(own) and _identity(Path(own)) == _identity(self.folder)

    def _end_unreachable(self) -> bool:
        """Stop a server that has lost its socket. It has synced all its writes, and its clients reconnect."""
        servers = folder_users.servers_in(self.folder)
        if any(server.user != os.getuid() for server in servers):
            raise self._anothers()
        if not all(server.is_embedded for server in servers):
            raise self._in_use()
        for server in servers:
            with suppress(ProcessLookupError):
                os.kill(server.pid, signal.SIGTERM)
        deadline = time.monotonic() + _START_SECONDS
        while any(server.works_in(self.folder) for server in servers):
            if time.monotonic() > deadline:
                raise self._in_use()
            time.sleep(0.02)
        return bool(servers)

    def _refuse_copy(self) -> None:
        """A copy of a folder that is in use, or a move to another disk, has the pid file of the original's server."""
        file = self.folder / _PID_FILE
        try:
            original = folder_users.server_with(file.read_text(errors="replace").strip())
            # A file that is older than the process was left by a crash, and its id has been used again.
            if not (original and original.is_embedded and original.started() < file.stat().st_mtime + 1):
                return
            source = original.folder.readlink()
        except OSError:
            return
        raise StoreError(
            f"{self.folder} is a copy of {source}, whose server is running, so unfinished runs would run in both. "
            f"Stop that project's workers, and its server, which is process {original.pid}."
        )

    def _launch(self, program: str) -> None:
        # The paths are relative, so that they hold after a rename.
        settings = {
            "port": "0",
            "unixsocket": _SOCKET,
            "unixsocketperm": "700",
            "appendonly": "yes",
            "appendfsync": "always",
            "save": "",
            "maxmemory-policy": "noeviction",
            "stream-node-max-bytes": "16384",
            "daemonize": "yes",
            "pidfile": _PID_FILE,
            "logfile": _LOG,
        }
        options = [part for name, value in settings.items() for part in (f"--{name}", value)]
        trouble = self.disk_trouble()  # before the new server adds to the log
        launched = self._run_with_lock([os.path.abspath(program), *options])
        output = launched.communicate()[0]
        deadline = time.monotonic() + _START_SECONDS
        while launched.returncode == 0 and time.monotonic() < deadline:
            if self.is_running():
                return
            if not self._is_locked():
                break
            time.sleep(0.01)
        said = trouble or (output or self._log_tail()).strip()[-500:]
        raise StoreError(f"The embedded server did not start. {'' if trouble else 'It said: '}{said}")

    def _run_with_lock(self, command: list[str]) -> "subprocess.Popen[str]":
        """The server inherits the lock, which ends only when it does."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError), self._folder_lock() as lock:
                return subprocess.Popen(
                    command,
                    cwd=self.folder,
                    pass_fds=[lock],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            time.sleep(0.02)  # a server that is stopping closes its socket first
        raise self._in_use()

    def _is_locked(self) -> bool:
        with suppress(BlockingIOError), self._folder_lock():
            return False
        return True

    @contextmanager
    def _folder_lock(self) -> Iterator[int]:
        with _handing_over:
            lock = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield lock
            finally:
                os.close(lock)

    def _log_tail(self) -> str:
        with suppress(OSError), open(self.folder / _LOG, "rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
            return log.read().decode(errors="replace")
        return ""

    def _in_use(self) -> StoreError:
        return StoreError(
            f"A Redis server is using {self.folder}, and cannot be reached at {self.socket}. A second would run its "
            f"tasks twice. Stop that server, whose process id is in {_PID_FILE} there, and try again."
        )

    def _anothers(self) -> StoreError:
        return StoreError(
            f"The embedded server of {self.folder} belongs to another user. Run as that user, or set PERDURE_URL."
        )


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        found = folder.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _is_private(folder: Path) -> bool:
    try:
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
