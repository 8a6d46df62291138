"""Find and end processes by a tag that their descendants inherit.

The tag is the soft value of RLIMIT_LOCKS, which Linux does not enforce. Unlike a parent, a session or the environment,
it survives a double fork, setsid and `env -i`, and it needs no privilege.

Run as a program, this is the watchdog: when its input closes, it ends every process in a range of tags. So it imports
nothing of perdure's.
"""

import os
import resource
import signal
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

RLIMIT_LOCKS = 10
_TAGS_PER_PROCESS = 1 << 30
_MOST_PASSES = 1000


def of_process(identity: str) -> range:
    """The tags that one worker process gives out."""
    first = (1 << 62) + zlib.crc32(identity.encode()) * _TAGS_PER_PROCESS
    return range(first, first + _TAGS_PER_PROCESS)


@cache
def supported() -> bool:
    try:
        is_own_proc = sys.platform == "linux" and os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False
    return is_own_proc and sys.maxsize > 1 << 62 and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY


def put(tag: int, pid: int = 0) -> int:
    """Tag a process, by default this one. Returns its previous tag."""
    return resource.prlimit(pid, RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))[0]


def release(tags: range) -> None:
    """Take the tag off these processes, so that nothing ends them."""
    with suppress(OSError):
        for pid in _find(tags, of_other_users=False):
            with suppress(OSError):
                put(resource.RLIM_INFINITY, pid)


def exist(tags: range) -> bool:
    try:
        return any(_find(tags, of_other_users=True))
    except OSError:
        return True


def end(tags: range) -> bool:
    """Kill these processes. Returns whether none of them can run again."""
    ended = True
    # All are stopped first, or a shell would go on to its next command when its current one is killed.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        try:
            for pid in _find(tags, of_other_users=True):
                ended &= _send(pid, number)
        except OSError:
            ended = False
    return ended


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return True


def _find(tags: range, *, of_other_users: bool) -> Iterator[int]:
    """A process can fork while the list is read, so it is read again until no new entry could have done so."""
    seen = {os.getpid()}
    for _ in range(_MOST_PASSES):
        fresh, settled = sorted({int(name) for name in os.listdir("/proc") if name.isdigit()} - seen), True
        seen.update(fresh)
        for pid in fresh:
            try:
                is_tagged = _read(pid, of_other_users) in tags
            except (ProcessLookupError, FileNotFoundError):
                settled = False
                continue
            if is_tagged:
                settled = False
                yield pid
        if settled:
            return
    raise OSError("processes start faster than they can be listed")


def _read(pid: int, of_other_users: bool) -> int:
    with suppress(PermissionError):
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    if of_other_users:
        with suppress(PermissionError), open(f"/proc/{pid}/limits", "rb") as limits:
            for line in limits:
                if line.startswith(b"Max file locks") and (soft := line.split()[3]).isdigit():
                    return int(soft)
    return resource.RLIM_INFINITY


if __name__ == "__main__":
    os.read(0, 1)
    end(range(int(sys.argv[1]), int(sys.argv[2])))
