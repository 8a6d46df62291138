"""The timers' clock of one namespace, which a test can move."""

import time
from collections.abc import Sequence

from perdure.producers.background import wait
from perdure.producers.client import Client
from perdure.state import commands
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.queries import overview
from perdure.state.queries.overview import QueueInfo

_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.005


class Clock:
    """Moves sleeps, delays, backoffs, expiries, deadlines and schedules. `time.time()` and leases stay true.

    The move is stored and cannot be taken back, so never use it on a namespace that has real work.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def skip(self, duration: Duration) -> None:
        """Go forward timer by timer, and let the workers become idle before and after each."""
        left = checks.seconds(duration, "The time to skip")
        while True:
            rest = self._come_to_rest()
            if left <= 0:
                return
            step = left if rest is None or rest <= 0 else min(rest, left)
            jump(self._client, step)
            left -= step

    def _come_to_rest(self) -> float | None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            before, rest = self._client.pending(), until_next_timer(self._client)
            now = (fleet := _fleet(self._client)).overview
            busy = any(q.running or (q.queued and q.workers and not q.paused) for q in now.queues)
            busy |= bool(fleet.messages and now.workers)
            at_rest = not busy and (rest is None or rest > 0) and before == self._client.pending()
            if at_rest or time.monotonic() > deadline:
                return rest
            time.sleep(_POLL_SECONDS)


def jump(client: Client, seconds: float) -> float:
    """Move the clock at once. Returns its new time."""
    return max(wait(client.__perdure__.pipelines.run_everywhere(commands.operator.skip_time(seconds))))


def until_next_timer(client: Client) -> float | None:
    """Counts only the queues that have a worker. Zero or less if a timer is about to fire."""
    served = {queue.name for queue in _queues(client) if queue.workers}
    dues = [step.due for run in client.pending() for step in run.steps if step.due and step.queue in served]
    return min(dues).timestamp() - jump(client, 0) if dues else None


def _queues(client: Client) -> Sequence[QueueInfo]:
    return _fleet(client).overview.queues


def _fleet(client: Client) -> overview.Fleet:
    return wait(overview.read(client.__perdure__.pipelines))
