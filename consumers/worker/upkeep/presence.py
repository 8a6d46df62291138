"""A worker in one partition: its processes' leases there, and its share of that partition's upkeep."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perdure.consumers.worker.catalog import Offer
from perdure.consumers.worker.upkeep.scheduler import Scheduler
from perdure.state import commands
from perdure.state.commands.maintenance import Beat, Interrupted, Released
from perdure.state.redis.link import Routine
from perdure.state.redis.partitions import stride
from perdure.state.redis.scripts import Call

log = logging.getLogger("perdure.worker")

_SWEEP_SECONDS = 1.0


@dataclass(frozen=True)
class Round:
    """What one round of heartbeats does in every partition."""

    holders: Mapping[str, Offer]
    register: Callable[[str, Offer], Call[None]]
    beat: Callable[[bool, bool], Call[Beat]] | None
    """From whether it is thorough, and watching. With None, the round only registers and releases."""
    sweep: Callable[[], Call[Any]] | None = None
    watched: int | None = None
    """The partition that is to name other workers' processes."""


@dataclass
class Presence:
    """One thread at a time runs its routine. Any thread may add to `ended` and `gone`."""

    partition: int
    partitions: int
    scheduler: Scheduler | None = None
    due: float = 0.0
    is_failing: bool = False
    ended: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    """The worker's processes that have yet to be released here, with the cause and its detail."""
    gone: dict[str, None] = field(default_factory=dict)
    """Other workers' processes whose connections have closed."""
    interrupted: list[tuple[str, list[Interrupted]]] = field(default_factory=list)
    """The steps that were taken back, and from whom, until the heartbeat has told of them."""
    _registered: dict[str, Offer] = field(default_factory=dict)
    _beats: int = 0
    _next_sweep: float = 0.0

    def routine(self, round: Round) -> Routine[Beat | None]:
        yield from self._hand_back()
        for holder, offer in round.holders.items():
            if self._registered.get(holder) is not offer:
                yield round.register(holder, offer)
                self._registered[holder] = offer
        if round.beat is None:
            return None
        self._beats += 1
        is_thorough = (self._beats + self.partition) % stride(self.partitions) == 0
        beat: Beat = yield round.beat(is_thorough, round.watched == self.partition)
        self.interrupted.append(("a silent or hung process", beat.interrupted))
        for holder in beat.unregistered:
            del self._registered[holder]
        for holder in beat.unregistered:
            yield round.register(holder, round.holders[holder])
            self._registered[holder] = round.holders[holder]
        if round.sweep and beat.has_runs and is_thorough and time.monotonic() >= self._next_sweep:
            repaired, _, page = yield round.sweep()
            # A page a second in all partitions together.
            rest = _SWEEP_SECONDS * max(self.partitions * page / 100, 1)
            # While steps are being found, the next page is worth a look at the next beat.
            self._next_sweep = 0.0 if repaired else time.monotonic() + rest
            if repaired:
                log.warning("Put back %d steps whose jobs had been removed or lost", repaired)
        return beat

    def rest_after(self, beat: Beat) -> float:
        """Fire the schedules. Returns the seconds until more than a lease needs the next beat."""
        next_tick = self.scheduler.fire(beat.time) if self.scheduler else math.inf
        return 0 if beat.more else next_tick

    def _hand_back(self) -> Routine[None]:
        for holder, (cause, detail) in list(self.ended.items()):
            release = commands.maintenance.release(holder=holder, cause=cause, detail=detail)
            self.interrupted.append((holder, (yield release)))
            del self.ended[holder]
            self._registered.pop(holder, None)
        for holder in list(self.gone):
            del self.gone[holder]  # after an outage it would no longer say anything
            taken = Released([], more=True)
            while taken.more:
                taken = yield commands.maintenance.take_back(holder=holder, passed=taken.passed)
                self.interrupted.append((f"{holder}, whose connection has closed", taken.interrupted))
