"""Hypothesis plays workers, people and the clock in any order, on a real Redis.

Every request is sent twice, and the guarantees are checked after each move. Then the faults stop, and all must end.
"""

import itertools
import json
import os
import random
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from perdure import Limit
from perdure.consumers.definitions import limits
from perdure.producers.background import wait
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.commands.nested import Children, Operation
from perdure.state.common import identifiers
from perdure.state.lifecycle import restore
from perdure.state.model.outcomes import (
    BackOff,
    Commit,
    Fail,
    MarkUncertain,
    NewStep,
    NoTrace,
    Park,
    Prechecked,
    Suspend,
)
from perdure.state.queries import invariants
from perdure.state.redis.refusals import Archived
from support.audit import Audit
from support.driver import Driver

LANES = ("suspect", "alone", "sole")
TOLD = dict.fromkeys(("approval", "parked", "uncertain", "finished"), "notice:any/tell")
CATALOG = [
    CatalogEntry("task:safe", "safe", "hold", 600, "default", undo="undo:safe"),
    CatalogEntry("task:never", "never", "hold", 600, "default", undo="undo:safe", subscriptions=TOLD),
    CatalogEntry("task:reported", "never", "report", 600, "default"),
    CatalogEntry("task:reconciled", "never", "hold", 600, "default", reconcile=True, undo="undo:never"),
    CatalogEntry("task:keyed", "never", "hold", 600, "default", screen=True, reconcile=True, undo="undo:never"),
    CatalogEntry("task:asks", "never", "hold", 600, "default", screen=True, subscriptions=TOLD),
    CatalogEntry("task:flow", "safe", "hold", 600, "default"),
    CatalogEntry("undo:safe", "safe", "hold", 600),
    CatalogEntry("undo:never", "never", "hold", 600, reconcile=True),
    CatalogEntry("notice:any/tell", "safe", "hold", 600, "default"),
]
TASKS = [entry.handler for entry in CATALOG if entry.handler.startswith("task:")] + ["task:flow"] * 2
OPERATIONS = ["safe step", "never step", "reconciled step", "sleep", "signal", "withdraw", "call", "map"]
KINDS = {"sleep": "sleep", "signal": "signal", "call": "children", "map": "children"}
tasks, numbers = st.sampled_from(TASKS), st.integers(0, 10**6)
EXAMPLES = os.environ.get("STATE_MACHINE_EXAMPLES", 60)


def pick(items, number):
    return items[number % len(items)]


class Fleet(RuleBasedStateMachine):
    catalog, tenant_limits, tenants = CATALOG, None, (None,)
    operations = OPERATIONS
    site = None
    seen = None
    """How often each script gave each reply, over all examples."""

    def __init__(self):
        super().__init__()
        self.site.raw.flushall()
        self.driver = Driver(self.site, self.catalog, self.tenant_limits)
        self.runs, self.live, self.zombies, self.waits, self.granted = [], [], [], {}, set()
        self.audit, self.numbers = Audit(self.site, self.catalog), itertools.count(1)

    def send(self, call):
        first, _ = (
            self.driver.twice(call)
            if call.script not in ("maintenance.beat", "maintenance.sweep")
            else (self.driver.run(call), None)
        )
        self.seen[call.script.partition(".")[2]] += 1
        return first

    def take(self, lease):
        if lease.handler == "task:asks" and lease.mode is None:
            assert (lease.run, lease.step) in self.granted, "a call started without approval"
        self.live.append(lease)

    def report(self, lease, outcome):
        if lease.handler == "task:flow" and "parent" not in lease.record:
            self.live, self.zombies = self.without_nested(lease)
        if successor := self.send(self.driver.settle_call(lease, outcome, chain=["default"])).successor:
            self.take(successor)

    def without_nested(self, parent):
        nested = [each for each in self.live if each.parent is parent]
        return [each for each in self.live if each not in nested], self.zombies + nested

    def outcomes(self, lease, number):
        """What a worker could report of this attempt. The first leads towards the end."""
        later, done = BackOff("transient", "later", delay=number % 2 * 30), Commit.of("x" * (number % 7 == 6) * 40_000)
        if lease.mode == "report":
            return [Commit.of("uncertain", ok=False)]
        if lease.mode == "reconcile":
            return [
                done,
                NoTrace(0, True, 0),
                NoTrace(30, False, 1),
                NoTrace(0, True, None),
                later,
                MarkUncertain("error", "?"),
            ]
        if lease.mode == "screen":
            if lease.record.get("approval", {}).get("decision") in ("denied", "expired"):
                return [Fail("failed", "denied")]
            asks = lease.handler == "task:asks"
            screened = Prechecked(
                None if asks else f"key {number % 2}", {} if asks else None, 60 if number % 2 else None
            )
            return [screened] * 4 + [later]
        if lease.handler in ("task:reconciled", "undo:never") and number % 2:
            return [MarkUncertain("error", "502")]
        cut = (
            MarkUncertain("error", "502")
            if lease.record["replay"] == "never"
            else BackOff("transient", "cut", cut=True)
        )
        found = [done, done, cut, later, Park("exhausted", "spent")]
        if "undoes" in lease.record:
            return found
        found.append(Fail("failed", "no", culprits=tuple(self.waits.get(lease, ()))))
        if lease.step == "1" and lease.handler == "task:safe":
            spawn = tuple(NewStep(f"1.{n}", pick(TASKS, number + n), "default") for n in (1, 2))
            found += [Commit(b"1", spawn=spawn, next=NewStep("2", pick(TASKS, number), "default"))] * 4
        return found

    @initialize(first=st.lists(tasks, min_size=2, max_size=4))
    def begin(self, first):
        for task in first:
            self.submit(task, None, None, None)
        self.claim(None)

    @rule(
        task=tasks,
        session=st.sampled_from([None, "s"]),
        delay=st.sampled_from([None, None, 20]),
        deadline=st.sampled_from([None, None, 100]),
    )
    def submit(self, task, session, delay, deadline):
        submission = Submission(
            f"run_{len(self.runs):020}",
            task,
            {},
            session=session,
            delay=delay,
            deadline_in=deadline,
            tenant=pick(self.tenants, len(self.runs)),
        )
        self.runs.append(self.send(commands.client.submit(submission))[0])

    @rule(lane=st.sampled_from([None, None, *LANES]))
    def claim(self, lane):
        for lease in self.send(self.driver.claim_call(lane=lane)).leases:
            self.take(lease)

    @precondition(lambda self: self.live)
    @rule(moves=st.lists(st.tuples(numbers, numbers), min_size=1, max_size=4))
    def work(self, moves):
        for which, how in moves:
            if self.live:
                lease = pick(self.live, which)
                if lease.handler == "task:flow" and lease.parent is None and how % 5:
                    self.operate(lease, pick(self.operations, how // 5), suspend=which % 2)
                else:
                    self.live.remove(lease)
                    self.report(lease, pick(self.outcomes(lease, which), how))
        self.claim(None)

    def operate(self, lease, name, suspend):
        if name == "withdraw":
            return self.withdraw(lease)
        operation = Operation.named(lease, name, KINDS.get(name.split()[-1], "step"), name)
        if name.endswith("step"):
            if any(each.parent is lease and each.step == operation.id for each in self.live):
                return
            replay, reconcile = "safe" if name == "safe step" else "never", name == "reconciled step"
            progress = self.send(
                commands.nested.step(operation, input={}, replay=replay, reconcile=reconcile, timeout=600)
            )
        elif operation.wait:
            progress = self.send(commands.nested.wait(operation, delay=45, signal=None if name == "sleep" else "go"))
        else:
            wanted = Children(
                "task:reconciled" if name == "map" else "task:flow", [{}] * (3 if name == "map" else 1), 2, {}
            )
            progress = self.send(commands.nested.children(operation, wanted, 0))
        if progress.state == "run":
            self.take(nested := progress.lease)
            nested.parent = lease
        elif progress.state in ("wait", "failed"):
            self.waits.setdefault(lease, []).append(operation.id)
            if suspend and progress.state == "wait":
                self.live.remove(lease)
                self.report(lease, Suspend(tuple(self.waits[lease]), name))

    def withdraw(self, lease):
        wait_id = Operation.named(lease, "signal", "signal", None).id
        memo = json.loads(self.site.raw.hget(self.site.key("inner", f"{lease.run}:{lease.step}"), wait_id) or "{}")
        if self.send(commands.nested.observe(lease, next(self.numbers), f"-{wait_id}", {wait_id: "go"})):
            self.audit.given_back.add((lease.run, memo.get("entry")))
            self.waits[lease] = [id for id in self.waits.get(lease, ()) if id != wait_id]

    def signal(self, run=None, session=None):
        number = next(self.numbers)
        key = str(number) if number % 2 else None
        if self.send(commands.client.signal(run=run, session=session, name="go", payload=number, key=key)) == "ok":
            self.audit.accepted.add(number)

    @precondition(lambda self: self.live)
    @rule(cause=st.sampled_from(["crash", "lost", "drain"]))
    def die(self, cause):
        self.driver.crash(cause)
        self.live, self.zombies = [], self.zombies + self.live
        for lane in (None, *LANES):
            self.claim(lane)

    @precondition(lambda self: self.zombies)
    @rule(which=numbers, how=numbers)
    def thaw(self, which, how):
        self.zombies.remove(lease := pick(self.zombies, which))
        assert (
            self.send(self.driver.settle_call(lease, pick(self.outcomes(lease, which), how), ["default"])).successor
            is None
        )

    @rule(seconds=st.sampled_from([10, 50, 1000]))
    def skip_time(self, seconds):
        self.send(commands.operator.skip_time(seconds))
        self.send(
            commands.maintenance.beat(
                holders=[self.driver.holder], lease=600, interval=600, queues=["default"], listed_as=None
            )
        )
        self.claim(None)

    @rule(
        which=numbers,
        action=st.sampled_from(["cancel", "compensate", "signal", "retry", "retry", "requeue", "discard"]),
    )
    def operate_on_a_run(self, which, action):
        run = pick(self.runs + [info.id for info in self.site.client.pending() if info.parent_id], which)
        if action == "signal":
            self.signal(run=run)
        elif action == "retry":
            self.send(commands.operator.retry(run=run))
        elif action in ("requeue", "discard"):
            chosen = {"step": "1", "attempt": 1, "since": 0}  # one that is no longer parked
            if parked := self.site.admin.parked():
                step = pick(parked, which)
                run, chosen = step.run_id, commands.operator.chosen(step)
            if action == "requeue":
                self.send(commands.operator.requeue(run=run, steps=[chosen]))
            else:
                self.send(commands.operator.discard(run=run, step=chosen, reason="no"))
        else:
            self.send(commands.operator.cancel(run=run, compensate=action == "compensate"))

    @rule(decision=st.sampled_from(["done", "not_done", "fail"]), approve=st.booleans())
    def answer(self, decision, approve):
        for step in self.site.admin.uncertain():
            outcome = None if decision == "not_done" else Commit.of("said", ok=decision == "done")
            run, step_id, attempt = identifiers.split_step_id(step.id)
            self.send(
                commands.operator.resolve(run=run, step=step_id, attempt=attempt, decision=decision, outcome=outcome)
            )
        for request in self.site.client.approvals():
            run, step_id, number = identifiers.split_step_id(request.id)
            self.granted |= {(run, step_id)} if approve else set()
            self.send(
                commands.operator.decide(
                    run=run, step=step_id, request=number, decision="approved" if approve else "denied"
                )
            )

    @rule()
    def lose_jobs(self):
        self.site.raw.delete("rq:queue:perdure.default", "rq:scheduled:perdure.default", "rq:queue:perdure.parked")
        self.send(commands.maintenance.sweep(patience=0))

    @invariant()
    def guarantees_hold(self):
        async def check():
            return await invariants.check_store(self.site.client._service.pipelines)

        assert wait(check()).violations == []
        assert not [step for step in self.site.admin.parked() if step.cause == "corrupt"]

    def teardown(self):
        try:
            if sys.exception() is None:
                self.converge()
        finally:
            self.driver.link.close()

    def clear_the_way(self):
        pass

    def converge(self):
        for _ in range(60):
            while self.live:
                lease = self.live.pop()
                self.report(lease, self.outcomes(lease, 0)[0])
            if not self.site.client.pending():
                break
            self.clear_the_way()
            self.answer("done", approve=True)
            self.site.admin.retry_parked(all=True)
            self.driver.run(commands.operator.skip_time(50))
            for lane in (None, *LANES):
                self.claim(lane)
        assert self.site.client.pending() == []
        self.guarantees_hold()
        self.seen.update(self.audit.check())
        for leftover in (
            "rq:job:*",
            "rq:wip:*",
            *(self.site.key(name, "*") for name in ("session", "inbox", "children", "attention", "held", "undo")),
            *(self.site.key(name, "*") for name in ("lingering", "blockers", "tasks")),
            *(self.site.key(name, "*") for name in ("slots", "window", "line", "gates", "gate_line", "gate_queues")),
        ):
            assert self.site.raw.keys(leftover) == []


class HeldBackFleet(Fleet):
    """The same, under limits, tenants' lines and pauses, with sessions that keep going to the archive."""

    catalog = tuple(
        replace(entry, tenants=True, limits=limits.gates([Limit(concurrency=2), Limit(rate=4, per=40)], entry.handler))
        for entry in CATALOG
    )
    tenant_limits = limits.tenant_gates({"*": [Limit(concurrency=3)]})
    tenants = ("a", "a", "b", None)

    def send(self, call):
        """Only the resend may need the archive, as when it looks for its first decision."""
        before = self.driver.snapshot()
        try:
            first = self.driver.run(call)
        except Archived as archived:
            assert self.driver.snapshot() == before, f"{call.script} wrote before it found a session archived"
            self.wake(archived)
            return self.send(call)
        self.seen[call.script.partition(".")[2]] += 1
        while call.script not in ("maintenance.beat", "maintenance.sweep"):
            before = self.driver.snapshot()
            try:
                self.driver.run(call)
                break
            except Archived as archived:
                missing = archived
            finally:
                assert self.driver.snapshot() == before, f"{call.script} changed something when it was sent again"
            self.wake(missing)
        return first

    def wake(self, archived):
        self.seen["woken"] += 1
        wait(restore.restore_all(self.site.client._service.pipelines.first, archived.sessions))

    @rule()
    def archive(self):
        self.seen["archived"] += self.site.admin.archive(idle=0)

    @rule()
    def wake_the_wanted(self):
        pipeline = self.site.client._service.pipelines.first
        wait(restore.restore_all(pipeline, self.driver.run(restore.wanted())))

    @rule(handler=tasks)
    def archive_a_sleeper(self, handler):
        """Sessions that rest by chance are too rare."""
        self.submit(handler, None, None, 30)
        self.archive()

    @rule(paused=st.sampled_from([True, False, False]))
    def pause(self, paused):
        self.send(commands.operator.pause(queue="default", paused=paused))

    def clear_the_way(self):
        self.pause(False)
        self.wake_the_wanted()


class TreeFleet(HeldBackFleet):
    """Deep trees of workflows in one session, which have effects, listen for signals, and leave children behind."""

    catalog, tenant_limits, tenants = CATALOG, None, (None,)
    operations = ("call", "second call", "map", "signal", "signal", "second signal", "withdraw")

    def outcomes(self, lease, number):
        found = super().outcomes(lease, number)
        if lease.mode or "undoes" in lease.record or not lease.step.isdigit():
            return found
        following = NewStep(
            str(int(lease.step) + 1), "task:never" if lease.handler == "task:flow" else "task:flow", "default"
        )
        return found + [Commit(b"1", next=following)] * 6

    def steer(self):
        submission = Submission(f"run_{len(self.runs):020}", "task:flow", {}, session="s", busy="steer")
        self.runs.append(self.send(commands.client.submit(submission))[0])
        self.signal(run=self.runs[-1])

    def play(self, dice):
        """With fixed weights, since Hypothesis seldom lets a tree grow before it harms it."""

        def number():
            return dice.randrange(10**6)

        def act(*actions):
            self.operate_on_a_run(number(), dice.choice(actions))

        def signal_and_stop():
            self.signal(session="s")
            act("cancel", "compensate")

        moves = {
            lambda: self.work([(number(), number())]): 60,
            lambda: self.signal(session="s"): 3,
            lambda: act("signal"): 5,
            lambda: act("retry", "retry", "discard"): 5,
            lambda: self.answer(dice.choice(["done", "not_done", "fail"]), approve=True): 3,
            lambda: self.skip_time(50): 2,
            lambda: self.live and self.die(dice.choice(["crash", "lost"])): 1,
            lambda: self.zombies and self.thaw(number(), number()): 2,
            lambda: self.submit("task:flow", "s", None, None): 2,
            signal_and_stop: 3,
            self.steer: 1,
            self.archive: 2,
            self.wake_the_wanted: 3,
        }
        for session in ("s", "s", None):
            self.submit("task:flow", session, None, None)
        for _ in range(12):
            for move in dice.choices(list(moves), list(moves.values()), k=10):
                move()
            self.guarantees_hold()
        if dice.random() < 0.5:
            for run in self.runs:
                self.send(commands.operator.cancel(run=run, compensate=True))


class TeamFleet(HeldBackFleet):
    """Trees that ask, start runs and are paused, with priorities among tenants."""

    operations = ("ask", "ask", "second ask", "start", "call", "map", "never step", "withdraw the question")

    def submit(self, task, session, delay, deadline):
        number = len(self.runs)
        options = {"tenant": pick(self.tenants, number), "priority": pick((None, 1, 9), number)}
        self.runs.append(self.send(commands.client.submit(Submission(f"run_{number:020}", task, {}, **options)))[0])

    def take(self, lease):
        run = lease.run
        while run and lease.mode is None:
            record = json.loads(self.site.raw.hget(self.site.key("run", run), "state") or "{}")
            assert "paused" not in record, "a step started in a paused tree"
            run = record.get("parent")
        super().take(lease)

    def operate(self, lease, name, suspend):
        operation = Operation.named(lease, "ask" if "withdraw" in name else name, "step", name)
        if "withdraw" in name:
            self.send(commands.nested.observe(lease, next(self.numbers), f"-{operation.id}", {operation.id: "ask"}))
            self.waits[lease] = [id for id in self.waits.get(lease, ()) if id != operation.id]
        elif name == "start":
            started = Submission(identifiers.child_run_id(lease.run, operation.id, 0), "task:never", {})
            self.send(commands.nested.start(operation, input={}, submission=started, result=Commit.of(started.run)))
        elif name.endswith("ask"):
            call = commands.nested.ask(operation, input={}, unanswered="no", delay=None if name == "ask" else 45)
            if self.send(call).state == "wait":
                self.waits.setdefault(lease, []).append(operation.id)
                self.live.remove(lease)
                self.report(lease, Suspend(tuple(self.waits[lease]), name))
        else:
            super().operate(lease, name, suspend)

    def answer_questions(self):
        for question in self.site.client.questions():
            run, step, attempt = identifiers.split_step_id(question.id)
            self.send(commands.operator.answer(run=run, step=step, attempt=attempt, answer=Commit.of("yes")))

    def set_paused(self, paused, chance=lambda: True):
        for info in self.site.client.pending():
            if chance():
                self.send(commands.operator.pause_run(run=info.id, paused=paused))

    def clear_the_way(self):
        super().clear_the_way()
        self.set_paused(False)
        self.answer_questions()

    def play(self, dice):
        def number():
            return dice.randrange(10**6)

        moves = {
            lambda: self.work([(number(), number())]): 50,
            lambda: self.submit(dice.choice(["task:flow", dice.choice(TASKS)]), None, None, None): 10,
            lambda: self.operate_on_a_run(number(), dice.choice(["cancel", "compensate", "retry", "retry"])): 6,
            lambda: self.set_paused(True, lambda: dice.random() < 0.2): 4,
            lambda: self.set_paused(False, lambda: dice.random() < 0.5): 4,
            lambda: self.skip_time(50): 8,
            lambda: self.live and self.die("crash"): 1,
            lambda: self.zombies and self.thaw(number(), number()): 2,
            self.answer_questions: 3,
            self.lose_jobs: 1,
            self.archive: 2,
            self.wake_the_wanted: 3,
        }
        for _ in range(8):
            self.submit("task:flow", None, None, None)
        for _ in range(10):
            for move in dice.choices(list(moves), list(moves.values()), k=10):
                move()
            self.guarantees_hold()


def test_questions_pauses_and_priorities_in_random_trees_converge(archive, site):
    site.raw.config_set("appendonly", "no")
    machine = type("Fleet", (TeamFleet,), {"site": site, "seen": Counter()})
    for number in range(int(EXAMPLES) // 15):
        fleet = machine()
        print(f"seed {number}")
        fleet.play(random.Random(number))
        fleet.teardown()
        assert site.raw.keys(site.key.prefix + "questions*") == site.raw.keys(site.key("paused", "*")) == []
    assert min(machine.seen[each] for each in ("ask", "answer", "start", "pause_run", "observe")) > 0


def test_every_effect_and_signal_of_random_trees_is_accounted_for(archive, site):
    site.raw.config_set("appendonly", "no")
    machine = type("Fleet", (TreeFleet,), {"site": site, "seen": Counter()})
    for number in range(int(EXAMPLES) // 6):
        fleet = machine()
        print(f"seed {number}")
        fleet.play(random.Random(number))
        fleet.teardown()
    assert min(machine.seen[each] for each in ("inherited", "received", "given back", "unreceived", "archived")) > 0


@pytest.mark.parametrize("kind", [Fleet, HeldBackFleet])
def test_any_order_of_transitions_keeps_the_guarantees_and_converges(archive, site, kind):
    site.raw.config_set("appendonly", "no")
    machine = type("Fleet", (kind,), {"site": site, "seen": Counter()})
    options = settings(
        max_examples=int(EXAMPLES),
        stateful_step_count=30,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    wanted = {"archived", "woken", "pause", "commit", "precheck"} if kind is HeldBackFleet else {
        "submit", "claim", "commit", "back_off", "park", "mark_uncertain", "fail", "not_done", "precheck", "suspend",
        "step", "wait", "children", "decide", "resolve", "cancel", "signal", "retry", "discard", "beat", "sweep",
    }  # fmt: skip
    # Hypothesis also draws on the constants of whichever modules are loaded, so one seed may miss a rare transition.
    for number in range(1, 11):
        run_state_machine_as_test(seed(number)(machine), settings=options)
        missed = wanted - set(+machine.seen if kind is HeldBackFleet else machine.seen)
        if not missed:
            break
    assert not missed, machine.seen
