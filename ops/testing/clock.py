"""The timers' clock of one namespace, which a test can move."""

import time

from perdure.producers.client import Client
from perdure.state import commands
from perdure.state.common import checks
from perdure.state.common.checks import Duration
from perdure.state.queries import overview

_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.005


class Clock:
    """Moves sleeps, delays, backoffs, expiries, deadlines and schedules. `time.time()` and leases stay true.

    The move is stored and cannot be taken back, so never use it on a namespace that has real work.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def skip(self, duration: Duration) -> None:
        """Go forward timer by timer, and let the workers come to rest before and after each."""
        left = checks.seconds(duration, "The time to skip")
        while True:
            rest = self._come_to_rest()
            if left <= 0:
                return
            step = left if rest is None or rest <= 0 else min(rest, left)
            self._jump(step)
            left -= step

    def _jump(self, seconds: float) -> None:
        self._client._run(commands.operator.skip_time(seconds))

    def _until_next_timer(self) -> float | None:
        """Of the queues that have a worker. It is not positive if a timer is about to fire."""
        served = {queue.name for queue in self._client._run(overview.read()).overview.queues if queue.workers}
        dues = [step.due for run in self._client.pending() for step in run.steps if step.due and step.queue in served]
        return min(dues).timestamp() - self._client._run(commands.operator.skip_time(0)) if dues else None

    def _come_to_rest(self) -> float | None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            before, rest = self._client.pending(), self._until_next_timer()
            busy = any(
                q.running or (q.queued and q.workers and not q.paused)
                for q in self._client._run(overview.read()).overview.queues
            )
            at_rest = not busy and (rest is None or rest > 0) and before == self._client.pending()
            if at_rest or time.monotonic() > deadline:
                return rest
            time.sleep(_POLL_SECONDS)
