"""No step starts while RQ is suspended."""

import pytest
from rq import suspension

from perdure.state.model.outcomes import Commit, NewStep
from support.counting import watched
from support.stage import Stage

FOLLOWING = NewStep("2", "task:flow", "default")


def test_nothing_is_claimed_until_rq_is_resumed(site):
    stage = Stage(site)
    suspension.suspend(site.raw)
    run = stage.handle(stage.start())
    assert stage.drive.claim() == []
    assert "RQ is suspended: rq resume" in run.info().waits_for
    assert [(queue.paused, queue.demand) for queue in site.admin.status().queues] == [(True, 0)]
    assert (site.admin.pause("default"), site.admin.resume("default"), stage.drive.claim()) == (True, True, [])
    suspension.resume(site.raw)
    assert "suspended" not in run.info().waits_for
    assert len(stage.drive.claim()) == 1


@pytest.mark.parametrize("successors", [{"next": FOLLOWING}, {"spawn": (FOLLOWING,)}])
def test_a_running_step_finishes_and_its_successor_is_not_chained(site, successors):
    stage = Stage(site)
    lease = stage.enter(stage.start())
    suspension.suspend(site.raw)
    settled = stage.drive.run(stage.drive.settle_call(lease, Commit(b"1", **successors), chain=["default"]))
    assert (settled.late, settled.successor, stage.handle(lease.run).status()) == (False, None, "queued")


def test_a_chained_step_pays_no_command_for_the_check(site):
    stage = Stage(site)
    lease = stage.enter(stage.start())
    with watched(site) as seen:
        assert stage.drive.run(stage.drive.settle_call(lease, Commit(b"1", next=FOLLOWING), ["default"])).successor
    assert seen.calls["EXISTS"] == 1
