"""Catch one attempt of one order inside a window, so that a fault hits there however fast the machine is.

A trap is a file. The first attempt that comes to it renames it to say who it is, and stays until the file is gone.
"""

import asyncio
import os
import time
from pathlib import Path
from typing import NamedTuple

from chaos import books
from perdure.consumers.execution import current


class Caught(NamedTuple):
    worker: str
    pid: int
    run: str
    step: str
    attempt: int
    key: str
    since: float
    """When its intent was stored."""


def _folder(order):
    return books.path(order) + ".traps"


def spring(point, order, lease=None):
    """In a worker: the file that holds this attempt, if a trap was set. It works with no file left to open."""
    lease, trap = lease or current.lease.get(), f"{_folder(order)}/{point}"
    who = os.environ["CHAOS_WORKER"], os.getpid(), lease.run, lease.step, lease.attempt, lease.idempotency_key
    sprung = "@".join(map(str, (trap, *who, lease.record["since"])))
    try:
        os.rename(trap, sprung)
    except FileNotFoundError:
        return None
    return sprung


def hold(point, order):
    sprung = spring(point, order)
    while sprung and os.path.exists(sprung):
        time.sleep(0.02)


async def hold_async(point, order):
    sprung = spring(point, order)
    while sprung and os.path.exists(sprung):
        await asyncio.sleep(0.02)


class Trap:
    def __init__(self, point, order):
        self._set = self.file = Path(_folder(order)) / point
        self._set.parent.mkdir(exist_ok=True)
        self._earlier = set(self._set.parent.iterdir())
        self._set.touch()

    def caught(self):
        if self.file == self._set:
            found = set(self._set.parent.glob(f"{self._set.name}@*")) - self._earlier
            if not found:
                return None
            (self.file,) = found
        worker, pid, run, step, attempt, key, since = self.file.name.split("@")[1:]
        return Caught(worker, int(pid), run, step, int(attempt), key, int(since) / 1000)

    def release(self):
        if self.file == self._set:
            self._set.unlink(missing_ok=True)
            self.caught()
        self.file.unlink(missing_ok=True)
