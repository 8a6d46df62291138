"""The outside world: a page for each order, which takes duplicates. As a program, it enters one request.

It keeps to the limits that the guarantees name, so that no delay on a slow machine can double an effect. A request that
is later than `settle` allows has no effect, and nor has one that a person has called off.
"""

import fcntl
import os
import sys
import time
from collections import namedtuple

TIMEOUT, SETTLE = 6, 4

Line = namedtuple("Line", "verb what key attempt", defaults=("-", "-", "0"))
"""An effect's verb is `do` or `undo`. The others are `note`, `void`, `orphaned`, `expired` and `closed`."""


def now():
    """The clock that Redis reads. A worker's `time.time()` may be skewed."""
    return time.clock_gettime(time.CLOCK_REALTIME)


def path(order):
    return os.path.join(os.environ["TEST_FOLDER"], "books", str(order))


def read(order):
    with open(path(order)) as page:
        return [Line(*line.split()) for line in page if line.endswith("\n")]


def write(order, line):
    with open(path(order), "a") as page:
        page.write(" ".join(map(str, line)) + "\n")


def _locked(order):
    """Raises `BlockingIOError` while another has the page, since that process may be frozen."""
    page = open(path(order))  # noqa: SIM115
    try:
        fcntl.flock(page, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        page.close()
        raise
    return page


def enter(order, effect, expires):
    """Returns whether the request took effect. If it raises `OSError`, it did not."""
    with _locked(order):
        said = {line.verb for line in read(order) if (line.key, line.attempt) == (effect.key, str(effect.attempt))}
        # No limit of time excuses a shell that has outlived the process which started it.
        is_taken = "void" not in said and (now() < expires or "orphaned" in said)
        write(order, effect if is_taken else effect._replace(verb="expired"))
        return is_taken


def has(order, key, *, void=None):
    """Whether the call with this key took effect. From then on, its attempt number `void` no longer can."""
    with _locked(order):
        if void is not None:
            write(order, Line("void", key=key, attempt=void))
        return any(line.verb in ("do", "undo") and line.key == key for line in read(order))


if __name__ == "__main__":
    sys.exit(0 if enter(sys.argv[1], Line(*sys.argv[3:]), float(sys.argv[2])) else 1)
