"""What the trial changes inside a worker: its clock, its limit of threads, and the points at which it dies."""

import mmap
import os
import signal
import threading
import time
from ctypes import Structure, c_double, c_int, sizeof

from chaos import defences, traps
from perdure.consumers.execution import fault_points


class Dials(Structure):
    """Memory that the trial shares with all of one worker's processes."""

    _fields_ = (("skew", c_double), ("most_threads", c_int), ("refused_threads", c_int), ("refused_files", c_int))

    @classmethod
    def at(cls, path):
        with open(path, "a+b") as file:
            file.truncate(sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), sizeof(cls)))


def install():
    """Returns the worker's dials."""
    dials = Dials.at(os.environ["CHAOS_DIALS"])
    _skew_clock(dials)
    _limit_threads(dials)
    fault_points.hook = _die_if_trapped
    defences.remove(os.environ["CHAOS_WITHOUT"])
    return dials


def _skew_clock(dials):
    true_time = time.time
    time.time = lambda: true_time() + dials.skew
    time.time_ns = lambda: int(time.time() * 1e9)


def _limit_threads(dials):
    """The kernel's own limit counts all of a user's processes, and does not hold for root."""
    start = threading.Thread.start

    def start_within_limit(thread):
        if 0 < dials.most_threads <= threading.active_count():
            dials.refused_threads += 1
            raise RuntimeError("can't start new thread")
        start(thread)

    threading.Thread.start = start_within_limit


def _die_if_trapped(point, lease, outcome):
    if lease.record["replay"] == "never":
        verb = "undo" if "undoes" in lease.record else "do"
        if traps.spring(f"{point}-{verb}", lease.context()["metadata"]["order"], lease):
            os.kill(os.getpid(), signal.SIGKILL)
