"""An accepted signal is received, or its sender is told that it was not."""

import pytest

from perdure import Conflict
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common import identifiers
from perdure.state.lifecycle import archiver
from perdure.state.model.outcomes import Commit, Fail, NewStep, Park
from support.stage import Stage
from support.stores import everything


@pytest.fixture
def stage(site):
    return Stage(site)


@pytest.fixture
def session(site):
    return site.client.session("s")


def end(stage, run, how):
    {"done": stage.finish, "failed": stage.fail, "cancelled": lambda run: stage.handle(run).cancel()}[how](run)
    stage.catch_up()
    assert stage.handle(run).status() == how


def fail_beside_a_wait(stage, session, **options):
    """A failed run, one of whose steps was listening."""
    run = stage.start(session=session.id)
    calls = tuple(NewStep(f"1.{number}", "task:flow", "default") for number in (1, 2))
    stage.report(run, Commit(b"1", spawn=calls))
    waiting, failing = stage.drive.claim()
    stage.hold(waiting)
    stage.listen(run, **options)
    stage.drive.settle(failing, Fail("failed", "no"))
    assert stage.handle(run).status() == "failed"
    return stage.handle(run)


@pytest.mark.parametrize("to", ["run", "session"])
def test_a_retry_gets_the_signal_that_came_before_the_failure(stage, session, to):
    run = stage.handle(stage.start(session="s"))
    target = run if to == "run" else session
    assert target.signal("go", "kept", key="once")
    stage.fail(run.id)
    assert run.info().unreceived_signals == (to == "run")
    assert not target.signal("go", "again", key="once")
    run.retry()
    assert stage.drain(run.id) == ["kept"]
    stage.finish(run.id)
    assert run.info().unreceived_signals == 0


@pytest.mark.parametrize("sent", ["while it had failed", "after the retry", "while it was in line"])
def test_a_wait_that_was_listening_still_is_after_a_retry(stage, session, sent):
    run = fail_beside_a_wait(stage, session, timeout=60)
    if sent == "while it had failed":
        session.signal("go", "in time")
    ahead = stage.start(session="s") if "line" in sent else None
    run.retry()
    if sent != "while it had failed":
        session.signal("go", "in time")
    if ahead:
        assert stage.site.events(run, "received") == []
        stage.finish(ahead)
    stage.site.skip_time(61)
    stage.hold(next(lease for lease in stage.drive.claim() if lease.step == "1.1"))
    assert stage.wait(run.id) == "in time"


@pytest.mark.parametrize("how", ["done", "failed", "cancelled"])
def test_the_next_run_gets_the_sessions_signals_in_order(stage, session, how):
    session.signal("go", 1)
    first = stage.start(session="s")
    session.signal("go", 2)
    stage.handle(first).signal("go", "its own")
    second = stage.start(session="s")
    stage.handle(second).signal("go", 3)
    session.signal("go", 4)
    end(stage, first, how)
    session.signal("go", 5)
    assert stage.drain(second) == [1, 2, 3, 4, 5]


def test_one_name_comes_in_order_across_all_mailboxes(both):
    stage = Stage(both)
    top = stage.start(session="s")
    (middle,) = stage.spawn(top)
    (child,) = stage.spawn(middle)
    targets = [*map(stage.handle, (child, top, middle)), both.client.session("s"), both.client.session(child)]
    for number, target in enumerate(targets + targets[::-1]):
        target.signal("go", number)
        target.signal("other")
    assert stage.drain(child) == list(range(10))


def test_a_signal_to_a_child_reaches_its_descendants_and_not_its_siblings(stage):
    top = stage.start()
    middle, sibling = stage.spawn(top, 2)
    (grandchild,) = stage.spawn(middle)
    stage.listen(sibling)
    stage.listen(grandchild)
    stage.handle(middle).signal("go", "below")
    assert (stage.wait(grandchild), stage.handle(sibling).status()) == ("below", "waiting")


@pytest.mark.parametrize("how", ["done", "cancelled", "compensated"])
def test_a_run_that_ends_for_good_counts_its_signals_and_frees_their_keys(stage, session, how):
    run = stage.handle(stage.start(session="s"))
    for key in ("taken", "left", None):
        run.signal("go", key, key=key)
    assert stage.wait(run.id) == "taken"
    if how == "compensated":
        stage.charge(run.id, "card")
        stage.fail(run.id)
        with pytest.raises(Conflict, match="is being stopped"):
            run.signal("go")
        stage.undo_all()
    else:
        end(stage, run.id, how)
    assert run.info().unreceived_signals == stage.site.events(run, "ended")[0].details["unreceived"] == 2
    with pytest.raises(Conflict, match="has ended"):
        run.signal("go", key="left")
    assert (session.signal("go", "twice", key="taken"), session.signal("go", "anew", key="left")) == (False, True)
    assert stage.drain(stage.start(session="s")) == ["anew"]
    assert not [key for key in everything(stage.site.raw) if key.endswith((f"signals:{run.id}", f"receipts:{run.id}"))]


def steer(stage):
    submission = Submission(identifiers.new_run_id(), "task:flow", {}, session="s", busy="steer")
    return stage.handle(stage.drive.run(commands.client.submit(submission)).run)


def test_the_joined_run_gets_the_signals_of_an_input_that_steered(stage, session, tmp_path):
    host = stage.start(session="s")
    stage.enter(host)
    guest = steer(stage)
    for number, target in enumerate([guest, stage.handle(host), guest, session]):
        target.signal("go", number)
    guest.signal("unheard")
    stage.next_step(host)
    stage.listen(host, name="later")
    assert guest.info().joined_id == host
    guest.signal("go", 4)
    stage.site.admin.export(tmp_path / "all.jsonl", session="s")
    stage.site.admin.erase(session="s")
    assert not [key for key in everything(stage.site.raw) if "receipts" in key or "signal" in key]
    stage.site.admin.import_(tmp_path / "all.jsonl")
    guest.signal("later")
    assert stage.drain(host) == [0, 1, 2, 3, 4]
    stage.finish(host)
    assert guest.info().unreceived_signals == 1


def test_an_input_whose_signals_do_not_fit_follows_up_instead(stage):
    host = stage.start(session="s")
    stage.enter(host)
    guests = [steer(stage) for _ in range(21)]
    for number, guest in enumerate(guests):
        guest.signal("go", number)
    stage.next_step(host)
    assert stage.drain(host) == list(range(20))
    stage.finish(host)
    assert stage.drain(guests[-1].id) == [20]


@pytest.mark.parametrize("how", ["cancel", "deadline", "discard"])
def test_signals_that_a_stopped_tool_never_saw_go_back_in_order(stage, session, how):
    run = stage.start(session="s", deadline=60)
    for label in "abcd":
        stage.wait(run, label)
    stage.report(run, Park("exhausted", "spent")) if how == "discard" else stage.suspend(run)
    payloads = ["x" * 100_000, 2, 3, 4, 5, 6]
    for payload in payloads:
        session.signal("go", payload)
    assert len(stage.site.events(stage.handle(run), "received")) == 4
    if how == "discard":
        stage.site.admin.discard_parked([run])
    else:
        stage.handle(run).cancel() if how == "cancel" else stage.site.skip_time(61)
    assert stage.drain(stage.start(session="s")) == payloads


def test_a_signal_that_a_tool_was_entered_for_is_not_received_twice(stage, session):
    run = stage.start(session="s")
    stage.listen(run, "a", "b")
    session.signal("go", "seen")
    assert stage.wait(run, "a") == "seen"
    stage.listen(run, "b")
    session.signal("go", "unseen")
    stage.handle(run).cancel()
    assert stage.drain(stage.start(session="s")) == ["unseen"]


def test_an_entry_by_the_first_release_counts_as_seeing_the_signal(stage, session):
    run = stage.start(session="s")
    stage.listen(run)
    session.signal("go", "seen")
    steps = stage.site.key("steps", run)
    stage.site.raw.hset(steps, "1", stage.site.raw.hget(steps, "1").replace(b'"since":1', b'"since":2'))
    stage.handle(run).cancel()
    assert stage.drain(stage.start(session="s")) == []


def test_a_signal_that_a_cancelled_child_never_saw_goes_to_the_next_listener(stage):
    top = stage.start()
    first, second = stage.spawn(top, 2)
    stage.listen(first)
    stage.listen(second)
    stage.handle(top).signal("go", "once")
    stage.handle(first).cancel()
    assert (stage.wait(second), stage.drain(top)) == ("once", [])


def test_a_signal_that_a_halted_child_never_saw_is_there_after_the_retry(stage):
    top = stage.handle(stage.start())
    (child,) = stage.spawn(top.id)
    stage.listen(child)
    top.signal("go", "kept")
    stage.fail(top.id)
    assert top.info().unreceived_signals == 1
    top.retry()
    assert (stage.wait(child), stage.drain(top.id)) == ("kept", [])


@pytest.mark.parametrize("others", [0, 250])
def test_a_withdrawn_wait_is_passed_over_and_can_listen_again(stage, others):
    run = stage.handle(stage.start())
    for number in range(others):
        stage.wait(run.id, str(number), name="other")
    assert [stage.wait(run.id, label) for label in "ab"] == ["wait", "wait"]
    memos, field = stage.site.key("inner", f"{run.id}:1"), stage.operation(run.id, "a").id
    memo = stage.site.raw.hget(memos, field)
    stage.site.raw.hset(memos, field, memo.replace(b"{", b'{"withdrawn":true,'))
    run.signal("go", 1)
    stage.site.raw.hset(memos, field, memo)
    assert [stage.wait(run.id, label) for label in "ab"] == ["wait", 1]
    run.signal("go", 2)
    assert len(stage.site.events(run, "received")) == 2
    assert stage.wait(run.id, "a") == 2


def test_a_sessions_signal_passes_a_run_that_is_stopping(stage, session):
    run = stage.start(session="s")
    (child,) = stage.spawn(run)
    stage.begin_charge(child)
    stage.listen(run)
    stage.handle(run).cancel()
    assert session.signal("go", "next")
    stage.end_charge(child, "card")
    assert stage.drain(stage.start(session="s")) == ["next"]


def test_retention_counts_from_a_signal_to_an_idle_session(stage, session):
    stage.finish(stage.start(session="s"))
    stage.site.raw.hset(stage.site.key("retention"), "*", 60_000)
    stage.site.skip_time(61)
    assert len(stage.drive.run(archiver.survey(cursor="0")).expired) == 1
    session.signal("go")
    assert stage.drive.run(archiver.survey(cursor="0")).expired == []
    stage.site.skip_time(61)
    assert len(stage.drive.run(archiver.survey(cursor="0")).expired) == 1


def test_doctor_names_signals_that_a_run_dropped_in_silence(stage):
    run = stage.start()
    stage.finish(run)
    stage.site.raw.rpush(stage.site.key("signals", run), "0" * 32 + "1")
    (problem,) = stage.site.admin.doctor().problems
    assert problem.endswith(f"{run} has ended with signals that it did not report")
    stage.site.raw.flushall()
