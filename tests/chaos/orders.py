"""An order, from its submission to its audit. Its customer also does for it what an operator would."""

import itertools
import json
import threading
import time
from contextlib import suppress

from chaos import audit, books
from chaos.audit import Entry, Expected, Violation
from chaos.books import Line
from perdure import (
    Conflict,
    NeedsAttention,
    NotFound,
    RunCancelled,
    RunFailed,
    StoreFull,
    StoreUnavailable,
    WaitTimeout,
)
from perdure.state.common import identifiers

FATES = ("ends", "fails", "waits", "is dropped")


class Broken(Exception):
    """The order cannot go on. Its arguments are those of a `Violation`."""


class Order:
    """Each kind is a method that plays the customer, and returns what the books must then show."""

    def __init__(self, trial, number, kind, chance, *, queue=None, **details):
        self._trial, self.number, self.kind, self._chance = trial, number, kind, chance
        self._queue, self._details = queue, details
        self.session, self.run = f"order {number}", None
        self.has_ended = self.was_held_up = self._is_accepted = False
        self.left_alone, self.deployed = threading.Event(), threading.Event()
        """A fault that aims at the order clears the first until it is over, and a deploy sets the second."""
        self.left_alone.set()
        self._placed = time.monotonic()
        self._tips, self._sure_tips, self._unsure_tips = itertools.count(), [], []
        books.write(number, Line("note", kind))

    def follow(self):
        """Returns the violations, and the entries of the order's journals."""
        try:
            expected = getattr(self, self.kind)(**self._details)
        except NotFound as error:
            raise Broken("lost", str(error)) from None
        finally:
            self.has_ended = True
        self._trial.wait(self.left_alone.is_set)
        books.write(self.number, Line("closed"))
        lines, entries = books.read(self.number), self.journal()
        return [*audit.check_page(lines, expected), *audit.check_journal(entries)], entries

    def pay(self):
        self._enqueue("pay", what="charge")
        self._finish()
        return Expected(("charge",))

    def contested(self):
        """Four runs, of which three are in sessions of their own."""
        runs, arguments = [], {"order": self.number, "what": "charge"}
        for rival in range(3):
            options = {"key": f"rival {rival} of {self.number}", "metadata": {"order": self.number}}
            runs.append(self._trial.insist(self._trial.client.enqueue, "pay_once", arguments, **options))
        self._enqueue("pay_once", what="charge")
        runs.append(self.run)

        def have_ended():
            for self.run in runs:
                self._attend(self._trial.insist(self.run.info))
            return all(self._trial.insist(run.info).ended for run in runs)

        self._trial.wait(have_ended, pause=0.5)
        for self.run in runs:
            self._finish()
        return Expected(("charge",))

    def look_up(self):
        self._enqueue("look_up")
        self._finish()
        return Expected()

    def wire(self):
        self._enqueue("wire")
        self._finish()
        return Expected(("wire",))

    def clerk(self, agent="clerk"):
        self._submit(self._trial.client.submit, agent, str(self.number))
        self._finish()
        return Expected(("charge", "ship"))

    def harness(self):
        return self.clerk("harness")

    def fulfil(self, change=None, has_gift=None, is_accepted=False):
        """If it `is_accepted`, a person lets it go on under the changed code, and does not wait for the rollback."""
        self._is_accepted = is_accepted
        self._enqueue("fulfil", change=change)
        if change:
            self._await_deploy()
        answer = self._finish()
        if has_gift is not None:
            return Expected(("charge", *["gift"] * has_gift, "mail", "ship"))
        # Workers of both releases take turns at it, and a gift that one has begun may come after the other's mail.
        if answer["gift"] and not self.shows("do", "gift"):
            raise Broken("lost", "gift")
        return Expected(("charge", "mail", "ship"), maybe=("gift",))

    def renew(self):
        self._enqueue("renew")
        self._await_deploy()
        self._finish()
        return Expected(("charge",))

    def offer(self):
        self._enqueue("offer")
        if self._chance.random() < 0.3:
            self._attend_until(lambda: self.shows("do", "lapse"))
        else:
            time.sleep(self._chance.uniform(0, 0.4))
        self._signal("reply")
        return Expected((self._finish(),))

    def tips(self):
        """The first run takes two signals. The third races its end, and is for the session's next run."""
        self._enqueue("take_tips")
        self.tip()
        self.tip()
        self._attend_until(lambda: sum(line.verb == "do" for line in books.read(self.number)) >= 2)
        time.sleep(self._chance.uniform(0, 0.05))
        if self.left_alone.is_set():
            self.tip()
        self._finish()
        self._trial.wait(self.left_alone.is_set)
        self._enqueue("empty_jar")
        self._finish()
        return Expected(tuple(self._sure_tips), maybe=tuple(self._unsure_tips))

    def trip(self, fate=None):
        fate = fate or self._chance.choice(FATES)
        self._enqueue("trip", fate=fate, sold_out=True)
        if fate in ("waits", "is dropped"):
            self._attend_until(self.is_waiting)
            self._signal("go on")
        with suppress(RunFailed):
            self._finish(may_fail="sold out")
            raise Broken("unexpected", "a run that raised is done")
        return Expected(("hotel", "flight", "insurance"), undone=True)

    def subscribe(self):
        """With a priority, and paused for a moment."""
        client, insist = self._trial.client, self._trial.insist
        self._submit(client.enqueue, "subscribe", {"order": self.number}, priority=5)
        self._attend_until(lambda: insist(client.questions, session=self.session))
        insist(self.run.pause)
        for question in insist(client.questions, session=self.session):
            with suppress(Conflict):  # its first try was stored
                insist(client.answer, question.id, "gold")
        insist(self.run.resume)
        self.run = client.run(self._finish())
        self._finish()
        return Expected(("gold-1", "gold-2", "gold-3", "bonus"))

    def cancelled_trip(self):
        self._enqueue("trip", fate="ends", sold_out=False)
        payments = self._chance.randrange(4)
        self._attend_until(lambda: sum(line.verb == "do" for line in books.read(self.number)) >= payments)
        self._trial.insist(self.run.cancel, compensate=True)
        with suppress(RunCancelled):
            self._finish(may_be_cancelled=True)
            return Expected(("hotel", "flight", "insurance"))
        return Expected(maybe=("hotel", "flight", "insurance"), undone=True)

    def tip(self):
        """The signal has no key, so after an error nobody knows if it was stored. Another is then sent."""

        def send():
            self._unsure_tips.append(tip := f"tip-{next(self._tips)}-of-{self.number}")
            self._trial.client.session(self.session).signal("tip", tip)
            self._sure_tips.append(tip)
            self._unsure_tips.remove(tip)

        self._trial.insist(send)

    def shows(self, verb, what):
        return any(line[:2] == (verb, what) for line in books.read(self.number))

    def is_waiting(self):
        return self.shows("note", "waiting")

    def journal(self):
        """Of its session, and of all its descendants."""
        sessions, entries = [identifiers.opaque(self.session)], []
        key = self._trial.admin._service.pipelines.home_of(sessions[0]).keys
        while sessions:
            for _, fields in self._trial.insist(self._trial.read_stream, key("journal", sessions.pop())):
                run, event = fields[b"run"].decode(), json.loads(fields[b"event"])
                entries.append(Entry(run, event, json.loads(fields[b"data"] or "null")))
                if event["type"] == "spawned":
                    sessions.append(identifiers.opaque(identifiers.child_run_id(run, event["step"], 0)))
        return entries

    def _enqueue(self, task, **arguments):
        self._submit(self._trial.client.enqueue, task, {"order": self.number, **arguments})

    def _submit(self, submit, name, input, **options):
        options |= {"session": self.session, "tenant": f"tenant {self.number % 5}", "metadata": {"order": self.number}}
        self.run = self._trial.insist(submit, name, input, key=f"{name} {self.number}", queue=self._queue, **options)

    def _signal(self, name):
        with suppress(Conflict):  # it has ended, which `_finish` judges
            self._trial.insist(self.run.signal, name, key=name)

    def _await_deploy(self):
        self._attend_until(self.deployed.is_set)
        self._signal("deployed")

    def _attend_until(self, condition):
        """Or until the run has ended."""
        while not self._trial.wait(condition, 1, pause=0.05):
            if (info := self._trial.insist(self.run.info)).ended:
                return
            self._attend(info)

    def _finish(self, *, may_fail=None, may_be_cancelled=False):
        while True:
            try:
                return self._trial.insist(self.run.result, 4)
            except WaitTimeout:
                pass
            except NeedsAttention:
                self._attend(self._trial.insist(self.run.info))
            except RunCancelled as error:
                if may_be_cancelled:
                    raise
                raise Broken("cancelled", str(error)) from None
            except RunFailed as error:
                if may_fail and may_fail in error.reason:
                    raise
                self._retry("environment", error.reason, "failed")

    def _attend(self, info):
        for step in info.steps:
            if step.status == "uncertain":
                self._resolve(step)
        if parked := next((step for step in info.steps if step.status == "parked"), None):
            self._retry(parked.cause, parked.error or "", f"parked ({parked.cause})")

    def _resolve(self, step):
        """A person calls the attempt off, and then reads the books."""
        happened = self._trial.insist(books.has, self.number, step.idempotency_key, void=step.attempts)
        with suppress(Conflict, StoreUnavailable):
            self._trial.admin.resolve(step.id, *(("done", "done") if happened else ("not_done",)))

    def _retry(self, cause, error, state):
        """Once the cause is gone. A step that was blamed for crashes is judged from its journal."""
        fleet, is_changed = self._trial.fleet, self.kind == "renew" or "change" in self._details
        if cause == "mismatch" and not is_changed and "ctx.patched" in error:
            return self._accept()  # it came from release 2 to release 1 in the middle of its gift
        if cause not in ("crash", "hang", "lost"):
            if cause == "environment" and "401" in error:
                spell = fleet.wrong_key
            elif (cause == "code" and "misspelt" in error) or (cause == "mismatch" and is_changed):
                spell = fleet.broken_code
            else:
                spell = None
            if spell is None or spell.ends < self._placed:
                raise Broken(state, f"{self.run.id}: {error}")
            self.was_held_up = True
            if cause == "mismatch" and self._is_accepted:
                return self._accept()
            self._trial.wait(spell.is_over)
        try:
            self.run.retry()
        except (StoreUnavailable, StoreFull):
            time.sleep(0.1)
        except Conflict as refusal:
            if "compensated" in str(refusal):
                raise Broken("wrongly undone", f"{self.run.id}: {error}") from None

    def _accept(self):
        with suppress(Conflict, StoreUnavailable, StoreFull):
            self._trial.admin.accept_parked([self.run.id])

    def story(self):
        """Its page of the books and its journals, for whoever has to explain a violation."""
        page = (" ".join(line) for line in books.read(self.number))
        entries = (f"{run} {json.dumps(event)} {str(data)[:200]}" for run, event, data in self.journal())
        return "".join(f"\n    {line}" for line in (*page, *entries))

    def violation(self, kind, text):
        return Violation(kind, f"order {self.number} ({self.kind}): {text}")
