"""Find the Redis processes that work in a data folder, whatever became of their sockets. It needs Linux's /proc."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TITLE = re.compile(rb"(?:[^\0]*/)?(?:redis|valkey)-(?:server|aof-rewrite)\b")


class ServerProcess(NamedTuple):
    pid: int
    user: int
    is_embedded: bool
    """It listens on a unix socket alone."""

    @property
    def folder(self) -> Path:
        """A link to its working folder, which for Redis is its data folder."""
        return Path(f"/proc/{self.pid}/cwd")

    def started(self) -> float:
        ticks = int(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[19])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")

    def works_in(self, folder: Path) -> bool:
        with suppress(OSError):
            return self.folder.samefile(folder)
        return False


def server_with(pid: str) -> ServerProcess | None:
    with suppress(OSError):
        if pid.isdigit() and _TITLE.match(title := Path(f"/proc/{pid}/cmdline").read_bytes()):
            return ServerProcess(int(pid), os.stat(f"/proc/{pid}").st_uid, b"unixsocket" in title)
    return None


def servers_in(folder: Path) -> list[ServerProcess]:
    servers = (server_with(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return [server for server in servers if server and server.works_in(folder)]
