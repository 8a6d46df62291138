"""Whether a process that went silent has ended. Only a process on the same Linux host can tell."""

import os
import socket
from functools import cache
from pathlib import Path


def own_identity() -> str:
    return identity_of(os.getpid())


def identity_of(pid: int) -> str:
    host = _host()
    return f"{host}/{pid}" if host else ""


def has_ended(identity: str | None) -> bool:
    host, _, pid = (identity or "").rpartition("/")
    if not host or host != _host():
        return False
    try:
        os.kill(int(pid), 0)  # sends nothing
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except ProcessLookupError:
        return True
    except OSError:
        return False


def _host() -> str | None:
    try:
        return _read_host()
    except OSError:
        return None


@cache  # so that a supervisor and its children agree, even when they are short of files
def _read_host() -> str:
    """Names the set of processes within which a process id has its meaning."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
