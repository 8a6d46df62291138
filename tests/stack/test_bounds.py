"""No script's work grows with users' data, and what is split over several scripts ends as it would in one."""

import pytest

from apps import sizes
from perdure import RunFailed, tool
from perdure.state import commands
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.commands.nested import Children, Operation
from perdure.state.model.outcomes import Commit, Fail, NewStep, Park, Suspend
from perdure.state.redis.refusals import bookmark_of
from support import eventually, ledger
from support.counting import watched
from support.driver import Driver
from support.stores import everything

# benchmarks/longest_script.py shows what such a script costs in time.
MOST_COMMANDS = 2500
MANY = 500


def queues(site, count):
    return sum(getattr(queue, count) for queue in site.admin.status().queues)


def cancel_and_die(tree):
    """Only its first script runs."""
    assert bookmark_of(
        tree.drive.link._send(commands.operator.cancel(run=tree.run.id, compensate=False), 0, cached=False)
    )


@pytest.fixture
def bounded(site):
    with watched(site) as seen:
        yield site
    assert seen.most_commands < MOST_COMMANDS, seen.longest


@pytest.fixture
def served(bounded):
    bounded.worker_stack = bounded.run_app(sizes.app, concurrency=100)
    return bounded


def sleeping_fan(site, **options):
    run = site.client.enqueue("fan", {"size": MANY, **options}, session="s")
    eventually(lambda: queues(site, "delayed") == MANY)
    site.reaches(run, "waiting")
    return run


def test_a_cancel_needs_no_worker_however_many_children_there_are(served):
    run = sleeping_fan(served)
    served.worker_stack.close()
    run.cancel()
    assert (run.status(), served.admin.status().pending) == ("cancelled", 0)


@pytest.mark.parametrize("then", ["leave", "fail"])
def test_workers_stop_the_children_of_a_tool_that_ends(served, then):
    run = sleeping_fan(served, then=then)
    run.signal("go")
    eventually(lambda: served.admin.status().pending == 0)
    assert run.status() == ("done" if then == "leave" else "failed")


def test_a_retry_resumes_every_child(served):
    run = sleeping_fan(served, then="fail once")
    run.signal("go")
    with pytest.raises(RunFailed):
        run.result(60)
    run.retry()
    eventually(lambda: queues(served, "delayed") == MANY)
    served.skip_time(3601)
    assert (run.result(60), ledger.count("woke")) == (MANY, MANY)


def test_a_deadline_reaches_every_child(served):
    run = served.client.enqueue("fan", {"size": MANY}, deadline=1800)
    eventually(lambda: queues(served, "delayed") == MANY)
    served.skip_time(1801)
    assert (run.status(), served.admin.status().pending) == ("cancelled", 0)


def test_a_response_with_a_thousand_calls_is_queued_and_cancelled(served):
    run = served.client.submit("caller", "sleeper 1000")
    eventually(lambda: queues(served, "delayed") == 1000)
    assert len(run.info().steps) == 1000
    run.cancel()
    assert run.status() == "cancelled"


def test_a_tool_with_many_running_steps_survives_its_worker_and_is_cancelled(served):
    run = served.client.enqueue("gather_steps", {"size": MANY, "hang": True})

    def running(attempts):
        return sum(step.status == "running" and step.attempts == attempts for step in run.info().steps) == MANY + 1

    eventually(lambda: running(1))
    served.worker_stack.close()
    served.run_app(sizes.app)
    eventually(lambda: running(2))
    run.cancel()
    served.reaches(run, "cancelled")


def test_signals_find_their_waits_among_many_children(served):
    run = served.client.enqueue("fan", {"size": MANY, "target": "listener"})
    eventually(lambda: served.raw.llen(served.key("listeners", run.id)) == MANY)
    for number in reversed(range(MANY)):
        run.signal(f"s{number}")
        if number == 300:
            served.raw.delete(served.key("listener_index", run.id))  # as when it expires
    assert run.result(60) == MANY


def test_a_tool_that_waits_for_more_than_a_page_of_things_wakes_for_the_last(served):
    run = served.client.enqueue("gather_waits", {"size": 700})
    eventually(lambda: (info := run.info()).status == "waiting" and info.steps[0].due is None)
    served.worker_stack.close()
    for number in range(700):
        run.signal(f"s{number}", 1)
    served.run_app(sizes.app)
    assert run.result(60) == 700


def test_a_tree_is_exported_erased_and_imported(served, tmp_path):
    run = sleeping_fan(served)
    served.worker_stack.close()
    served.admin.export(tmp_path / "all.jsonl", session="s")
    assert served.admin.erase(session="s").runs == MANY + 1
    assert not [key for key in everything(served.raw) if "run_" in key]
    served.admin.import_(tmp_path / "all.jsonl")
    served.run_app(sizes.app, concurrency=100)
    served.skip_time(3601)
    assert run.result(60) == MANY


def test_a_session_of_many_runs_is_archived_restored_moved_and_erased(archive, served, tmp_path):
    runs = [served.client.enqueue("nothing", session="s", key=str(number)) for number in range(MANY)]
    runs[-1].result(60)
    served.worker_stack.close()
    assert served.admin.archive(idle=0) == 1
    assert served.raw.keys(served.key("run", "*")) == []
    assert runs[0].status() == "done"
    served.admin.export(tmp_path / "all.jsonl", session="s")
    assert served.admin.erase(session="s").runs == MANY
    assert served.raw.keys(served.key("key", "*")) == []
    assert served.admin.import_(tmp_path / "all.jsonl").runs == MANY
    assert served.client.enqueue("nothing", session="s", key="499").id == runs[-1].id


class Tree:
    """A parent, whose children are queued."""

    def __init__(self, site, size=MANY):
        self.drive = Driver(site, [CatalogEntry(f"task:{name}", "safe", "hold", 60, "default") for name in "pc"])
        self.run = site.client.enqueue("p")
        (self.lease,) = self.drive.claim()
        self.operation = Operation.named(self.lease, "all", "children", None)
        offset, wanted = 0, Children("task:c", [{}] * size, size, {})
        while (progress := self.drive.run(commands.nested.children(self.operation, wanted, offset))).state == "more":
            offset = progress.offset

    def claim_all(self):
        leases = []
        while (claimed := self.drive.run(self.drive.claim_call(limit=50))).ask_again_in == 0 or claimed.leases:
            leases += claimed.leases
        return leases

    def catch_up(self):
        while self.drive.run(commands.maintenance.catch_up()):
            pass


@pytest.mark.parametrize("how", ["cancel", "fail", "return"])
def test_no_child_starts_once_the_first_script_of_a_stop_has_run(site, how):
    tree = Tree(site)
    if how == "cancel":
        cancel_and_die(tree)
    else:
        assert tree.drive.settle(tree.lease, Fail("failed", "no") if how == "fail" else Commit.of(None)).backlog
    assert queues(site, "queued") > MANY / 2
    assert site.admin.doctor().problems == []
    assert tree.claim_all() == []
    tree.catch_up()
    assert site.admin.status().pending == 0


def test_a_heartbeat_finishes_what_a_dead_client_began(site):
    tree = Tree(site)
    cancel_and_die(tree)
    site.serve(tasks=[sizes.nothing], queues=["another"])
    site.reaches(tree.run, "cancelled")


def test_one_requeue_reaches_every_parked_descendant(bounded):
    tree = Tree(bounded)
    for lease in tree.claim_all():
        tree.drive.settle(lease, Park("exhausted", "spent"))
    tree.run.retry()
    assert (bounded.admin.status().parked, len(tree.claim_all())) == (0, MANY)


def test_a_process_that_held_many_steps_is_released(bounded):
    tree = Tree(bounded, 1000)
    assert len(tree.claim_all()) == 1000
    assert len(tree.drive.run(commands.maintenance.release(holder=tree.drive.holder, cause="crash"))) == 1001


def start_nested(drive, lease, name):
    operation = Operation.named(lease, name, "step", None)
    return drive.run(commands.nested.step(operation, input={}, replay="never", reconcile=False, timeout=60)).lease


def test_a_cancelled_run_waits_for_each_of_many_uncertain_steps(bounded):
    tree = Tree(bounded, 1)
    for number in range(300):
        start_nested(tree.drive, tree.lease, str(number))
    tree.drive.crash()
    tree.run.cancel()
    uncertain = bounded.admin.uncertain()
    assert len(uncertain) == 300
    for step in uncertain[1:]:
        bounded.admin.resolve(step.id, "not_done")
    tree.catch_up()
    assert tree.run.status() == "uncertain"
    bounded.admin.resolve(uncertain[0].id, "not_done")
    tree.catch_up()
    assert tree.run.status() == "cancelled"


def test_a_cancel_returns_while_many_tools_are_in_steps_that_must_finish(bounded):
    tree = Tree(bounded, 1)
    calls = tuple(NewStep(f"1.{number}", "task:p", "default") for number in range(300))
    tree.drive.settle(tree.lease, Commit(b"1", spawn=calls))
    tree.catch_up()
    tools = [lease for lease in tree.claim_all() if lease.run == tree.run.id]
    nested = [start_nested(tree.drive, lease, "pay") for lease in tools]
    tree.run.cancel()
    assert (len(nested), tree.run.status()) == (300, "running")
    assert not any(tree.drive.settle(lease, Commit.of("paid")).late for lease in nested + tools)
    tree.catch_up()
    assert tree.run.status() == "cancelled"


def test_a_long_list_of_effects_is_handed_to_the_parent_in_order(site):
    tree = Tree(site, 1)
    tree.drive.settle(tree.lease, Suspend((tree.operation.id,), "its child"))
    (child,) = tree.drive.claim()
    effects = [b"%d" % number for number in range(10_000)]
    site.raw.rpush(site.key("undo", child.run), *effects)
    assert tree.drive.settle(child, Commit.of(None)).backlog
    assert tree.drive.claim() == []
    tree.catch_up()
    assert site.raw.lrange(site.key("undo", tree.run.id), 0, -1) == effects
    assert [lease.run for lease in tree.drive.claim()] == [tree.run.id]


@pytest.mark.parametrize("ending", ["cancel", "fail", "leave"])
def test_fakeredis_goes_through_a_backlog_too(memory, ending):
    memory.run_app(sizes.app)
    run = memory.client.enqueue("fan", {"size": 70, "then": ending})
    eventually(lambda: queues(memory, "delayed") == 70)
    run.cancel() if ending == "cancel" else run.signal("go")
    eventually(lambda: memory.admin.status().pending == 0)


def test_every_business_key_that_a_large_cancel_frees_wakes_its_waiter(site):
    @tool(key=lambda number: str(number), approval=lambda ctx: ctx.principal is None)
    async def book(number: int):
        return number

    site.serve(tasks=[sizes.fan, book], concurrency=100)
    run = site.client.enqueue("fan", {"size": 200, "target": "book"})
    eventually(lambda: site.admin.status().approvals == 200)
    others = [site.client.enqueue("book", {"number": number}, principal="ann") for number in range(200)]
    eventually(lambda: len(site.raw.keys(site.key("effect_waiters", "*"))) == 200)
    run.cancel()
    assert [other.result(30) for other in others] == list(range(200))


def test_a_resent_report_is_found_at_the_end_of_a_long_journal(site):
    tree = Tree(site, 1)
    filler = {"run": "", "event": '{"v":1,"type":"model"}', "data": "null", "extra": ""}
    with site.raw.pipeline(transaction=False) as adding:
        for _ in range(20_000):
            adding.xadd(site.key("journal", tree.lease.session), filler)
        adding.execute()
    report = tree.drive.settle_call(tree.lease, Commit.of(None))
    tree.drive.run(report)
    with watched(site) as seen:
        assert not tree.drive.run(report).late
    assert seen.longest["XRANGE"] < 30 < seen.calls["XRANGE"]


@pytest.mark.parametrize("meddling", [None, "the index expires", "the first release takes one and sends one"])
def test_a_full_mailbox_is_searched_in_pieces_and_keeps_its_order(site, meddling):
    drive, session = Driver(site, [CatalogEntry("task:t", "safe", "hold", 60, "default")]), site.client.session("s")
    for number in range(1000):
        session.signal("last" if number == 999 else f"s{number % 3}", [number, "x" * 20_000])
    site.client.enqueue("t", session="s")
    (lease,), waits = drive.claim(), iter(range(100))

    def take(name):
        operation = Operation.named(lease, str(next(waits)), "signal", None)
        progress = drive.run(commands.nested.wait(operation, delay=0, signal=name))
        return progress.result()[0] if progress.state == "done" else None

    with watched(site) as seen:
        assert take("none such") is None
    assert seen.longest["LINDEX"] < 250
    mailbox = site.key("signals", lease.session)
    if meddling == "the index expires":
        site.raw.delete(site.key("signal_index", lease.session))
    elif meddling:
        site.raw.rpush(mailbox, site.raw.lpop(mailbox))
    first = 3 if meddling and "release" in meddling else 0
    assert [take(name) for name in ("last", "s0", "s0", "s1", "last")] == [999, first, first + 3, 1, None]
    with watched(site) as seen:
        assert take("none such") is None
    assert seen.calls["LINDEX"] < 3
