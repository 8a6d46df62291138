"""Four times the work costs at most five times the Redis commands. They are counted, and nothing is timed."""

import asyncio

import pytest

from apps import sizes
from perdure import App, tool
from perdure.state import commands
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.outcomes import Commit, NewStep
from support import eventually, ledger
from support.counting import counted, watched
from support.driver import Driver


def asleep(site, count):
    eventually(lambda: site.raw.zlexcount(site.key("scheduled", "perdure.default"), "-", "+") == count)


def calls_edit_one_document(site, size):
    site.client.submit("caller", f"edit {size}", session=str(size)).result(100)
    assert site.client.session(str(size)).doc("plan") == {"count": size}


def calls_fail_under_one_business_key(site, size):
    assert site.client.submit("caller", f"refuse {size}").result(100) == "done"


def task(name):
    def work(site, size):
        assert site.client.enqueue(name, {"size": size}).result(100) == size

    work.__name__ = name
    return work


def cancelled(start):
    def work(site, size):
        run = start(site, size)
        asleep(site, size)
        run.cancel()
        assert run.status() == "cancelled"

    return work


def signals_are_taken_last_first(site, size):
    session = site.client.session(str(size))
    for number in range(size):
        session.signal(f"s{number}", "x" * number)
    run = site.client.enqueue("take_last_first", {"size": size}, session=str(size))
    assert run.result(100) == list(reversed(range(size)))


def waits_are_answered_one_by_one(site, size):
    run = site.client.enqueue("gather_waits", {"size": size})
    for number in range(size):
        eventually(lambda: b'"place":"waiting"' in site.raw.hvals(site.key("steps", run.id))[0])
        run.signal(f"s{number}", 1)
    assert run.result(100) == size


WORK = {
    each.__name__: each
    for each in (
        calls_edit_one_document,
        calls_fail_under_one_business_key,
        *map(task, ("loop", "call_loop", "gather_steps", "gather_calls")),
        signals_are_taken_last_first,
        waits_are_answered_one_by_one,
    )
} | {
    "cancel_calls": cancelled(lambda site, n: site.client.enqueue("gather_calls", {"size": n, "target": "sleeper"})),
    "cancel_map": cancelled(lambda site, n: site.client.enqueue("fan", {"size": n})),
    "cancel_tools": cancelled(lambda site, n: site.client.submit("caller", f"sleeper {n}")),
}


@pytest.mark.parametrize("name", WORK)
def test_cost_grows_no_faster_than_the_work(site, name):
    site.run_app(sizes.app, concurrency=500)
    cost = {}
    for size in (2, 40, 160):  # the first loads the scripts
        with counted(site) as cost[size]:
            WORK[name](site, size)
    assert cost[160][0] <= 5 * cost[40][0]


def test_a_process_that_has_never_seen_a_workflow_replays_it_in_pages(site):
    @tool(replay="safe")
    async def flow(ctx, size: int):
        for number in range(size):
            await ctx.step(str(number), sizes.nothing)
            await ctx.sleep(f"no time {number}", 0)
        return await ctx.wait_for("go")

    cost = {}
    for size in (10, 400):
        first, run = site.serve(tasks=[flow]), site.client.enqueue("flow", {"size": size})
        site.reaches(run, "waiting")
        first.close()
        run.signal("go", size)
        with watched(site) as cost[size], site.serve(tasks=[flow]):
            assert run.result(60) == size
    assert cost[400].calls["XRANGE"] <= cost[10].calls["XRANGE"] + 20
    assert cost[400].calls["EVALSHA"] < 100


def test_a_process_forgets_what_it_has_replayed_if_the_store_goes_back(site, tmp_path):
    @tool(replay="safe")
    async def flow(ctx):
        return await asyncio.gather(*(ctx.wait_for(name) for name in "abcdef"))

    def signal(name, payload):
        waits = len(site.events(run, "waiting"))
        run.signal(name, payload)
        eventually(lambda: len(site.events(run, "waiting")) > waits)

    site.serve(tasks=[flow])
    run = site.client.enqueue("flow", session="s")
    site.reaches(run, "waiting")
    site.admin.export(tmp_path / "before.jsonl", session="s")
    signal("a", "erased")
    site.admin.erase(session="s")
    site.admin.import_(tmp_path / "before.jsonl")
    for name in "abcdef":
        run.signal(name, "new")
    assert run.result(30) == ["new"] * 6


def test_a_waiter_in_a_paused_queue_does_not_hold_a_document_up(site):
    edit = {"replay": "safe", "on_uncertain": "hold", "timeout": 60, "writes": ["plan"]}
    drive = Driver(site, [entry("top"), *(CatalogEntry(f"task:{name}", **edit) for name in ("slow", "quick"))])
    site.client.enqueue("top")
    calls = [
        NewStep("1.1", "task:quick", "default"),
        NewStep("1.2", "task:slow", "other"),
        NewStep("1.3", "task:quick", "default"),
    ]
    drive.settle(drive.claim()[0], Commit(b"1", spawn=tuple(calls)))
    (writer,) = drive.claim(limit=1)
    assert drive.run(drive.claim_call(queues=["other", "default"])).leases == []
    site.admin.pause("other")
    drive.settle(writer, Commit.of(None))
    assert [lease.step for lease in drive.claim()] == ["1.3"]


def entry(name):
    return CatalogEntry(f"task:{name}", "safe", "hold", 60, "default")


def test_a_worker_leaves_the_tasks_that_it_lacks_alone_and_in_order(site):
    able, other = Driver(site, [entry("theirs")]), Driver(site, [entry("ours")], name="other")
    theirs = [site.client.enqueue("theirs").id for _ in range(400)]
    ours = [site.client.enqueue("ours").id for _ in range(3)]
    queue = site.key("queue", "perdure.default")
    before, taken = site.raw.lrange(queue, 0, 399), []
    with counted(site) as search:
        while len(taken) < 3:
            taken += [lease.run for lease in other.claim()]
    with counted(site) as poll:
        assert other.claim() == []
    assert (taken, site.raw.lrange(queue, 0, -1)) == (ours, before)
    assert search[0] < 2 * 400 and poll[0] < 40
    assert [lease.run for _ in range(20) for lease in able.claim(limit=20)] == theirs


def test_workers_share_one_sweep_however_often_they_restart(site):
    site.client.submit_many("nothing", [{}] * 600, batch="b")
    site.raw.delete(*site.raw.keys(site.key("job", "*")))
    swept = [Driver(site, [entry("nothing")]).run(commands.maintenance.sweep(patience=0)) for _ in range(30)]
    first_pass = swept[: [each.pass_ended for each in swept].index(True) + 1]
    assert len(first_pass) > 2 and sum(each.repaired for each in first_pass) == 600


def test_one_task_wakes_one_of_many_idle_processes(site):
    drivers = [Driver(site, [entry("nothing")], name=f"worker {n}") for n in range(8)]
    with site.raw.pubsub() as heard:
        for driver in drivers:
            assert driver.claim() == []
            heard.subscribe(site.key("wake", driver.holder))
        heard.subscribe(site.key("wake", "perdure.default"), "end")
        assert [heard.get_message(timeout=10)["type"] for _ in range(10)] == ["subscribe"] * 10

        def woken():
            site.raw.publish("end", "")
            return [each.decode() for each in iter(lambda: heard.get_message(timeout=10)["channel"], b"end")]

        site.client.enqueue("nothing")
        (first,) = woken()
        site.raw.rpush(site.key("queue", "perdure.default"), "one more")
        (driver,) = (each for each in drivers if first.endswith(each.holder))
        assert len(driver.claim(limit=1)) == 1
        (second,) = woken()  # by the first, which is full
        assert second != first and "worker" in second


def test_a_job_behind_one_for_a_busy_worker_wakes_a_process_that_knows_it(site):
    Driver(site, [entry("theirs")])
    ours = Driver(site, [entry("ours")], name="ours")
    site.client.enqueue("theirs")
    assert ours.claim() == []
    with site.raw.pubsub() as heard:
        heard.subscribe(site.key("wake", ours.holder))
        assert heard.get_message(timeout=10)["type"] == "subscribe"
        site.client.enqueue("ours")
        assert heard.get_message(timeout=10)["type"] == "message"


def test_real_processes_are_woken_by_name(site):
    for _ in range(4):
        site.run_app(App(tasks=[tool(ledger.write, name="write")]))
    eventually(lambda: site.raw.scard(site.key("idle", "perdure.default")) == 4)
    eventually(lambda: len(site.raw.pubsub_channels(site.key("wake", "*/*"))) == 4)
    with site.raw.pubsub(ignore_subscribe_messages=True) as everyone:
        everyone.subscribe(site.key("wake", "perdure.default"))
        site.client.enqueue("write", {"what": "once"}).result(30)
        assert [everyone.get_message(timeout=0.05) for _ in range(2)] == [None, None]
