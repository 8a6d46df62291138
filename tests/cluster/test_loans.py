"""Limits and pauses hold across partitions."""

import itertools

import pytest

from apps import crossing
from perdure import App, Limit, tool
from support import eventually, ledger
from support.cluster import name_in


def check_limits(killed=()):
    """A killed attempt is at work until its process's last entry."""
    entries, running = ledger.entries(), set()
    last_of = {entry["pid"]: place for place, entry in enumerate(entries)}
    for place, entry in enumerate(entries):
        (running.add if entry["what"] == "in" else running.remove)((entry["pid"], entry["key"]))
        assert len(running) <= 3
        if entry["pid"] in killed and last_of[entry["pid"]] == place:
            running = {each for each in running if each[0] != entry["pid"]}


def check_rate(site, runs):
    """By the intents, which have the servers' time."""
    starts = sorted(entry.time.timestamp() for run in runs for entry in site.events(run, "intent"))
    assert min(later - start for start, later in zip(starts, starts[20:], strict=False)) >= 0.5


def test_limits_hold_while_workers_die_and_the_lender_moves(own_site):
    site, killed = own_site(replicas=0), set()
    workers = [site.worker("--lease", 2, app="crossing") for _ in range(2)]
    runs = [site.client.enqueue("narrow") for _ in range(150)]
    for turn, worker in zip(range(1, 4), itertools.cycle(workers), strict=False):
        eventually(lambda: ledger.count("out") >= 30 * turn)  # noqa: B023
        for child in worker.children():
            killed.add(child.pid)
            child.kill()
        site.cluster.move(0, site.cluster.nodes[turn % 3])
    for run in runs:
        run.result(60)
    check_limits(killed)
    check_rate(site, runs)
    eventually(
        lambda: (
            not [
                key
                for kind in ("loans*", "slots:*", "outbox", "gate*")
                for key in site.raw.keys(f"rq:perdure:perdure:{kind}")
            ]
        )
    )


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_a_node_that_is_away_keeps_no_slots_from_the_others_and_gets_its_turn_later(own_site, fate):
    site = own_site(replicas=2, min_replicas=1)
    cluster, lost = site.cluster, site.cluster.owner(1)
    site.worker(app="crossing")

    def enqueue(gate, node, count):
        sessions = (
            name_in(n, f"{gate}{i}") for i, n in zip(range(count), itertools.cycle(cluster.partitions_of(node)))
        )
        return [site.client.enqueue("turnstile", {"gate": gate}, session=session) for session in sessions]

    ahead = [run for gate, count in (("first", 1), ("rest", 3)) for run in enqueue(gate, cluster.owner(0), count)]
    eventually(lambda: ledger.count() == 4)
    cut_off = enqueue("cut", lost, 12)
    eventually(lambda: site.raw.hlen(site.key("loans")) == 16)
    healthy = enqueue("well", cluster.owner(0), 12)
    getattr(lost, fate)()
    for gate in ("first", "cut", "well"):
        ledger.open_gate(gate)
    # The first slot may go to the lost node, before anything shows that it is away.
    ahead[0].result(40)
    site.client.enqueue("pay", delay=0.5, session=name_in(0)).result(40)
    ledger.open_gate("rest")
    for run in (*ahead, *healthy):
        run.result(60)
    cluster.set_timeout(2)
    for run in cut_off:
        run.result(90)
    assert ledger.count("cut") == 12
    lost.kill()


def test_a_limit_is_used_in_full_and_its_waiting_steps_say_so(site):
    site.run_app(crossing.app)
    runs = [site.client.enqueue("narrow", {"gate": "go"}, session=name_in(n)) for n in range(8)]
    eventually(lambda: ledger.count() == 3)
    site.await_messages()
    waiting = [run for run in runs if run.status() == "waiting"]
    assert (len(waiting), site.admin.status().queues[0].limited) == (5, 5)
    assert all("the concurrency limit of the tool narrow" in run.info().waits_for for run in waiting)
    waiting[0].cancel()
    ledger.open_gate()
    eventually(lambda: ledger.count("out") == 7)
    check_limits()


def test_tenants_take_turns_at_a_limit_wherever_their_runs_are(site):
    site.run_app(crossing.app)
    runs = [site.client.enqueue("single", {"gate": "go"}, tenant="busy") for _ in range(20)]
    eventually(lambda: site.admin.status().queues[0].limited == 19)
    site.await_messages()
    late = site.client.enqueue("single", tenant="late")
    site.reaches(late, "waiting")
    ledger.open_gate()
    late.result(40)
    for run in runs:
        run.result(40)
    start = site.events(late, "intent")[0].time
    assert sum(site.events(run, "intent")[0].time < start for run in runs) <= 3


def test_no_slot_is_kept_for_a_paused_queue(site):
    site.run_app(crossing.app, queues=["default", "other"])
    first = site.client.enqueue("single", {"gate": "go"})
    eventually(ledger.entries)
    site.reaches(paused := site.client.enqueue("single", queue="other"), "waiting")
    site.admin.pause("other")
    site.reaches(last := site.client.enqueue("single"), "waiting")
    ledger.open_gate()
    assert (first.result(40), last.result(40), paused.status()) == (None, None, "queued")
    site.admin.resume("other")
    paused.result(40)


def test_waiting_steps_follow_a_deploy_that_raises_their_limit(site):
    def app(most):
        return App(tasks=[tool(replay="safe", limit=Limit(concurrency=most))(crossing.single.function)])

    site.run_app(app(1), queues=["old"])
    site.client.enqueue("single", {"gate": "go"}, queue="old")
    eventually(ledger.entries)
    old = site.run_app(app(1))
    runs = [site.client.enqueue("single") for _ in range(4)]
    eventually(lambda: {run.status() for run in runs} == {"waiting"})
    old.close()
    site.run_app(app(2))
    site.skip_time(6)
    assert [run.result(40) for run in runs] == [None] * 4


def test_a_pause_whose_caller_dies_reaches_every_partition_or_none(site):
    site.run_app(crossing.app).close()
    for _ in site.killed_at_every_point("queues", "pause", "default"):
        if site.admin.status().queues[0].paused:
            break
    paused = lambda: sum(bool(site.raw.hget(key, "paused")) for key in site.raw.keys(site.key("meta")))  # noqa: E731
    assert paused() == 1
    site.run_app(crossing.app)
    eventually(lambda: paused() == 16)
    assert [action.action for action in site.admin.actions()] == ["pause"]
