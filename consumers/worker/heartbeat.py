"""Renew the leases of a worker's processes, recover expired leases, fire schedules, and restore lost jobs."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions import limits
from perdure.consumers.worker.catalog import Offer, offer
from perdure.consumers.worker.lookout import Lookout
from perdure.consumers.worker.scheduler import Scheduler
from perdure.consumers.worker.settings import Settings
from perdure.state import commands
from perdure.state.commands.maintenance import Beat, Interrupted, Released
from perdure.state.common.errors import IncompatibleStore, StoreError
from perdure.state.redis.link import Link
from perdure.state.redis.store import Store

log = logging.getLogger("perdure.worker")

_RETRY_SECONDS = 0.1
_SWEEP_SECONDS = 1.0
_CLOSING_SECONDS = 1.0


class Heartbeat:
    """Uses its own connection, so that no amount of work can delay a renewal."""

    def __init__(self, store: Store, settings: Settings, *, listed: bool) -> None:
        self.id = settings.new_worker_id()
        self.link = Link(store, timeout=2.0)
        self.queues: Sequence[str] = ()
        self.offer = Offer([], [])
        """That of the processes that are added from now on."""
        self.scheduler: Scheduler | None = None
        self.next_beat = 0.0
        self.next_look = math.inf
        self.on_interrupted: Callable[[list[Interrupted]], None] = lambda steps: None
        self._settings = settings
        self._listed = listed
        self._numbers = itertools.count(1)
        self._holders: dict[str, Offer] = {}
        self._outdated: set[str] = set()
        self._ended: dict[str, tuple[str, str | None]] = {}
        self._next_sweep = 0.0
        self._failing = False
        self._lookout = Lookout(self.link, settings.lease)

    def register_app(self, app: apps.App, *, schedules: bool) -> None:
        self.queues = self._settings.queues or app.__perdure__.queues()
        self.offer = offer(app)
        self._tenant_limits = limits.tenant_gates(app.tenant_limits)
        self.scheduler = Scheduler(self.link, app.__perdure__.schedules) if schedules else None
        self.next_beat = 0.0

    def add_process(self, *, later: bool = False) -> str:
        """With `later`, it gets its lease, and so can claim steps, only once it has made an offer."""
        holder = f"{self.id}/{next(self._numbers)}"
        if not later:
            self._holders[holder] = self.offer
            with suppress(StoreError):  # the next beat finds it unregistered
                self._register(holder)
        return holder

    def update_process(self, holder: str, offer: Offer) -> None:
        """The next beat, which is now due, registers it."""
        self._holders[holder] = offer
        self._outdated.add(holder)
        self.next_beat = 0.0

    def end_process(self, holder: str, cause: str, detail: str | None = None) -> None:
        """Have the next beat, which is now due, hand back the steps of a process that is gone."""
        self._holders.pop(holder, None)
        self._outdated.discard(holder)
        self._ended[holder] = (cause, detail)
        self.next_beat = 0.0

    def beat(self) -> Beat | None:
        """None while Redis cannot be used. The next beat is then due soon."""
        try:
            beat = self._beat()
            next_tick = self.scheduler.fire(beat.time) if self.scheduler else math.inf
        except IncompatibleStore:
            raise
        except StoreError as error:
            if not self._failing:
                log.warning("%s Running steps go on, and their results are kept.", error)
            self._failing, self.next_beat = True, time.monotonic() + _RETRY_SECONDS
            return None
        if self._failing:
            log.info("Redis at %s answers again", self.link.store.location)
        rest = 0 if beat.more else min(self._settings.beat_interval, next_tick)
        self._failing, self.next_beat = False, time.monotonic() + rest
        return beat

    def look(self) -> None:
        """Take steps back from other workers' processes that seem to be gone, and vouch for this one's."""
        sighting = self._lookout.look()
        for holder in sighting.gone:
            taken = Released([], more=True)
            with suppress(StoreError):
                while taken.more:
                    taken = self.link.run(commands.maintenance.take_back(holder=holder, passed=taken.passed))
                    self._note(taken.interrupted, f"{holder}, whose connection has closed")
        if sighting.gone or sighting.has_own_dropped:
            self.next_beat = 0.0
        self.next_look = time.monotonic() + self._lookout.rest

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Beat on another thread while the block runs."""
        stop = threading.Event()

        def keep_beating() -> None:
            with suppress(IncompatibleStore):
                while not stop.wait(max(self.next_beat - time.monotonic(), 0)):
                    self.beat()

        thread = threading.Thread(target=keep_beating, name="perdure-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def close(self) -> None:
        """If Redis is away, the leases run out instead."""
        with suppress(StoreError):
            self._release_ended()
            # This may be the last worker, and releasing its steps may have left a backlog.
            deadline = time.monotonic() + _CLOSING_SECONDS
            while self.link.run(commands.maintenance.catch_up()) and time.monotonic() < deadline:
                pass
            if self._listed:
                self.link.run(commands.maintenance.unlist(name=self.id, queues=self.queues))
        self.link.close()

    def _beat(self) -> Beat:
        self._release_ended()
        for holder in list(self._outdated):
            registered = self._holders[holder]
            self._register(holder)
            self._outdated.discard(holder)
            if self._holders[holder] is not registered:  # another thread has changed it meanwhile
                self._outdated.add(holder)
        beat = self.link.run(
            commands.maintenance.beat(
                holders=list(self._holders),
                lease=self._settings.lease,
                interval=self._settings.beat_interval,
                queues=self.queues,
                listed_as=self.id if self._listed and self.queues else None,
            )
        )
        self._lookout.watch(beat.others, list(self._holders))
        self.next_look = min(self.next_look, time.monotonic() + self._lookout.rest)
        self._note(beat.interrupted, "a silent or hung process")
        for holder in beat.unregistered:
            log.warning("The lease of %s had run out. It takes a new one.", holder)
            self._register(holder)
        if self._listed and time.monotonic() >= self._next_sweep:
            self._sweep()
        return beat

    def _register(self, holder: str) -> None:
        settings, offer = self._settings, self._holders[holder]
        self.link.run(
            commands.maintenance.register(
                holder=holder,
                worker=self.id,
                lease=settings.lease,
                unknown_grace=settings.unknown_grace,
                queues=self.queues,
                catalog=offer.catalog,
                awaited=offer.awaited or None,
                tenant_limits=self._tenant_limits,
            )
        )

    def _release_ended(self) -> None:
        for holder, (cause, detail) in list(self._ended.items()):
            self._note(self.link.run(commands.maintenance.release(holder=holder, cause=cause, detail=detail)), holder)
            del self._ended[holder]

    def _sweep(self) -> None:
        repaired = self.link.run(commands.maintenance.sweep(patience=self._settings.lease)).repaired
        # While steps are being found, the next page is worth a look at the next beat.
        self._next_sweep = 0.0 if repaired else time.monotonic() + _SWEEP_SECONDS
        if repaired:
            log.warning("Put back %d steps whose jobs had been removed or lost", repaired)

    def _note(self, interrupted: list[Interrupted], source: str) -> None:
        if interrupted:
            log.warning("Took %d interrupted steps back from %s", len(interrupted), source)
            self.on_interrupted(interrupted)
