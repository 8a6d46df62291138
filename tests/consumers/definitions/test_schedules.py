import signal
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from apps import effects
from perdure import Agent, App, Context, InvalidInput, Schedule, tool
from perdure.consumers.worker.upkeep.scheduler import Scheduler
from perdure.state import commands
from perdure.state.redis.link import Link
from perdure.state.redis.store import Store
from perdure.testing import fake_model
from support import eventually, ledger


def test_each_tick_fires_once_across_workers_and_their_deaths(site):
    workers = [site.start("worker", "apps.effects:ticking", "--lease", 1).wait_for_log("is ready") for _ in range(3)]
    for count, worker in enumerate(workers[:2], 1):
        eventually(lambda count=count: ledger.count() >= 2 * count)
        worker.signal(signal.SIGTERM)
    eventually(lambda: ledger.count() >= 6)
    ticks = [entry["tick"] for entry in ledger.entries()]
    assert len(set(ticks)) == len(ticks)
    assert all(entry["time"] >= datetime.fromisoformat(entry["tick"]).timestamp() for entry in ledger.entries())


class Ticker:
    """Two workers' schedulers, with no process to run what they fire."""

    def __init__(self, site, **options):
        site.needs_one_server("one partition's scheduler")
        self.site, self.link = site, Link(Store(site.url))
        site.stack.callback(self.link.close)
        app = App(tasks=[effects.tick], schedules=[Schedule("daily", "0 9 * * *", "tick", **options)])
        self.schedulers = [Scheduler(self.link, app.__perdure__.schedules) for _ in range(2)]

    def at(self, time):
        """The ticks that have unfinished runs, once the workers have looked at that time."""
        skip = datetime.fromisoformat(time).timestamp() - self.link.run(commands.operator.skip_time(0))
        now = self.link.run(commands.operator.skip_time(skip))
        for scheduler in self.schedulers:
            scheduler.fire(now)
        return [run.metadata["tick"] for run in self.site.client.pending()]


@pytest.mark.parametrize(("missed", "fired"), [("latest", ["2040-01-05T09:00:00+01:00"]), ("skip", [])])
def test_missed_ticks(both, missed, fired):
    ticker = Ticker(both, missed=missed, overlap="allow", timezone="Europe/Paris")
    assert ticker.at("2040-01-01T12:00Z") == []
    assert ticker.at("2040-01-05T12:00Z") == fired
    assert ticker.at("2040-01-06T07:59Z") == fired
    assert ticker.at("2040-01-06T08:00:30Z") == [*fired, "2040-01-06T09:00:00+01:00"]


def test_a_tick_is_skipped_while_the_last_ones_run_is_unfinished(both):
    ticker = Ticker(both)
    ticker.at("2040-01-01T08:00Z")
    assert ticker.at("2040-01-01T09:00:01Z") == ticker.at("2040-01-02T09:00:01Z") == ["2040-01-01T09:00:00+00:00"]
    both.client.run(both.client.pending()[0].id).cancel()
    assert ticker.at("2040-01-02T10:00Z") == []
    assert ticker.at("2040-01-03T09:00:01Z") == ["2040-01-03T09:00:00+00:00"]


def test_a_tick_waits_while_redis_is_full(site):
    ticker = Ticker(site)
    ticker.at("2040-01-01T08:00Z")
    site.raw.config_set("maxmemory", 1)
    assert ticker.at("2040-01-01T09:00:01Z") == []
    site.raw.config_set("maxmemory", 0)
    assert ticker.at("2040-01-01T09:05Z") == ["2040-01-01T09:00:00+00:00"]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2030-03-30T12:00Z", ["31 01:00", "01 00:30"]),  # 02:30 does not exist on 31 March
        ("30 2 * * *", "2030-10-26T12:00Z", ["27 00:30", "28 01:30"]),  # 02:30 comes twice on 27 October
        ("0 * * * *", "2030-10-26T23:30Z", ["27 00:00", "27 01:00", "27 02:00"]),
    ],
)
def test_clock_changes(cron, start, expected):
    schedule = Schedule("s", cron, "t", timezone="Europe/Paris").__perdure__
    ticks = [datetime.fromisoformat(start).timestamp()]
    for _ in expected:
        ticks.append(schedule.after(ticks[-1]))
    assert [datetime.fromtimestamp(tick, UTC).strftime("%d %H:%M") for tick in ticks[1:]] == expected
    # A worker that starts at any moment in between finds no tick that the others did not.
    for tick, following in pairwise(ticks[1:]):
        for time in range(int(tick), int(following), 900):
            assert schedule.until(time) <= tick and schedule.after(time) == following


def test_an_agent_is_scheduled_in_a_session(memory):
    agent = Agent("a", fake_model(["Good morning."]))
    memory.serve(agents=[agent], schedules=[Schedule("morning", "0 9 * * *", agent, "Wake up", session="diary")])
    eventually(lambda: memory.call(commands.maintenance.tick("morning")))
    memory.skip(timedelta(days=1))
    eventually(lambda: [m.content for m in memory.client.session("diary").messages()] == ["Wake up", "Good morning."])


@tool
def needs(ctx: Context, n: int):
    pass


@pytest.mark.parametrize(
    ("define", "fix"),
    [
        (lambda: Schedule("s", "every day", needs), "minute, hour, day"),
        (lambda: Schedule("s", "0 0 30 2 *", needs), "not valid"),
        (lambda: Schedule("s", "* * * * *", needs, timezone="Paris"), "IANA"),
        (lambda: Schedule("s", "* * * * *", needs, missed="all"), "'latest' or 'skip'"),
        (lambda: App(schedules=[Schedule("s", "* * * * *", needs)]), "not in this App"),
        (lambda: App(tasks=[needs], schedules=[Schedule("s", "* * * * *", needs)]), "n: Field required"),
        (lambda: App(tasks=[needs], schedules=[Schedule("s", "* * * * *", needs, {"n": 1})] * 2), "one name"),
    ],
    ids=range(7),
)
def test_a_bad_schedule_names_its_fix(define, fix):
    with pytest.raises(InvalidInput, match=fix):
        define()
