"""Fire the schedules that clients have stored, in short turns between heartbeats."""

import logging
import math
import time
from collections.abc import Callable

from perdure.consumers.worker.upkeep.errands import Errands
from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis.link import Link
from perdure.state.redis.store import Store
from perdure.state.schedules.firing import Firing

log = logging.getLogger("perdure.worker")

_TURN_SECONDS, _THREAD_TURN_SECONDS = 0.05, 0.5
_POLL_SECONDS, _RETRY_SECONDS, _CLOSING_SECONDS = 0.02, 1.0, 1.0


class StoredScheduler:
    """It makes no call until a heartbeat has said that a schedule is due.

    On a cluster a tick may wait for a node that is away, so there it has a thread and connections of its own.
    """

    def __init__(self, store: Store, link: Link, is_away: Callable[[int], bool]) -> None:
        self._is_threaded, self._is_away = store.cluster is not None, is_away
        self._link = Link(store, timeout=2.0) if self._is_threaded else link
        self._errands = Errands[None](threaded=self._is_threaded)
        self._due = [math.inf] * len(store.partitions)
        self._not_before = [0.0] * len(store.partitions)
        self._last_errors: dict[int, str] = {}
        self._polled_at, self._is_closed = 0.0, False

    @property
    def next_turn(self) -> float:
        return self._polled_at + _POLL_SECONDS if self._errands else min(self._due)

    def expect(self, partition: int, seconds: float | None) -> None:
        """Its first schedule is due in so many seconds, if it has any."""
        due = math.inf if seconds is None else time.monotonic() + max(seconds, 0)
        self._due[partition] = max(due, self._not_before[partition])

    def take_turn(self) -> None:
        self._polled_at = time.monotonic()
        if not self._errands and min(self._due) <= self._polled_at:
            self._errands.start(None, self._fire)
        self._errands.finished()

    def close(self) -> None:
        self._is_closed = True
        if self._is_threaded:
            self._errands.wait(_CLOSING_SECONDS)
            self._link.close()

    def _fire(self) -> None:
        deadline = time.monotonic() + (_THREAD_TURN_SECONDS if self._is_threaded else _TURN_SECONDS)
        while not self._is_closed and (now := time.monotonic()) < deadline:
            due, partition = min((due, partition) for partition, due in enumerate(self._due))
            if due > now:
                return
            self.expect(partition, None if self._is_away(partition) else self._fire_page(partition))

    def _fire_page(self, partition: int) -> float | None:
        try:
            rest = Firing(self._link, partition, self._is_away).run(time.monotonic() + _TURN_SECONDS)
        except Exception as error:  # whatever is wrong with schedules, leases must go on
            # The heartbeat tells of outages.
            if not isinstance(error, StoreUnavailable) and str(error) not in self._last_errors.values():
                log.warning("Schedules wait: %s", error, exc_info=not isinstance(error, StoreError))
            self._last_errors[partition], self._not_before[partition] = str(error), time.monotonic() + _RETRY_SECONDS
            return _RETRY_SECONDS
        self._last_errors.pop(partition, None)
        return rest
