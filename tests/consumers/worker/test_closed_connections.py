"""A closed connection is a hint that a worker has died. It must never make a call uncertain."""

import pytest

from apps import sequences
from perdure.consumers.worker.catalog import offer
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.upkeep.heartbeat import Heartbeat
from perdure.state.commands.maintenance import take_back
from perdure.state.redis.store import Store
from support import eventually, ledger
from support.driver import Driver
from support.holding import start_held_runs, wait_for_beats
from support.proxy import Proxy


def test_a_dead_workers_safe_steps_resume_while_its_lease_still_holds_the_others(site):
    doomed = site.worker("--lease", 300, app="sequences")
    runs = start_held_runs(site, reads=120)
    site.worker(app="sequences")
    doomed.kill()
    eventually(lambda: (ledger.count("read"), ledger.count("safe step")) == (240, 2))
    assert (runs.pay.status(), runs.never_step.status()) == ("running", "running")
    assert site.admin.uncertain() == []


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False], ids=["one proxy for both", "a proxy of its own"])
def test_a_proxys_restart_makes_nothing_uncertain(site, shared):
    refused = None
    with Proxy(site.server, lambda request: "before" if refused is not None and refused in request else None) as proxy:
        site.worker("--lease", 300, app="sequences", PERDURE_URL=proxy.url)
        runs = start_held_runs(site)
        other = site.worker(app="sequences", PERDURE_URL=proxy.url if shared else site.url)
        wait_for_beats(site, 2)
        refused = b""
        proxy.cut_all()
        other.wait_for_log("Running steps go on" if shared else "whose connection has closed")
        refused = b"SUBSCRIBE"  # the subscriptions come back last
        wait_for_beats(site, 3)
        refused = None
        ledger.open_gate()
        for run in runs.all:
            run.result(30)
    assert not any(site.events(run, "uncertain") for run in runs.all)
    assert (ledger.count("pay"), ledger.count("never step")) == (1, 1)
    assert ledger.count("read") == 1 or not shared


@pytest.mark.slow
def test_a_worker_that_cannot_subscribe_keeps_its_steps(site):
    site.raw.execute_command("ACL", "SETUSER", "deaf", "on", ">x", "~*", "resetchannels", "+@all")
    site.worker(app="sequences", PERDURE_URL=site.url.replace("//", "//deaf:x@"))
    run = site.client.enqueue("read")
    eventually(ledger.entries)
    site.worker(app="sequences")
    wait_for_beats(site, 3)
    ledger.open_gate()
    run.result(30)
    assert ledger.order() == ["read"]


def test_a_hint_is_blamed_once_at_most_and_frees_no_slot(site):
    drive = Driver(site, offer(sequences.app).catalog)

    def hint():
        site.raw.hset(site.key("holder", drive.holder), "subscribed", 1)
        return [step.handler for step in drive.run(take_back(holder=drive.holder, passed=0)).interrupted]

    for name in ("read", "limited", "pay"):
        site.client.enqueue(name)
    assert len(drive.claim()) == 3
    assert hint() == ["task:read"]
    assert len(drive.claim(lane="suspect")) == 1
    assert hint() == []


def test_a_worker_vouches_at_once_for_a_process_that_is_too_busy_to_subscribe_again(site):
    heartbeat = Heartbeat(Store(site.url), Settings(lease=300), listed=False)
    site.stack.callback(heartbeat.link.close)
    heartbeat.register_app(sequences.app, schedules=False)
    own = heartbeat.add_process()
    with site.raw.pubsub() as subscription:
        subscription.subscribe(site.key("halt", own))
        subscription.get_message(timeout=10)
        heartbeat.beat()
        heartbeat.look()
        assert heartbeat.next_beat > 0 and site.raw.hexists(site.key("holder", own), "subscribed")
    eventually(lambda: not site.raw.pubsub_channels())
    heartbeat.look()
    assert heartbeat.next_beat == 0
    heartbeat.beat()
    heartbeat.look()
    assert heartbeat.next_beat > 0 and not site.raw.hexists(site.key("holder", own), "subscribed")
