"""Notice that another worker's process has lost its connection, well before its lease runs out."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from perdure.consumers.worker.upkeep.errands import Errands
from perdure.state.common.errors import StoreError
from perdure.state.redis.link import Link
from perdure.state.redis.partitions import FIRST

_LOOK_SECONDS = 0.15
_LEAST_SILENCE = 0.5  # a listener connects again within a quarter of a second


class Sighting(NamedTuple):
    gone: list[str]
    """Other workers' processes that have been missing for long enough. Each is named once."""
    has_own_dropped: bool
    """One of this worker's processes has lost its subscription. A beat tells the others that it is still alive."""


class Lookout:
    """Every process keeps a subscription, which Redis drops as soon as the process's host closes the connection."""

    def __init__(self, link: Link, lease: float) -> None:
        self._link, self._lease = link, lease
        self._silence = max(lease / 10, _LEAST_SILENCE)
        self._missing_since: dict[str, float | None] = {}
        self._own: dict[str, int] = {}
        self._partition = FIRST
        self._errands = Errands[dict[str, int]](threaded=link.store.cluster is not None)

    @property
    def rest(self) -> float:
        """The seconds until it is worth looking again."""
        return max(_LOOK_SECONDS, self._silence / 4) if self._missing_since else self._lease

    def watch(self, holders: Sequence[str], own: Sequence[str], partition: int) -> None:
        """A process subscribes in every partition, and one of them is watched."""
        self._partition = partition
        self._own = {holder: self._own.get(holder, 1) for holder in own}
        missing = {holder: since for holder, since in self._missing_since.items() if since is not None}
        self._missing_since = dict.fromkeys(holders) | missing

    def look(self) -> Sighting:
        holders, now = [*self._missing_since, *self._own], time.monotonic()
        is_fresh = not self._errands
        try:
            counts = self._errands.result_of(partial(self._count, holders, self._partition), _LOOK_SECONDS / 2)
        except StoreError:  # an outage, or a user who may not ask
            self._missing_since = {}
            return Sighting([], False)
        if counts is None or not is_fresh:
            return Sighting([], False)
        has_own_dropped = any(before and not counts[holder] for holder, before in self._own.items())
        self._own = {holder: counts[holder] for holder in self._own}
        # What closed this worker's own connection, such as a proxy's restart or a failover, has closed the others' too.
        if now < self._link.broke_at + self._lease:
            self._missing_since = {}
        gone = []
        for holder in list(self._missing_since):
            since = self._missing_since[holder] = None if counts[holder] else self._missing_since[holder] or now
            if since is not None and now - since >= self._silence:
                gone.append(holder)
                del self._missing_since[holder]
        return Sighting(gone, has_own_dropped)

    def _count(self, holders: list[str], partition: int) -> dict[str, int]:
        keys = self._link.store.partitions[partition]
        return dict(
            zip(holders, self._link.subscribers([keys("halt", each) for each in holders], partition), strict=True)
        )
