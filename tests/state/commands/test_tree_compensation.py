"""Every finished effect in a tree is undone once, the latest first, whatever became of the child that made it."""

import json
import time

import pytest

from perdure import Budget, Conflict
from perdure.producers.background import wait
from perdure.state import commands
from perdure.state.lifecycle import restore
from perdure.state.model.outcomes import Commit, MarkUncertain, Park
from support.stage import Stage
from support.stores import everything


@pytest.fixture
def stage(site):
    return Stage(site)


def ended(stage, run):
    assert stage.site.client.pending() == []
    assert (
        stage.site.raw.keys(stage.site.key("undo", "*")) + stage.site.raw.keys(stage.site.key("lingering", "*")) == []
    )
    return stage.handle(run).status()


@pytest.mark.parametrize("fate", ["cancelled", "dropped", "halted", "done"])
@pytest.mark.parametrize("end", ["failed", "cancelled"])
def test_a_child_that_charged_is_undone_once(stage, fate, end):
    top = stage.start()
    (child,) = stage.spawn(top)
    stage.charge(child, "card")
    if fate != "done":
        stage.rest(child)
    if fate == "cancelled":
        stage.handle(child).cancel()
    elif fate == "dropped":
        stage.next_step(top)
    elif fate == "done":
        stage.finish(child)
    stage.fail(top) if end == "failed" else stage.handle(top).cancel(compensate=True)
    assert (stage.undo_all(), ended(stage, top)) == (["card"], end)


@pytest.mark.parametrize("end", ["done", "cancelled"])
def test_a_tree_that_does_not_ask_for_it_undoes_nothing(stage, end):
    top = stage.start(deadline=60)
    (child,) = stage.spawn(top)
    stage.charge(child, "card")
    stage.finish(top) if end == "done" else stage.site.skip_time(61)
    assert (stage.undo_all(), ended(stage, top)) == ([], end)


def test_effects_that_interleave_are_undone_in_one_order(both):
    stage = Stage(both)
    top = stage.start()
    stage.charge(top, 0)
    done, cancelled, halted, middle = stage.spawn(top, 4)
    (grandchild,) = stage.spawn(middle)
    for number, run in enumerate([done, grandchild, halted, cancelled] * 2, 1):
        stage.charge(run, number)
    stage.handle(cancelled).cancel()
    stage.finish(done)
    stage.rest(halted, middle, grandchild)
    stage.fail(top)
    assert stage.undo_all() == list(reversed(range(9)))
    assert [stage.handle(run).info().steps for run in (top, halted, middle, grandchild)] == [()] * 4
    with pytest.raises(Conflict, match="was compensated"):
        stage.handle(top).retry()


def straggler_below(stage, top, depth):
    """A descendant with a charge in flight, whose ancestors below the top have all returned."""
    line = [top]
    for _ in range(depth):
        line += stage.spawn(line[-1])
    stage.charge(line[-1], "first")
    stage.begin_charge(line[-1])
    for run in reversed(line[1:-1]):
        stage.finish(run)
    stage.charge(top, "second")
    return line[-1]


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("how", ["finishes", "is resolved", "reports late"])
def test_the_top_run_waits_for_a_dropped_descendant_whose_charge_is_in_flight(stage, depth, how):
    top = stage.start()
    straggler = straggler_below(stage, top, depth)
    stage.fail(top)
    assert (stage.undo_all(), stage.handle(top).info().waits_for) == ([], "its child runs to stop")
    assert stage.site.admin.doctor().problems == []
    if how == "is resolved":
        stage.report(straggler, MarkUncertain("error", "502"))
        stage.site.admin.resolve(stage.site.admin.uncertain()[0].id, "done", result="third")
    else:
        if how == "reports late":
            stage.drive.crash("lost")
        stage.end_charge(straggler, "third")
    assert (stage.undo_all(), ended(stage, top)) == (["third", "second", "first"], "failed")


def test_a_descendant_that_outlasts_a_top_run_that_is_done_leaves_nothing_behind(stage):
    top = stage.start()
    straggler = straggler_below(stage, top, 3)
    stage.finish(top)
    stage.end_charge(straggler, "third")
    assert (stage.undo_all(), ended(stage, top)) == ([], "done")


def test_the_sweep_notices_a_descendant_that_the_first_release_ended(stage):
    top = stage.start()
    straggler = straggler_below(stage, top, 3)
    stage.fail(top)
    stage.site.raw.delete(stage.site.key("children", stage.handle(straggler).info().parent_id))
    stage.drive.run(commands.maintenance.sweep(patience=60))
    assert stage.undo_all() == ["second"]
    stage.end_charge(straggler, "third")


def test_a_failed_child_that_is_caught_undoes_its_own_and_is_not_undone_again(stage):
    top = stage.start()
    stage.charge(top, "top")
    (child,) = stage.spawn(top)
    (dropped,) = stage.spawn(child)
    stage.charge(dropped, "dropped")
    stage.charge(child, "child")
    stage.fail(child)
    assert stage.undo_all() == ["child", "dropped"]
    stage.fail(top)
    assert (stage.undo_all(), ended(stage, top)) == (["top"], "failed")


def test_a_child_that_is_undoing_leaves_the_rest_to_a_parent_that_fails(stage):
    top = stage.start()
    child, sibling = stage.spawn(top, 2)
    for number, run in enumerate([child, sibling, child]):
        stage.charge(run, number)
    stage.rest(sibling)
    stage.fail(child)
    stage.fail(top)
    assert (stage.undo_all(), ended(stage, top)) == ([2, 1, 0], "failed")


@pytest.mark.parametrize("why", ["budget", "discard"])
def test_a_spent_budget_and_a_discard_undo_the_whole_tree(stage, why):
    top = stage.start(budget=Budget(steps=8) if why == "budget" else None)
    first, second = stage.spawn(top, 2)
    stage.charge(second, 0)
    stage.charge(first, 1)
    if why == "discard":
        stage.rest(first, second)
        stage.report(top, Park("exhausted", "spent"))
        stage.site.admin.discard_parked([top])
    else:
        stage.charge(second, 2)
    assert (stage.undo_all(), ended(stage, top)) == ([1, 0] if why == "discard" else [2, 1, 0], "failed")


def test_a_retried_tree_undoes_what_its_resumed_children_do(stage):
    top = stage.start()
    (child,) = stage.spawn(top)
    stage.listen(child)
    stage.fail(top)
    stage.handle(top).retry()
    stage.charge(child, "card")
    stage.rest(child)
    stage.fail(top)
    assert (stage.undo_all(), ended(stage, top)) == (["card"], "failed")


def test_effects_that_the_first_release_listed_are_ordered_by_their_markers(stage):
    top = stage.start()
    first, second = stage.spawn(top, 2)
    for number, run in enumerate([first, second, first]):
        stage.charge(run, number)
        time.sleep(0.002)  # a marker's time is in milliseconds
    stage.rest(first, second)
    listed = stage.site.key("undo", first)
    for place, item in enumerate(stage.site.raw.lrange(listed, 0, -1)):
        stage.site.raw.lset(listed, place, json.dumps({k: v for k, v in json.loads(item).items() if k != "stamp"}))
    stage.fail(top)
    assert stage.undo_all() == [2, 1, 0]


def test_a_tree_that_waits_for_a_dropped_descendant_is_exported_erased_and_imported(archive, stage, tmp_path):
    top, admin = stage.start(session="s"), stage.site.admin
    straggler = straggler_below(stage, top, 3)
    stage.report(straggler, MarkUncertain("error", "502"))
    stage.listen(top)
    assert admin.archive(idle=0) == 0
    admin.export(tmp_path / "all.jsonl", session="s")
    admin.erase(session="s")
    assert not [key for key in everything(stage.site.raw) if "run_" in key]
    admin.import_(tmp_path / "all.jsonl")
    stage.handle(top).cancel(compensate=True)
    assert stage.undo_all() == []
    stage.drive.run(
        commands.operator.resolve(run=straggler, step="4", attempt=1, decision="done", outcome=Commit.of(3))
    )
    assert (stage.undo_all(), ended(stage, top)) == ([3, "second", "first"], "cancelled")


def test_effects_stay_out_of_the_archive_while_a_dropped_child_undoes_them(archive, stage):
    stage.finish(stage.start(session="s"))
    top, admin = stage.start(session="s"), stage.site.admin
    (dropped,) = stage.spawn(top)
    for number, child in enumerate(stage.spawn(dropped, 2)):
        stage.charge(child, number)
        stage.finish(child)
    stage.fail(dropped)
    stage.report(dropped, Park("failed", "the bank is closed"))
    stage.finish(top)
    stage.finish(stage.start(session="s"))
    assert admin.archive(idle=0) == 0
    admin.retry_parked([dropped])
    assert (stage.undo_all(), ended(stage, top), admin.archive(idle=0)) == ([1, 0], "done", 4)


def test_a_child_that_slept_in_the_archive_is_undone_in_order(archive, stage):
    top = stage.start()
    sleeper, other = stage.spawn(top, 2)
    stage.charge(other, 0)
    stage.finish(other)
    stage.listen(sleeper)
    assert stage.site.admin.archive(idle=0) == 1
    stage.handle(sleeper).signal("go")
    stage.claim_all()
    wait(restore.restore_all(stage.site.client._service.pipelines.first, stage.drive.run(restore.wanted())))
    stage.charge(sleeper, 1)
    stage.rest(sleeper)
    assert stage.site.admin.archive(idle=0) == 0
    stage.fail(top)
    assert (stage.undo_all(), ended(stage, top)) == ([1, 0], "failed")


def test_doctor_names_effects_that_were_dropped_or_undone_twice(stage):
    top, raw = stage.start(), stage.site.raw
    stage.charge(top, "card")
    listed = stage.site.key("undo", top)
    raw.rpush(listed, effect := raw.lindex(listed, 0))
    stage.fail(top)
    assert stage.undo_all() == ["card", "card"]
    raw.rpush(listed, effect)
    twice, dropped = stage.site.admin.doctor().problems
    assert twice.endswith(f"undoes step {top}:2 a second time")
    assert dropped.endswith(f"{top} has ended but still lists effects to undo")
    raw.flushall()
