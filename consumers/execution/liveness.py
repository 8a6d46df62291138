"""Whether a process that went silent has ended. Only a process on the same Linux host can tell."""

import os
import socket
from pathlib import Path


def own_identity() -> str:
    host = _host()
    return f"{host}/{os.getpid()}" if host else ""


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
    """Names the set of processes within which a process id has its meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return None
