"""Running short of threads, files or memory: how to tell, and how much is left."""

import errno
import mmap
import os
import resource
from functools import cache
from pathlib import Path

from perdure.state.common.redaction import error_text
from perdure.state.model.leases import Lease
from perdure.state.model.outcomes import BackOff

_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_MOST_CAUSES = 20
_OWN_CGROUP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_DELAY_PER_ATTEMPT, _LONGEST_DELAY = 0.25, 10.0


class Shortage(Exception):
    """The worker could not get what it needs to call a function."""


def is_cause_of(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or is_of_handles(error)


def is_of_handles(error: BaseException) -> bool:
    """Whether the error, or one that led to it, says that the system refused the process a thread or a file."""
    chain = [error]
    for each in chain:
        if isinstance(each, Shortage) or (isinstance(each, OSError) and each.errno in _ERRNOS):
            return True
        if type(each) is RuntimeError and each.args == ("can't start new thread",):
            return True
        if len(chain) < _MOST_CAUSES:
            members = each.exceptions[:_MOST_CAUSES] if isinstance(each, BaseExceptionGroup) else ()
            chain += [other for other in (each.__cause__ or each.__context__, *members) if other is not None]
    return False


def unstarted(lease: Lease, error: BaseException) -> BackOff:
    """Hand the step back, at no cost to its retries."""
    why = f"its worker was short of threads, files or memory ({error_text(error, named=False)})"
    return BackOff("unstarted", why, counted=0, delay=min(_DELAY_PER_ATTEMPT * max(lease.attempt, 1), _LONGEST_DELAY))


def has_memory(size: int) -> bool:
    """Within the process's own limit, and its container's."""
    if not _container_has(size):
        return False
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()  # no page of it is ever touched
    except (OSError, MemoryError):
        return False
    return True


def _container_has(size: int) -> bool:
    """The kernel kills for this limit, and refuses nothing. It drops cached files first, so they count as free."""
    try:
        if (group := _limited_cgroup()) is None:
            return True
        limit, used = (int((group / name).read_text()) for name in ("memory.max", "memory.current"))
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return limit - used + int(usage["active_file"]) + int(usage["inactive_file"]) >= min(size, limit // 8)
    except (OSError, ValueError, KeyError):
        return True


@cache
def _limited_cgroup() -> Path | None:
    """The nearest cgroup of version 2 that limits the process's memory."""
    own = _OWN_CGROUP.read_text().partition("0::/")[2].strip() if _OWN_CGROUP.exists() else ""
    for group in (_CGROUPS / each for each in (Path(own), *Path(own).parents)):
        if (limit := group / "memory.max").exists() and limit.read_text().strip() != "max":
            return group
    return None


def free_files() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        return (1 << 30 if limit == resource.RLIM_INFINITY else limit) - len(os.listdir("/dev/fd"))
    except OSError as error:
        return 0 if error.errno in _ERRNOS else 1 << 30
