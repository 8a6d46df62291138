"""When the ticks of stored schedules fire, and that each fires once."""

import asyncio
import signal
from collections import Counter

import pytest

from perdure import Agent, AsyncClient, ForeignSession, InvalidInput, Schedule, Worker
from perdure.consumers.worker.settings import Settings
from perdure.consumers.worker.upkeep.heartbeat import Heartbeat
from perdure.state.common import identifiers
from perdure.state.redis.store import Store
from perdure.testing import fake_model
from state.schedules import ticking
from state.schedules.ticking import DAILY, ID, NAME, OTHER_SESSION, SESSION, Ticker, go_to
from support import eventually, ledger
from support.cluster import name_in
from support.counting import counted, watched

APP = "state.schedules.ticking:app"


def schedule_many(site, count, **options):
    async def make():
        async with AsyncClient(site.url) as client:
            await asyncio.gather(*(client.schedule(f"d{n}", DAILY, "digest", **options) for n in range(count)))

    asyncio.run(make())


def test_a_tick_runs_with_all_of_its_options_beside_an_apps_schedule_of_that_name(memory):
    go_to(memory, "2040-01-01T06:00Z")
    options = {"session": SESSION, "principal": "ann", "tenant": "acme", "metadata": {"plan": "pro"}, "queue": "slow"}
    made = memory.client.schedule(NAME, DAILY, "digest", {"user": 42}, timezone="Europe/Paris", **options)
    assert (made.next_tick.isoformat(), memory.client.schedules()) == ("2040-01-01T08:00:00+01:00", [made])
    memory.client.schedule("morning", DAILY, "coach", "Wake up", timezone="Europe/Paris", session="diary")
    go_to(memory, "2040-01-01T07:00:01Z")
    # No worker has ever run, and one is needed for each queue.
    assert {queue.name: queue.demand for queue in memory.admin.status().queues} == {"default": 1, "slow": 1}

    coach, own = Agent("coach", fake_model(["Good morning."])), Schedule(NAME, "0 0 1 6 *", ticking.digest)
    memory.serve(agents=[coach], tasks=[ticking.digest], schedules=[own], queues=["default", "slow"])
    (entry,) = eventually(ledger.entries)
    expected = {"user": 42, "principal": "ann", "plan": "pro", "schedule": NAME, "tick": "2040-01-01T08:00:00+01:00"}
    assert {name: entry[name] for name in expected} == expected
    eventually(lambda: [m.content for m in memory.client.session("diary").messages()] == ["Wake up", "Good morning."])
    after = eventually(lambda: (info := memory.client.schedules(name=NAME)[0]).last_run_id and info)
    run = memory.client.run(after.last_run_id).info()
    assert (run.session_id, run.tenant, after.last_tick, after.next_tick.day) == (SESSION, "acme", made.next_tick, 2)
    with pytest.raises(InvalidInput, match="know the agent 'coach'"):
        memory.client.schedule("typo", DAILY, "coach")


@pytest.mark.parametrize(("missed", "fired"), [("latest", ["05T08:00"]), ("skip", [])])
def test_missed_ticks(memory, missed, fired):
    ticker = Ticker(memory)
    memory.client.schedule(NAME, DAILY, "digest", missed=missed, overlap="allow", session=SESSION)
    assert ticker.at("01T07:59") == []
    assert ticker.at("05T12:00") == fired
    assert ticker.at("06T08:00:30") == [*fired, "06T08:00"]


def test_a_tick_is_skipped_while_the_last_run_is_unfinished_even_in_another_session(memory):
    ticker = Ticker(memory)
    memory.client.schedule(NAME, DAILY, "digest", session=SESSION)
    assert ticker.at("01T08:00:01") == ticker.at("02T08:00:01") == ["01T08:00"]
    memory.client.schedule(NAME, DAILY, "digest", session=OTHER_SESSION)
    assert ticker.at("03T08:00:01") == ["01T08:00"]
    memory.client.run(memory.client.pending()[0].id).cancel()
    assert (ticker.at("03T09:00"), ticker.at("04T08:00:01")) == ([], ["04T08:00"])


def test_scheduling_again_neither_loses_nor_repeats_a_tick(site):
    def schedule(cron=DAILY, user=1):
        site.client.schedule(NAME, cron, "digest", {"user": user}, overlap="allow", session=SESSION)

    ticker = Ticker(site)
    ticker.resend_everything()
    schedule()
    go_to(site, "2040-01-01T08:00:01Z")
    schedule()
    assert ticker.fire() == ["01T08:00"]
    schedule()
    assert ticker.fire() == ["01T08:00"]
    go_to(site, "2040-01-02T08:00:01Z")
    schedule("0 8,20 * * *", user=2)
    assert ticker.fire() == ["01T08:00", "02T08:00"]
    assert site.events(site.client.pending()[-1], "input")[0].data == {"user": 2}
    go_to(site, "2040-01-02T20:00:01Z")
    schedule("0 6 * * *")
    assert (ticker.fire()[2:], ticker.at("03T06:00:01")[2:]) == ([], ["03T06:00"])


@pytest.mark.parametrize("change", ["unschedule", "replace", "fire"])
def test_a_stalled_worker_fires_nothing_that_has_changed_meanwhile(site, change):
    def other():
        if change == "unschedule":
            assert site.client.unschedule(NAME)
        elif change == "replace":
            site.client.schedule(NAME, DAILY, "digest", overlap="allow", session=OTHER_SESSION)
        else:
            site.skip_time(10)
            rival.fire()
        return ticker.ticks()

    ticker, rival = Ticker(site), Ticker(site)
    points = [["advance"], ["deliver"], ["deliver", "advance"]] if site.cluster else [["advance"]]
    for day, scripts in enumerate(points, 1):
        site.client.schedule(NAME, DAILY, "digest", overlap="allow", session=SESSION)
        go_to(site, f"2040-01-0{day}T08:00:01Z")
        seen = ticker.before(scripts, other)
        ticks = ticker.fire()
        assert len(seen) == 1
        assert ticks == (seen[0] if change == "unschedule" else [f"0{n}T08:00" for n in range(1, day + 1)])


def test_a_worker_is_killed_after_each_of_its_calls(site):
    scripts = ["due", "permit", "advance", "deliver"] if site.cluster else ["due", "advance"]
    go_to(site, "2040-01-01T07:00Z")
    site.client.schedule(NAME, DAILY, "digest", overlap="allow", session=SESSION)
    for day, script in enumerate(scripts, 1):
        go_to(site, f"2040-01-0{day}T08:00:01Z")
        assert site.start("worker", APP, "--lease", 1, DIE_AFTER_SCRIPT=f"schedules.{script}").wait().code == -9
        site.skip_time(10)
        with Worker(ticking.app, site.url):  # the dead one may have begun the tick's run
            eventually(lambda day=day: site.client.schedules()[0].next_tick.day > day and not site.client.pending())
    assert [run.status for run in site.client.runs().runs] == ["done"] * len(scripts)
    assert {entry["tick"][:10] for entry in ledger.entries()} == {f"2040-01-0{n + 1}" for n in range(len(scripts))}


@pytest.mark.slow
def test_each_tick_fires_once_while_workers_and_redis_are_killed(site):
    go_to(site, "2040-01-01T07:00Z")
    schedule_many(site, 100, overlap="allow")
    for number in range(50):
        site.client.schedule(f"s{number}", DAILY, "digest", overlap="allow", session=f"user {number}")
    workers = [site.start("worker", APP, "--lease", 1).wait_for_log("is ready") for _ in range(3)]

    def has_fired(day):
        site.skip_time(5)  # for the ticks that a dead worker was sending
        return all(each.next_tick.day > day for each in site.client.schedules())

    for day in (1, 2, 3):
        go_to(site, f"2040-01-0{day}T08:00:01Z")
        eventually(lambda day=day: any(each.next_tick.day > day for each in site.client.schedules()))
        if day < 3:
            workers[day].signal_all(signal.SIGKILL)
        elif not site.cluster:
            site.server.restart()
        eventually(lambda day=day: has_fired(day))
    eventually(lambda: not site.client.pending())
    ticks = Counter((run.metadata["schedule"], run.metadata["tick"]) for run in site.client.runs(limit=1000).runs)
    assert (len(ticks), max(ticks.values())) == (450, 1)
    # A safe task that was cut runs again, as the same run.
    assert {(entry["schedule"], entry["tick"]) for entry in ledger.entries()} == ticks.keys()


def test_idle_schedules_cost_a_worker_nothing_and_due_ones_fire_in_short_scripts(site):
    def cost_of_a_beat():
        with counted(site) as count:
            heartbeat.hurry()
            heartbeat.beat()
        return count[0]

    ticker, heartbeat = Ticker(site), Heartbeat(Store(site.url), Settings(), listed=False)
    site.stack.callback(heartbeat.close)
    site.needs_one_server()
    heartbeat.register_app(ticking.app, schedules=True)
    without = min(cost_of_a_beat() for _ in range(3))
    schedule_many(site, 250, missed="skip")
    assert min(cost_of_a_beat() for _ in range(3)) == without

    go_to(site, "2040-01-01T08:00:01Z")
    with watched(site) as seen:
        ticker.fire_page()
    assert 0 < site.admin.status().pending <= 100 and seen.most_commands < 600
    # They are over a minute late, but not for want of a worker.
    for _ in range(2):
        site.skip_time(45)
        ticker.fire_page()
    assert site.admin.status().pending == 250
    site.raw.flushall()


@pytest.mark.slow
def test_a_burst_worker_fires_what_is_due(site):
    go_to(site, "2040-01-01T07:00Z")
    site.client.schedule(NAME, DAILY, "digest")
    assert not any(queue.demand for queue in site.admin.status().queues)
    go_to(site, "2040-01-01T09:00Z")
    site.cli("worker", APP, "--burst")
    assert (ledger.count(), [queue.demand for queue in site.admin.status().queues]) == (1, [0])


def test_a_full_redis_delays_a_tick(site, caplog):
    go_to(site, "2040-01-01T07:00Z")
    site.client.schedule(NAME, DAILY, "digest", session=SESSION)
    site.client.schedule("unwanted", DAILY, "digest")
    go_to(site, "2040-01-01T08:00:01Z")
    site.raw.config_set("maxmemory", 1)
    try:
        site.run_app(ticking.app)
        eventually(lambda: "Schedules wait: Redis is at its memory limit" in caplog.text)
        assert site.client.unschedule("unwanted")
    finally:
        site.raw.config_set("maxmemory", 0)
    eventually(lambda: ledger.count() and not site.client.pending())
    assert [entry["schedule"] for entry in ledger.entries()] == [NAME]


def test_damaged_schedules_are_reported_and_hold_up_no_other(site, caplog):
    ticker, damage = Ticker(site), {NAME: "states", name_in(1, "bad"): "contents"}
    for name in (*damage, name_in(1, "good")):
        site.client.schedule(name, DAILY, "digest")
    site.client.schedule(name_in(1, "blocked"), DAILY, "digest", session=SESSION)
    site.client.session(SESSION).append("hello")
    (journal,) = site.raw.keys(f"*:journal:{identifiers.opaque(SESSION)}")
    site.raw.delete(journal), site.raw.set(journal, "not a journal")
    for name, part in damage.items():
        (key,) = site.raw.keys(f"*:schedule:{part}")
        site.raw.hset(key, identifiers.opaque(name), "{broken")

    go_to(site, "2040-01-01T08:00:01Z")
    while ticker.fire_page() == 0:
        pass
    site.raw.delete(journal)
    assert ticker.ticks() == ["01T08:00"] and len(site.client.schedules()) == 2
    assert f"schedule {ID} cannot be read" in caplog.text and "tries again in a minute: WRONGTYPE" in caplog.text
    problems = site.admin.doctor().problems
    assert sorted(problem.split()[1] for problem in problems) == sorted(map(identifiers.opaque, damage))

    site.cli("schedules", "remove", "--id", ID)
    site.client.schedule(name_in(1, "bad"), DAILY, "digest")
    assert ticker.at("01T08:02") == ["01T08:00"] * 3


def test_a_schedule_puts_nothing_in_the_session_of_another_principal(memory, caplog):
    ticker = Ticker(memory)
    memory.client.schedule(NAME, DAILY, "digest", session=SESSION, principal="ann")
    memory.client.enqueue("digest", session=SESSION, principal="bob")
    assert ticker.at("01T08:00:01") == [] and "its session is another's" in caplog.text
    with pytest.raises(ForeignSession):
        memory.client.schedule("second", DAILY, "digest", session=SESSION, principal="ann")
