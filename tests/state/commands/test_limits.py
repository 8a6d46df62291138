"""Limits across the fleet, fair turns among tenants, and holding back after a 429."""

import itertools
import signal
import time
from collections import Counter

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from perdure import Agent, App, Context, InvalidInput, Limit, Retry, tool
from perdure.consumers.definitions import limits
from perdure.consumers.worker.catalog import catalog
from perdure.state import commands
from perdure.state.model.outcomes import Commit, Prechecked
from perdure.testing import Fault, Reply
from support import eventually, ledger
from support.driver import Driver


def driver(site, tenant_limits=None, **tools):
    app = App(
        tasks=[tool(lambda: None, name=name, replay="safe", **options) for name, options in tools.items()],
        tenant_limits=tenant_limits,
    )
    return Driver(site, catalog(app), limits.tenant_gates(app.tenant_limits))


def tenants(leases):
    return [lease.context().get("tenant") for lease in leases]


def finish(drive, *leases):
    for lease in leases:
        drive.settle(lease, Commit.of(None))


def most_at_once(entries):
    return max(itertools.accumulate(1 if entry["what"] == "in" else -1 for entry in entries))


def test_a_limited_step_waits_unstarted_and_keeps_its_place(both):
    drive = driver(both, t={"limit": Limit(concurrency=2)}, free={})
    runs = [both.client.enqueue("t") for _ in range(5)]
    both.client.enqueue("free")
    first, second, other = drive.twice(drive.claim_call())[0].leases
    assert (other.handler, both.admin.status().queues[0].limited, both.admin.status().queues[0].queued) == (
        "task:free",
        3,
        0,
    )
    assert "the concurrency limit of the tool t" in runs[2].info().waits_for
    assert both.events(runs[2], "intent") == []

    runs[3].cancel()
    finish(drive, first, second)
    late = both.client.enqueue("t")
    assert [lease.run for lease in drive.claim()] == [runs[2].id, runs[4].id]
    assert (late.status(), drive.claim()) == ("waiting", [])


def test_a_rate_holds_in_every_window_and_says_when_to_ask_again(both):
    drive = driver(both, t={"limit": Limit(rate=3, per=60)})
    both.client.submit_many("t", [{}] * 8, batch="b")
    started = [len(drive.claim(limit=2))]
    for seconds in (30, 20, 15, 30, 31):
        both.skip_time(seconds)
        claimed = drive.run(drive.claim_call())
        started.append(len(claimed.leases))
        assert len(started) != 2 or 20 < claimed.ask_again_in <= 30.01
    assert started == [2, 1, 0, 2, 1, 2]


def test_a_step_passes_all_its_limits_or_holds_none(both):
    each = {"*": Limit(concurrency=1), "big": Limit(concurrency=3), "free": []}
    drive = driver(both, each, t={"limit": Limit(concurrency=3)}, other={})
    for tenant in ("small", "small", "big", "big", "big", "big"):
        both.client.enqueue("t", tenant=tenant)
    running = drive.claim()
    assert tenants(running) == ["small", "big", "big"]
    for tenant in ("big", "big", "free", "free", None, None):
        both.client.enqueue("other", tenant=tenant)
    others = drive.claim()
    assert tenants(others) == ["big", "free", "free", None, None]
    finish(drive, *running, *others)
    while leases := drive.claim():
        assert Counter(tenants(leases)) <= Counter(small=1, big=3)
        finish(drive, *leases)
    assert both.client.pending() == []


def test_a_tool_can_be_limited_for_each_principal_and_a_screening_keeps_its_slot(both):
    drive = driver(both, t={"limit": Limit(concurrency=1, per_tenant=True), "approval": lambda: False})
    for principal in ("ann", "ann", "bob"):
        both.client.enqueue("t", principal=principal)
    screening = drive.claim()
    started = [
        drive.run(drive.settle_call(lease, Prechecked(None, None, None), ["default"])).successor for lease in screening
    ]
    assert ([lease.context()["principal"] for lease in started], drive.claim()) == (["ann", "bob"], [])
    finish(drive, *started)
    assert len(drive.claim()) == 1


@pytest.mark.parametrize("limit", [None, Limit(concurrency=1)], ids=["in the queue", "at a limit"])
def test_ten_thousand_runs_of_one_tenant_do_not_starve_another(site, limit):
    drive = driver(site, t={"limit": limit})
    crowd = site.client.submit_many("t", [{}] * 10_000, batch="b", tenant="big")
    (lease,) = drive.claim(limit=1)
    while limit and site.admin.status().queues[0].queued:
        drive.claim()
    site.client.enqueue("t", tenant="small")
    now = site.admin.status().queues[0]
    assert now.queued + now.limited == 10_000
    served = []
    for _ in range(12):
        finish(drive, lease)
        (lease,) = drive.claim(limit=1)
        served.append(lease.context())
    assert [each["tenant"] for each in served].count("small") == 1
    assert [each["batch_index"] for each in served if "batch" in each] == list(range(1, 12))
    assert crowd.counts().done >= 10
    site.raw.flushall()


@pytest.mark.parametrize("between", [0, 1], ids=["claim after claim", "with a lane's claims between"])
def test_a_queue_and_a_line_come_first_in_turn(site, between):
    drive = driver(site, held={"limit": Limit(concurrency=1)}, free={})
    for _ in range(10):
        site.client.enqueue("held", tenant="held")
    (running,) = drive.claim(limit=100)
    finish(drive, running)
    for _ in range(8):
        site.client.enqueue("free", tenant="free")
    served = []
    for _ in range(16):
        served += drive.claim(limit=1)
        finish(drive, served[-1])
        assert not any(drive.claim(lane="suspects") for _ in range(between))
    assert all(first != second for first, second in itertools.pairwise(tenants(served)))


def test_a_tenants_line_survives_cancels_an_emptied_queue_and_damage(site):
    drive = driver(site, t={})
    runs = [site.client.enqueue("t", tenant="a") for _ in range(30)]
    for run in (runs[0], runs[20]):
        run.cancel()
    site.raw.delete(site.key("queue", "perdure.default"))
    for run in runs[1:9]:
        site.raw.hset(site.key("steps", run.id), "1", "damaged")
    site.damaged = [run.id for run in runs[1:9]]
    for _ in range(3):
        drive.run(commands.maintenance.sweep(patience=0))
    assert [lease.run for lease in drive.claim(limit=100)] == [run.id for run in runs[9:] if run != runs[20]]
    assert site.admin.status().queues[0].queued == 0


def test_an_interrupted_step_takes_its_turn_and_still_runs_apart(both):
    drive = driver(both, t={"limit": Limit(concurrency=1)})
    cut, *_ = (both.client.enqueue("t") for _ in range(3))
    drive.claim()
    drive.crash()
    (second,) = drive.claim()
    assert drive.claim(lane="suspect") == []
    finish(drive, second)
    finish(drive, *drive.claim())
    assert drive.claim() == []
    both.client.enqueue("t")
    assert (drive.claim(), [lease.run for lease in drive.claim(lane="suspect")]) == ([], [cut.id])


def test_limits_hold_across_workers_and_a_dead_workers_slots_come_back(site):
    doomed = site.worker("--lease", 1, app="limited")
    stuck = [site.client.enqueue("narrow", {"gate": "go"}) for _ in range(3)]
    eventually(lambda: ledger.count("in") == 3)
    for _ in "12":
        site.worker("--processes", 2, "--concurrency", 1, app="limited")
    rest = site.client.submit_many("narrow", [{}] * 30, batch="b")
    eventually(lambda: site.admin.status().queues[0].limited == 30)
    doomed.signal_all(signal.SIGKILL)
    ledger.open_gate()
    assert [item.ok for item in rest.results(timeout=40)] == [True] * 30
    for run in stuck:
        run.result(40)
    after = ledger.entries()[3:]
    assert (most_at_once(after), len({entry["pid"] for entry in after}) > 1) == (3, True)

    paced = [site.client.enqueue("paced") for _ in range(12)]
    assert [run.result(40) for run in paced] == [None] * 12
    starts = sorted(site.events(run, "intent")[0].time.timestamp() for run in paced)
    # The journal's clock and the script's can be a moment apart.
    assert min(later - earlier for earlier, later in zip(starts, starts[4:], strict=False)) > 0.25


@pytest.mark.parametrize("how", ["named", "chosen", "of the session"])
def test_a_models_limit_is_shared_by_all_who_use_it(site, how):
    server = site.model([Reply("ok", delay=0.5)])
    name = "openai-chat:scripted"
    model = {"named": name, "chosen": lambda ctx: name, "of the session": "openai-chat:other"}[how]
    site.serve(agents=[Agent("a", name), Agent("b", model)], model_limits={name: Limit(concurrency=2)})
    for number in range(6 * (how == "of the session")):
        site.client.session(str(number)).set_model(name)
    runs = [site.client.submit("ba"[number == 5], "hi", session=str(number)) for number in range(6)]
    assert [run.result(40) for run in runs] == ["ok"] * 6
    assert (server.most_open_requests, len(server.requests)) == (2, 6)
    assert {site.events(run, "marker")[0].attempt for run in runs} == {1}


def test_a_429_holds_back_all_who_share_the_model_and_the_credential(site):
    model = site.model(lambda request: Fault.status(429, retry_after=600) if len(model.requests) == 1 else Reply("ok"))

    def with_key(ctx: Context):
        key = ctx.metadata.get("key", model.env["OPENAI_API_KEY"])
        return OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model.env["OPENAI_BASE_URL"], api_key=key))

    agents = [Agent(name, "openai-chat:scripted", retry=Retry(2)) for name in ("first", "second")]
    site.serve(agents=[*agents, Agent("other", "openai-chat:other"), Agent("chosen", with_key)])
    refused = site.client.submit("first", "hi")
    site.reaches(refused, "waiting")
    held = [site.client.submit(agent, "hi") for agent in ("second", "second", "second", "chosen")]
    for run in (
        site.client.submit("other", "hi"),
        site.client.submit("chosen", "hi", metadata={"key": "another-dummy"}),
    ):
        assert run.result(40) == "ok"
    eventually(lambda: all("429" in run.info().waits_for for run in held))
    assert len(model.requests) == 3

    opened = time.time()
    site.skip_time(602)
    assert [run.result(40) for run in (refused, *held)] == ["ok"] * 5
    starts = sorted(site.events(run, "intent")[-1].time.timestamp() for run in (refused, *held))
    first = opened if site.cluster else starts[0]  # there the gaps are between loans, and the first may start late
    assert (0.12 < starts[-1] - first < 600, len(model.requests)) == (True, 8)


def test_a_parent_that_waits_gives_its_slot_to_its_children(site):
    @tool(replay="safe")
    async def parent(ctx: Context):
        return [item.value for item in await ctx.map("all", "child", [{}] * 3)]

    def child(ctx: Context):
        return ctx.tenant

    site.serve(tasks=[parent, child], tenant_limits={"*": Limit(concurrency=1)})
    run = site.client.run(site.cli("enqueue", "parent", "--tenant", "acme").out.strip())
    assert (run.result(40), run.info().tenant) == (["acme"] * 3, "acme")


@pytest.mark.parametrize(
    ("define", "fix"),
    [
        (Limit, "limits nothing"),
        (lambda: Limit(rate=0.5), "whole number"),
        (lambda: Limit(rate=1, per=0), "more than 0"),
        (lambda: tool(print, limit=5), r"Limit\(concurrency=5\)"),
        (lambda: App(model_limits=Limit(rate=1)), "pass a mapping"),
        (lambda: App(tenant_limits={"*": 3}), "pass a Limit"),
    ],
)
def test_a_bad_limit_is_explained(define, fix):
    with pytest.raises(InvalidInput, match=fix):
        define()
