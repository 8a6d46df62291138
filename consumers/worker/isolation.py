"""How many processes to give to interrupted steps, so that the crashing step is found and the others finish.

A step that was interrupted once is a `suspect`, and shares a process only with other suspects. After a second
time it runs `alone`. If it was alone when its whole worker was lost, it is the `sole` such step on its worker.
"""

import math
from collections import Counter
from collections.abc import Sequence

from perdure.consumers.worker.settings import Settings

_GROUPS = 4
_MOST_PROCESSES = {"suspect": 8, "alone": 4, "sole": 1}


def plan(depths: dict[str, int], running: Sequence[tuple[str, int]], settings: Settings) -> list[tuple[str, int]]:
    """The lane and the number of steps for each process to start, given the same for the running processes."""
    slots = settings.processes * settings.concurrency - sum(limit for _, limit in running)
    processes = Counter(lane for lane, _ in running)
    planned = []
    for lane, waiting in depths.items():
        # Several groups, so that the next crash takes only a part of the suspects with it.
        share = min(math.ceil(waiting / _GROUPS), settings.concurrency) if lane == "suspect" else 1
        while waiting > 0 and slots > 0 and processes[lane] < _MOST_PROCESSES[lane]:
            limit = min(share, waiting, slots)
            planned.append((lane, limit))
            processes[lane] += 1
            waiting, slots = waiting - limit, slots - limit
    return planned
