"""Place orders while faults come, and audit each order when it ends."""

import asyncio
import itertools
import math
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import psutil
import redis

from chaos import audit, books, cluster_faults, defences, faults
from chaos.audit import Violation
from chaos.fleet import Fleet
from chaos.orders import Broken, Order
from perdure import Client, StoreFull, StoreUnavailable
from perdure.producers import background
from perdure.state.common import identifiers
from perdure.state.lifecycle import erasure
from perdure.state.queries.snapshots import Located, in_groups

# The cheap kinds are the most common, so that a long trial spends its time on faults.
_SHARES = {
    "pay": 140, "look_up": 36, "clerk": 4, "fulfil": 5, "offer": 4, "trip": 4,
    "cancelled_trip": 2, "tips": 3, "harness": 1, "wire": 1,
}  # fmt: skip
_ORDERS = tuple(Counter(_SHARES).elements())
_SUBSCRIPTIONS = ("subscribe",) * 3
"""They test no defence that can be taken out, so a trial of one has none."""
_MOST_OPEN, _MOST_QUEUED, _MOST_FAULTS, _TRIES = 600, 60, 8, 12
_MOST_KEPT, _STORIES = 2000, 5
_STANDSTILL_SECONDS = 120


class Halted(Exception):
    """The trial is over before its time."""


@dataclass
class Outcome:
    orders: Counter = field(default_factory=Counter)
    """Those that were audited, by kind."""
    faults: Counter = field(default_factory=Counter)
    """Those that hit, by kind."""
    misses: Counter = field(default_factory=Counter)
    """Tries whose aim another fault spoilt, by kind."""
    harms: Counter = field(default_factory=Counter)
    """What the aimed faults were seen to do."""
    events: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)
    caught_after: int | None = None
    """How many faults had been dealt at the first violation."""
    seconds: float = 0.0


class Trial:
    """The seed fixes the orders, the faults and their targets. Timing is the machine's.

    With a defence removed, the trial is the same, but ends at its first violation. An order that has been audited,
    and seen by `perdure doctor`, is erased, so that Redis restarts as fast at the end as at the beginning.
    """

    def __init__(self, site, *, seed, without="", kinds=tuple(faults.KINDS), say=None):
        self.site, self._seed, self._without, self._say = site, seed, without, say
        self._kinds, self._orders = (
            faults.deal(kinds, seed),
            faults.deal(_ORDERS + (() if without else _SUBSCRIPTIONS), seed),
        )
        self._outcome, self._lock, self._halted = Outcome(), threading.Lock(), threading.Event()
        self._numbers, self._dealt, self._moved = itertools.count(), 0, time.monotonic()
        self._open, self._inflicting, self._crashes = {}, set(), []
        self._audited, self._erasable = [], []
        (site.folder / "books").mkdir()
        # A short log, so that a restart does not take longer as the trial goes on.
        for server in site.cluster.nodes if site.cluster else [site.server]:
            server.settings += ["--auto-aof-rewrite-min-size", "16mb"]
        site.stack.enter_context(defences.remove(without))
        self.fleet = Fleet(site, without, self.wait)
        self.client, self.admin = site.stack.enter_context(Client(self.fleet.clients_line.url)), site.admin

    def run(self, *, runs, faults):
        """`runs` orders are placed, and the faults place more."""
        started = self._moved = time.monotonic()
        try:
            with suppress(Halted):
                self._deal(runs, faults)
                self._watch(lambda: not self._inflicting and not self._open)
                self._check_all()
        finally:
            self._halted.set()
            for thread in (*self._inflicting.copy(), *self._open.copy()):
                thread.join()
        if self._crashes:
            raise self._crashes[0]
        self._outcome.seconds = time.monotonic() - started
        return self._outcome

    def new_order(self, kind, **details):
        number = next(self._numbers)
        return Order(self, number, kind, random.Random(f"{self._seed} order {number}"), **details)

    def place(self, order):
        thread = threading.Thread(target=self._guard, args=(self._follow, order), daemon=True)
        self._open[thread] = order
        thread.start()

    def report(self, violation, order=None):
        is_told = self._say and order and len(self._outcome.violations) < _STORIES
        story = order.story() if is_told else ""
        with self._lock:
            self._outcome.violations.append(violation)
            self._outcome.caught_after = self._outcome.caught_after or self._dealt
        if self._say:
            self._say(f"After {self._dealt} faults: {violation}{story}")
        if self._without:
            self._halted.set()

    def count(self, harm, times):
        with self._lock:
            self._outcome.harms[harm] += times

    def wait(self, condition, seconds=math.inf, pause=0.03):
        """Returns the condition's value, once it is true or the time is up."""
        deadline = time.monotonic() + seconds
        while not (value := condition()) and time.monotonic() < deadline:
            if self._halted.wait(pause):
                raise Halted
        return value

    def insist(self, function, *arguments, **options):
        """Call it until neither Redis nor a page of the books is out of reach."""
        while not self._halted.is_set():
            with suppress(StoreUnavailable, StoreFull, redis.ConnectionError, BlockingIOError):
                return function(*arguments, **options)
            time.sleep(0.1)
        raise Halted

    def read_stream(self, key):
        """Straight from the server that has it."""
        if not self.site.cluster:
            return self.site.raw.xrange(key)
        for node in list(self.site.cluster.nodes):
            with suppress(redis.RedisError):
                if node.is_up:
                    return node.raw.xrange(key)
        raise redis.ConnectionError

    def _deal(self, runs, count):
        """The orders keep pace with the faults, so that each fault meets work."""
        placed, dice = 0, random.Random(self._seed)
        for number in range(1, count + 1):
            due = time.monotonic() + dice.uniform(0.1, 0.4)
            self._watch(lambda: len(self._inflicting) < _MOST_FAULTS)
            while placed < runs * number // count:
                if placed % 10 == 0:
                    self._watch(self._has_room)
                self.place(self.new_order(next(self._orders)))
                placed += 1
            self._dealt = number
            thread = threading.Thread(target=self._guard, args=(self._inflict, next(self._kinds), number), daemon=True)
            self._inflicting.add(thread)
            thread.start()
            if len(self._audited) >= min(_MOST_KEPT, runs / 3):
                self._consult_doctor()
            self._erase(2 * runs // count)
            if self._say and number % 25 == 0:
                self._say(f"{number} faults, {self._outcome.orders.total():,} runs audited")
            time.sleep(max(due - time.monotonic(), 0))

    def _has_room(self):
        queues = self.insist(self.admin.status).queues
        return len(self._open) < _MOST_OPEN and sum(each.queued + each.limited for each in queues) < _MOST_QUEUED

    def _watch(self, condition):
        """Wait, and meanwhile look out for a worker that has exited, and for orders that will never end."""
        while True:
            for worker in self.fleet.workers.values():
                if words := worker.last_words():
                    self.report(Violation("worker exited", words))
                    worker.restart()
            if self._halted.is_set():
                raise Halted
            if self.wait(condition, 1, pause=0.1):
                return
            if time.monotonic() > self._moved + _STANDSTILL_SECONDS:
                assert self._open, "A fault does not end."
                for order in self._open.copy().values():
                    info = order.run and self.insist(order.run.info)
                    state = info and f"{info.id} is {info.status}: {info.waits_for}"
                    self.report(order.violation("stuck", state), order)
                raise Halted

    def _guard(self, work, *arguments):
        try:
            work(*arguments)
        except Halted:
            pass
        except BaseException as error:
            self._crashes.append(error)
            self._halted.set()
        finally:
            self._moved = time.monotonic()
            self._open.pop(threading.current_thread(), None)
            self._inflicting.discard(threading.current_thread())

    def _inflict(self, kind, number):
        for attempt in range(_TRIES):
            with suppress(faults.Missed, psutil.NoSuchProcess):
                cluster_faults.KINDS[kind](self, random.Random(f"{self._seed} fault {number} {attempt}"))
                with self._lock:
                    self._outcome.faults[kind] += 1
                return
            if self._halted.is_set():
                raise Halted  # its order was given up, which is no miss
            with self._lock:
                self._outcome.misses[kind] += 1
        self.report(Violation("missed", f"fault {number} ({kind}) did not hit in {_TRIES} tries"))

    def _follow(self, order):
        try:
            violations, entries = order.follow()
        except Broken as error:
            books.write(order.number, books.Line("closed"))
            violations, entries = [error.args], []
        for violation in violations:
            self.report(order.violation(*violation), order)
        with self._lock:
            self._outcome.orders[order.kind] += 1
            self._outcome.events.update(entry.event["type"] for entry in entries)
            self._audited.append(order.session)

    def _consult_doctor(self):
        with self._lock:
            seen, self._audited = self._audited, []
        with self.fleet.redis_lock:
            problems = self.insist(self.admin.doctor).problems
        for problem in problems:
            self.report(Violation("doctor", problem))
        self._erasable += seen

    def _erase(self, count):
        """Side by side, which costs a fraction of as many calls of `Admin.erase`."""
        sessions, self._erasable = self._erasable[:count], self._erasable[count:]
        pipelines = self.admin._service.pipelines
        erase = partial(erasure.erase, pipelines, forks=False, dry_run=False)

        async def erase_all():
            found = [Located(pipelines.home_of(each), each) for each in map(identifiers.opaque, sessions)]
            await asyncio.gather(*map(erase, in_groups(found, 3 * len(pipelines))))

        self.insist(lambda: background.wait(erase_all()))

    def _check_all(self):
        self._consult_doctor()
        for number in range(next(self._numbers)):
            for kind, text in audit.check_closed(books.read(number)):
                self.report(Violation(kind, f"order {number}: {text}"))
