"""Routes and notices follow the live workers."""

import pytest

from perdure.state import commands
from perdure.state.commands.maintenance import CatalogEntry
from perdure.state.model.outcomes import Commit, Park
from support import eventually

TOLD = dict.fromkeys(("finished", "parked"), "notice:any/tell")


class Process:
    def __init__(self, site, name, queue, subscriptions=None, handler="task:t"):
        self.name, self.queue = name, queue
        self.run, self._serial = site.call, 0
        catalog = [CatalogEntry(handler, "safe", "hold", 60, queue, subscriptions=subscriptions)]
        self.run(
            commands.maintenance.register(
                holder=name, worker=name, lease=600, unknown_grace=0, queues=[queue or "default"], catalog=catalog
            )
        )

    def beat(self):
        self.run(commands.maintenance.beat(holders=[self.name], lease=600, interval=600, queues=[self.queue]))

    def drain(self):
        self.run(commands.maintenance.release(holder=self.name, cause="drain"))

    def settle_next(self, outcome):
        self._serial += 1
        claim = commands.worker.claim(holder=self.name, token="t", serial=self._serial, limit=1, queues=[self.queue])
        (lease,) = self.run(claim).leases
        self.run(commands.worker.settle(lease, outcome, token=f"s{self._serial}", chain=None))


def queue_of(run):
    return run.info().steps[0].queue


def notices(site):
    return [info for info in site.client.pending() if info.kind == "notice"]


@pytest.mark.parametrize("how", ["drain", "death"])
@pytest.mark.parametrize("release", ["today's", "the first"])
def test_the_new_code_decides_once_an_old_process_that_started_last_has_gone(site, how, release):
    new, old = Process(site, "new", "fast"), Process(site, "old", "slow", TOLD)
    if release == "the first":
        site.raw.hdel(site.key("holder", "old"), "declares")
    new.beat()
    assert queue_of(site.client.enqueue("t")) == "slow"
    old.drain() if how == "drain" else site.raw.zadd(site.key("holders"), {"old": 1})
    new.beat()
    assert queue_of(site.client.enqueue("t")) == "fast"
    new.settle_next(Commit.of(None))
    assert (notices(site), site.raw.hgetall(site.key("subscriptions"))) == ([], {})


def test_a_rollback_brings_the_old_route_and_notice_back_and_the_last_stand(site):
    old, new = Process(site, "old", "slow", TOLD), Process(site, "new", "fast")
    for process in (old, new, old):
        process.beat()
        assert queue_of(site.client.enqueue("t")) == "fast"
    new.drain()
    old.beat()
    site.client.enqueue("t")
    old.settle_next(Park("exhausted", "spent"))
    assert len(notices(site)) == 1
    old.drain()
    Process(site, "another app", "default", handler="task:other").beat()
    assert queue_of(site.client.enqueue("t")) == "slow"


def test_another_app_does_not_remove_the_notice_for_unknown_runs(site):
    told, other = Process(site, "told", "default", TOLD), Process(site, "other", "default", handler="task:other")
    for process in (other, told, other):
        process.beat()
        assert site.raw.hexists(site.key("subscriptions"), "*")


def test_a_compensation_that_no_longer_names_a_queue_has_no_route(site):
    Process(site, "old", "refunds", handler="undo:t")
    Process(site, "new", None, handler="undo:t")
    assert site.raw.hgetall(site.key("routes")) == {}


def test_runs_leave_a_queue_that_their_task_and_its_workers_have_left(site):
    new, old = Process(site, "new", "fast"), Process(site, "old", "slow")
    queued, delayed, pinned = (site.client.enqueue("t", **more) for more in ({}, {"delay": 600}, {"queue": "slow"}))
    due = delayed.info().steps[0].due

    def swept():
        new.beat()
        eventually(lambda: new.run(commands.maintenance.sweep(patience=60)).pass_ended)
        return [queue_of(run) for run in (queued, delayed, pinned)]

    assert swept() == ["slow"] * 3
    old.drain()
    assert (swept(), delayed.info().steps[0].due) == (["fast", "fast", "slow"], due)
    new.settle_next(Commit.of(None))
    assert queued.status() == "done"
