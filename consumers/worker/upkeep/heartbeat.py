"""Renew the leases of a worker's processes, recover expired leases, fire schedules, and restore lost jobs."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions import limits
from perdure.consumers.worker.catalog import Offer, offer
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.upkeep.errands import Errands
from perdure.consumers.worker.upkeep.lookout import Lookout
from perdure.consumers.worker.upkeep.presence import Presence, Round
from perdure.consumers.worker.upkeep.scheduler import Scheduler
from perdure.consumers.worker.upkeep.stored_scheduler import StoredScheduler
from perdure.state import commands
from perdure.state.commands.maintenance import Beat, Interrupted
from perdure.state.common.errors import IncompatibleStore, StoreError
from perdure.state.redis import partitions
from perdure.state.redis.link import Link, Routine
from perdure.state.redis.scripts import Call
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

log = logging.getLogger("perdure.worker")

_RETRY_SECONDS = 0.1
_CLOSING_SECONDS = 1.0
_PATIENCE_SECONDS, _SLOW_NODE_SECONDS = 0.1, 0.02


@dataclass
class News:
    """What a round of heartbeats has found."""

    hung: set[str] = field(default_factory=set)
    """The processes that did not report a step past its deadline."""
    lanes: dict[str, dict[int, int]] = field(default_factory=dict)
    """How many interrupted steps each lane has, by partition."""


class _Visit(NamedTuple):
    presence: Presence
    outcome: Beat | StoreError | None
    rest: float = 0.0


class Heartbeat:
    """Uses its own connections, so that no amount of work can delay a renewal."""

    def __init__(self, store: Store, settings: Settings, *, listed: bool) -> None:
        self.id = settings.new_worker_id()
        self.link = Link(store, timeout=2.0)
        self.queues: Sequence[str] = ()
        self.offer = Offer([], [])
        """That of the processes that are added from now on."""
        self.next_look = math.inf
        self.on_interrupted: Callable[[list[Interrupted]], None] = lambda steps: None
        self._store, self._settings = store, settings
        self._listed = listed
        self._numbers = itertools.count(1)
        self._holders: dict[str, Offer] = {}
        count = len(store.partitions)
        self._presences = [Presence(partition, count) for partition in range(count)]
        self._errands = Errands[list[_Visit]](threaded=store.cluster is not None)
        self._visiting: set[int] = set()
        self._failing: set[Address | None] = set()
        self._news, self._collected_at = News(), 0.0
        self._lookout = Lookout(self.link, settings.lease)
        self._stored_scheduler: StoredScheduler | None = None

    @property
    def next_beat(self) -> float:
        due = min((each.due for each in self._presences if each.partition not in self._visiting), default=math.inf)
        due = min(due, self._stored_scheduler.next_turn) if self._stored_scheduler else due
        return min(due, self._collected_at + _SLOW_NODE_SECONDS) if self._errands else due

    def hurry(self, at: float = 0.0) -> None:
        """Have the next beat come by then."""
        for presence in self._presences:
            presence.due = min(presence.due, at)

    def register_app(self, app: apps.App, *, schedules: bool) -> None:
        self.queues = self._settings.queues or app.__perdure__.queues()
        self.offer = offer(app)
        self._tenant_limits = limits.tenant_gates(app.tenant_limits)
        for presence in self._presences if schedules else ():
            presence.scheduler = Scheduler(self.link, app.__perdure__.schedules, presence.partition)
        if schedules:
            self._stored_scheduler = StoredScheduler(self._store, self.link, lambda n: self._presences[n].is_failing)
        self.hurry()

    def add_process(self, *, later: bool = False) -> str:
        """With `later`, it gets its lease, and so can claim steps, only once it has made an offer."""
        holder = f"{self.id}/{next(self._numbers)}"
        if not later:
            self._holders[holder] = self.offer
            self._collect()
            self._visit(self._presences, Round(dict(self._holders), self._register, None))
            self._collect()
        return holder

    def update_process(self, holder: str, offer: Offer) -> None:
        """The next beat, which is now due, registers it."""
        self._holders[holder] = offer
        self.hurry()

    def end_process(self, holder: str, cause: str, detail: str | None = None) -> None:
        """Have the next beat, which is now due, hand back the steps of a process that is gone."""
        self._holders.pop(holder, None)
        for presence in self._presences:
            presence.ended[holder] = (cause, detail)
        self.hurry()

    def beat(self) -> News:
        """In the partitions that are due. Where Redis cannot be used, the next beat is due soon."""
        self._collect()
        # Partitions that are nearly due come along, so that they keep sharing a round trip.
        now, settings, holders = time.monotonic(), self._settings, dict(self._holders)
        is_due = any(each.due <= now for each in self._presences if not each.is_failing)
        soon = math.inf if len(self._presences) == 1 else now + is_due * settings.beat_interval / 4
        sweep = partial(commands.maintenance.sweep, patience=settings.lease) if self._listed else None
        round = Round(holders, self._register, cache(partial(self._beat_call, list(holders))), sweep, self._watched())
        self._visit([each for each in self._presences if each.due <= soon], round)
        self._collect()
        if self._stored_scheduler:
            self._stored_scheduler.take_turn()
        news, self._news = self._news, News()
        return news

    def look(self) -> None:
        """Take steps back from other workers' processes that seem to be gone, and vouch for this one's."""
        sighting = self._lookout.look()
        for presence in self._presences:
            presence.gone.update(dict.fromkeys(sighting.gone))
        if sighting.gone or sighting.has_own_dropped:
            self.hurry()
        self.next_look = time.monotonic() + self._lookout.rest

    @contextmanager
    def beating(self, tell: Callable[[News], object] = bool) -> Iterator[None]:
        """Beat on another thread while the block runs."""
        stop = threading.Event()

        def keep_beating() -> None:
            with suppress(IncompatibleStore):
                while not stop.wait(max(self.next_beat - time.monotonic(), 0)):
                    tell(self.beat())

        thread = threading.Thread(target=keep_beating, name="perdure-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def close(self) -> None:
        """Where Redis is away, the leases run out instead."""
        if self._stored_scheduler:
            self._stored_scheduler.close()
        self._errands.wait(_CLOSING_SECONDS)
        with suppress(StoreError):
            self._collect()
            self._visit(self._presences, None)
            self._errands.wait(3 * _CLOSING_SECONDS)
            self._collect()
        self.link.close()

    def _leave(self, presence: Presence) -> Routine[Beat | None]:
        yield from presence.routine(Round({}, self._register, None))
        # This may be the last worker, and releasing its steps may have left a backlog.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while (yield commands.maintenance.catch_up()) and time.monotonic() < deadline:
            pass
        if self._listed:
            yield commands.maintenance.unlist(name=self.id, queues=self.queues)
        return None

    def _visit(self, presences: list[Presence], round: Round | None) -> None:
        """Start an errand to each of their nodes that has none, and wait a little for the nodes that answer."""
        by_node: dict[Address | None, list[Presence]] = {}
        for presence in presences:
            if presence.partition not in self._visiting:
                by_node.setdefault(self._store.node_of(presence.partition), []).append(presence)
        started = []
        for node, own in by_node.items():
            if node in self._errands:
                for presence in own:
                    presence.due = max(presence.due, time.monotonic() + _SLOW_NODE_SECONDS)
                continue
            for presence in own:
                presence.due = math.inf
                self._visiting.add(presence.partition)
            self._errands.start(node, partial(self._errand, own, round))
            started += [] if node in self._failing else [node]
        self._errands.wait(min(_PATIENCE_SECONDS, self._settings.beat_interval / 2), started)

    def _errand(self, presences: list[Presence], round: Round | None) -> list[_Visit]:
        routines = {each.partition: each.routine(round) if round else self._leave(each) for each in presences}
        outcomes, visits = self.link.run_together(routines), []
        for presence in presences:
            try:
                outcome = outcomes[presence.partition]
                visits.append(
                    _Visit(presence, outcome, presence.rest_after(outcome) if isinstance(outcome, Beat) else 0)
                )
            except StoreError as error:
                visits.append(_Visit(presence, error))
        return visits

    def _collect(self) -> None:
        visits, now = [visit for errand in self._errands.finished() for visit in errand], time.monotonic()
        self._collected_at = now
        for presence, outcome, rest in visits:
            self._visiting.discard(presence.partition)
            presence.is_failing = isinstance(outcome, StoreError)
            rest = _RETRY_SECONDS if presence.is_failing else min(rest, self._settings.beat_interval)
            presence.due = min(presence.due, now + rest) if rest else 0.0
            if isinstance(outcome, Beat):
                self._take(presence.partition, outcome)
        if visits:
            self._tell(visits)

    def _take(self, partition: int, beat: Beat) -> None:
        self._news.hung.update(beat.hung)
        if self._stored_scheduler:
            self._stored_scheduler.expect(partition, None if beat.next_tick is None else beat.next_tick - beat.time)
        for lane, depth in beat.lane_depths.items():
            self._news.lanes.setdefault(lane, {}).update({partition: depth} if depth else {})
        if partition == self._watched():
            self._lookout.watch(beat.others, list(self._holders), partition)
            self.next_look = min(self.next_look, time.monotonic() + self._lookout.rest)

    def _watched(self) -> int:
        return next((each.partition for each in self._presences if not each.is_failing), partitions.FIRST)

    def _tell(self, visits: list[_Visit]) -> None:
        """Once, however many partitions have the same to say."""
        taken: dict[str, list[Interrupted]] = {}
        for presence, _, _ in visits:
            for source, steps in presence.interrupted:
                taken.setdefault(source, []).extend(steps)
            presence.interrupted.clear()
        for source, steps in taken.items():
            if steps:
                log.warning("Took %d interrupted steps back from %s", len(steps), source)
                self.on_interrupted(steps)
        for holder in {holder for _, beat, _ in visits if isinstance(beat, Beat) for holder in beat.unregistered}:
            log.warning("The lease of %s had run out. It takes a new one.", holder)
        for presence, outcome, _ in visits:
            if isinstance(outcome, IncompatibleStore):
                raise outcome
            if (
                isinstance(outcome, StoreError)
                and (node := self._store.node_of(presence.partition)) not in self._failing
            ):
                log.warning("%s Running steps go on, and their results are kept.", outcome)
                self._failing.add(node)
        still = {self._store.node_of(each.partition) for each in self._presences if each.is_failing}
        for node in self._failing - still:
            is_replaced = self._store.cluster is not None and node not in self._store.cluster.owners
            log.info("%s %s", self._store.name_of(node), "has been replaced" if is_replaced else "answers again")
        self._failing &= still

    def _beat_call(self, holders: list[str], is_thorough: bool, is_watching: bool) -> Call[Beat]:
        # `rq info` cannot show a cluster's namespace whole.
        is_listed = self._listed and self.queues and self._store.cluster is None
        return commands.maintenance.beat(
            holders=holders,
            lease=self._settings.lease,
            interval=self._settings.beat_interval,
            queues=self.queues,
            listed_as=self.id if is_listed else None,
            is_thorough=is_thorough,
            is_watching=is_watching,
        )

    def _register(self, holder: str, offer: Offer) -> Call[None]:
        return commands.maintenance.register(
            holder=holder,
            worker=self.id,
            lease=self._settings.lease,
            unknown_grace=self._settings.unknown_grace,
            queues=self.queues,
            catalog=offer.catalog,
            awaited=offer.awaited or None,
            tenant_limits=self._tenant_limits,
        )
