"""Submit orders while faults come, then let everything converge, and check the books."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from chaos import books, shop
from chaos.faults import Fleet
from perdure import Client, Conflict, StoreFull, StoreUnavailable
from perdure.testing import Reply
from support import eventually

_IN_FLIGHT = 150
_PRODUCERS = 8


@dataclass
class Outcome:
    runs: int = 0
    seconds: float = 0.0
    faults: Counter = field(default_factory=Counter)
    events: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)


class Trial:
    """The seed fixes the kinds of fault, their order and their targets. Timing is the machine's."""

    def __init__(self, site, *, seed, runs, faults, without="", kinds=Fleet.KINDS, say=lambda text: None):
        self._site, self._seed, self._runs, self._faults, self._kinds, self._say = site, seed, runs, faults, kinds, say
        self._accepted, self._outcome, self._room = {}, Outcome(), threading.Event()
        self._given_up = False
        (site.folder / "books").mkdir()
        self._model = site.model(self._answer)
        self._fleet = Fleet(site, without)
        self._client = site.stack.enter_context(Client(self._fleet.clients_line.proxy.url))

    def run(self):
        started, crashes = time.monotonic(), []
        threading.excepthook, hook = lambda crash: crashes.append(crash.exc_value), threading.excepthook
        try:
            with ThreadPoolExecutor(_PRODUCERS) as producers:
                submitted = producers.map(self._submit, range(self._runs))
                try:
                    self._inflict()
                except BaseException:
                    self._given_up = True
                    raise
                finally:
                    self._faults = 0
                    self._room.set()
                list(submitted)
        finally:
            threading.excepthook = hook
        if crashes:
            raise crashes[0]
        self._converge()
        self._check()
        self._outcome.runs, self._outcome.seconds = len(self._accepted), time.monotonic() - started
        return self._outcome

    def _answer(self, request):
        self._model.requests.clear()
        with suppress(IndexError):
            return self._fleet.model_faults.pop()
        order = {"order": int(request.prompt)}
        return [Reply(calls=[("look_up", order), ("charge", order)]), Reply(calls=[("ship", order)]), "shipped"][
            request.turn
        ]

    def _submit(self, order):
        """The orders keep pace with the faults, so that each fault meets work."""
        while order * self._faults > (self._outcome.faults.total() + 1) * self._runs or not self._room.is_set():
            time.sleep(0.02)
        options = {"key": str(order), "tenant": f"tenant {order % 5}"}
        while order not in self._accepted and not self._given_up:
            try:
                if order % 4:
                    self._accepted[order] = self._client.submit("clerk", str(order), **options).id
                else:
                    self._accepted[order] = self._client.enqueue("fulfil", {"order": order}, **options).id
            except (StoreUnavailable, StoreFull):
                time.sleep(0.1)

    def _inflict(self):
        order, threads = random.Random(self._seed), []
        kinds = [
            kind
            for _ in range(self._faults // len(self._kinds) + 1)
            for kind in order.sample(self._kinds, len(self._kinds))
        ]
        for number, kind in enumerate(kinds[: self._faults]):
            chance, due = random.Random(f"{self._seed} {number}"), time.monotonic() + order.uniform(0.1, 0.5)
            while True:
                self._make_room()
                caught_up = len(self._accepted) * self._faults >= (number + 0.5) * self._runs
                if time.monotonic() > due and caught_up and (thread := self._fleet.begin(kind, chance)):
                    break
                assert time.monotonic() < due + 60, f"No progress: {self._site.admin.status()}"
                time.sleep(0.05)
            threads.append(thread)
            self._outcome.faults[kind] += 1
            if number % 25 == 24:
                self._say(f"{number + 1} faults, {len(self._accepted):,} runs accepted")
        for thread in threads:
            thread.join()

    def _make_room(self):
        with suppress(StoreUnavailable):
            now = self._site.admin.status()
            self._room.set() if now.pending - 2 * now.uncertain < _IN_FLIGHT else self._room.clear()

    def _converge(self):
        """A person settles what no reconciler could, from the books, once no old attempt can still act."""
        calm, admin = time.monotonic() + shop.SETTLE, self._site.admin

        def settled():
            for call in admin.uncertain() if time.monotonic() > calm else ():
                happened = call.idempotency_key in books.keys("ship", call.arguments["order"])
                with suppress(Conflict):
                    admin.resolve(call.id, *(("done", "shipped") if happened else ("not_done",)))
            now = admin.status()
            return now.pending <= now.parked

        with suppress(AssertionError):
            eventually(settled, timeout=90)

    def _check(self):
        site, outcome = self._site, self._outcome
        outcome.violations += site.admin.doctor().problems
        for order, run_id in sorted(self._accepted.items()):
            if not site.raw.exists(site.key("run", run_id)):
                outcome.violations.append(f"order {order}: its accepted run {run_id} is lost")
                continue
            if (info := site.client.run(run_id).info()).status != "done":
                outcome.violations.append(f"order {order}: {run_id} is {info.status}: {info.waits_for or info.error}")
            for kind in ("charge", "ship"):
                if (count := len(books.keys(kind, order))) != 1:
                    outcome.violations.append(f"order {order}: {run_id} has {count} effects of the kind {kind}")
        for journal in site.raw.scan_iter(site.key("journal", "*"), count=1000):
            for _, entry in site.raw.xrange(journal):
                self._check_entry(
                    entry[b"run"].decode(), json.loads(entry[b"event"]), json.loads(entry[b"data"] or "0")
                )

    def _check_entry(self, run_id, event, data):
        self._outcome.events[event["type"]] += 1
        if event["type"] == "parked":
            self._outcome.violations.append(f"{run_id}: the healthy step {event['step']} was parked")
        if (
            event["type"] == "marker"
            and isinstance(data, dict)
            and data.get("attempt", event["attempt"]) != event["attempt"]
        ):
            self._outcome.violations.append(
                f"{run_id}: attempt {data['attempt']} committed in the place of {event['attempt']}"
            )
