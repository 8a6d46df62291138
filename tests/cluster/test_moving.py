"""`perdure move` takes a namespace from one server to a cluster."""

import itertools
import os
import signal

import psutil
import pytest

from apps import crossing, keepsakes
from perdure import Admin, Client, Conflict, IncompatibleStore, StoreUnavailable
from perdure.state.common import encryption, identifiers
from perdure.workspaces import Virtual
from support import eventually, ledger, states, workspaces
from support.cluster import name_in
from support.stores import keys_with


@pytest.fixture
def key():
    os.environ[encryption.VARIABLE] = encryption.new_key()


def move_until_killed(source, site, point):
    command = source.start("move", "--to", site.url, DIE_AT=str(point)).wait()
    assert command.code in (0, -signal.SIGKILL), command.err
    return command.code == 0


def frozen(source, point, *arguments):
    command = source.start("move", *arguments, FREEZE_AT=str(point))
    eventually(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    return command


def thawed(command):
    command.signal(signal.SIGCONT)
    return command.wait()


def test_a_bulk_action_keeps_its_runs_after_a_move_until_they_are_erased(key, elsewhere, site):
    batch = elsewhere.client.submit_many("note", [{}] * 30, batch="b")
    batch.cancel(reason="private")
    elsewhere.cli("move", "--to", site.url)
    elsewhere.is_unchecked = True
    (action,) = site.admin.actions()
    runs = site.admin.action_runs(action.id)
    assert (action.reason, len(runs)) == ("private", 30)
    for run in runs[:10]:
        site.admin.erase(session=run)
    assert site.admin.action_runs(action.id) == runs[10:] and site.admin.actions()[0].run_id == runs[10]


def test_runs_in_every_state_go_on_after_a_move_that_is_killed_again_and_again(key, archive, elsewhere, site):
    source = elsewhere
    worker = source.run_app(keepsakes.app)
    ids = states.make(source, principal="ann")
    source.client.enqueue("pay", {"text": states.TEXT}, key="anonymous").result(40)
    worker.close()
    source.admin.set_retention(10**9, agent="scribe")
    assert source.admin.archive(idle=0) > 3
    source.client.session("ask").signal("unheard")
    source.admin.pause("later")
    before = {run.id: (run.status, run.parent_id) for run in source.client.pending()}
    actions, rows = source.admin.actions(), archive.sql("select * from perdure_sessions")

    source.is_unchecked, kills = True, 0
    for point in itertools.count(3, 41):
        if move_until_killed(source, site, point):
            break
        kills += 1
    assert kills > 5 and archive.sql("select * from perdure_sessions") == rows
    assert {run.id: (run.status, run.parent_id) for run in site.client.pending()} == before
    assert (site.admin.actions(), site.admin.retention()) == (actions, {"scribe": 10**9})
    assert site.raw.keys(site.key("archived_runs")) and not keys_with(site.raw, states.TEXT)
    with pytest.raises(IncompatibleStore, match="has been moved"):
        source.client.pending()

    paid = ledger.count("pay")
    assert site.admin.resume("later")
    worker = site.run_app(keepsakes.app, queues=["default", "later"])
    assert site.client.enqueue("pay", {"text": states.TEXT}, key="anonymous").status() == "done"
    states.finish(site, ids)
    assert ledger.count("pay") == paid
    worker.close()
    site.admin.erase(principal="ann")
    # Months were skipped, so the worker may have archived the later of the two runs with no principal too.
    rows = {session for (session,) in archive.sql("select session from perdure_sessions")}
    others = site.client.runs().runs
    assert [run.principal for run in others] == [None, None]
    assert rows <= {identifiers.opaque(run.id) for run in others}


def test_business_keys_that_were_erased_or_interrupted_still_hold(elsewhere, site):
    worker = elsewhere.run_app(crossing.app)
    elsewhere.client.enqueue("charge", {"order": "7"}, session="erased").result(40)
    elsewhere.admin.erase(session="erased")
    elsewhere.reaches(cut := elsewhere.client.enqueue("send", {"order": "8", "hangs": True}), "parked")
    elsewhere.admin.discard_parked(all=True)
    worker.close()
    elsewhere.admin.move(site.url)
    elsewhere.is_unchecked = True
    site.run_app(crossing.app)
    for partition in range(4):
        site.client.enqueue("charge", {"order": "7"}, session=name_in(partition)).result(40)
    site.client.enqueue("send", {"order": "8"}).result(40)
    assert (ledger.count("charge"), [entry["key"] for entry in ledger.entries("send")]) == (1, [f"{cut.id}:1"] * 2)


def test_a_schedule_goes_on_from_its_last_tick_and_knows_its_unfinished_run(elsewhere, site):
    worker = elsewhere.run_app(crossing.scheduled)
    eventually(lambda: elsewhere.raw.exists(elsewhere.key("schedules")))
    elsewhere.skip_time(86400)
    (run,) = eventually(lambda: [each for each in elsewhere.client.pending() if each.status == "waiting"])
    worker.close()
    elsewhere.admin.move(site.url)
    elsewhere.is_unchecked = True
    site.skip_time(86400)
    site.start("worker", "apps.crossing:scheduled").wait_for_log("skips its tick")
    site.client.run(run.id).signal("over")
    site.client.run(run.id).result(40)
    site.skip_time(86400)
    eventually(lambda: len({entry["tick"] for entry in ledger.entries()}) == 2)
    assert len(site.client.runs().runs) == 2


def test_a_dead_workers_call_is_uncertain_after_the_move_and_a_live_worker_is_in_the_way(elsewhere, site):
    worker = elsewhere.worker("--lease", 1, "--name", "busy", app="crossing")
    run = elsewhere.client.enqueue("pay", {"gate": "go"})
    eventually(ledger.entries)
    assert "These workers are running: busy-" in elsewhere.cli("move", "--to", site.url, code=1).err
    elsewhere.client.session("s").append("It still takes writes.")
    worker.kill()
    eventually(lambda: not elsewhere.admin.status().workers)
    assert "sessions: 2, runs: 1, unfinished: 1" in elsewhere.cli("move", PERDURE_MOVE_TO=site.url).out
    elsewhere.is_unchecked = True
    assert site.client.run(run.id).status() == "uncertain"


def test_neither_side_takes_work_during_a_move_and_an_abort_leaves_no_trace(elsewhere, site):
    with Client(site.url, namespace="neighbour") as neighbour, Admin(site.url, namespace="neighbour") as admin:
        kept = neighbour.enqueue("note")
        keys = set(site.raw.keys())
        elsewhere.client.submit_many("note", [{}] * 50, batch="b")
        assert not move_until_killed(elsewhere, site, 700)
        with pytest.raises(IncompatibleStore, match="being moved"):
            elsewhere.client.enqueue("note")
        assert len(elsewhere.client.pending()) == 50
        assert "being moved" in elsewhere.cli("status").out and "being moved" in elsewhere.cli("doctor", code=1).out
        for partition in range(16):
            with pytest.raises(StoreUnavailable, match="being moved"):
                site.client.enqueue("note", session=name_in(partition))
        assert "partitions=16" in elsewhere.cli("move", "--to", f"{site.url}&partitions=4", code=1).err
        assert "aborted" in elsewhere.cli("move", "--abort", "--to", site.url).out
        assert (set(site.raw.keys()), kept.status(), admin.doctor().problems) == (keys, "queued", [])
    elsewhere.client.enqueue("note")


@pytest.mark.parametrize("point", [4, 22, 25, 30, 60, 700])
def test_a_move_that_was_frozen_writes_nothing_after_an_abort(elsewhere, site, point):
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")
    first = frozen(elsewhere, point, "--to", site.url)
    assert elsewhere.admin.abort_move(site.url).was_moving
    assert "or aborted it" in thawed(first).err
    assert not site.raw.keys()
    elsewhere.client.enqueue("note")


@pytest.mark.parametrize("point", [4, 25, 300, 700])
@pytest.mark.parametrize("is_finished_first", [True, False])
def test_the_later_of_two_moves_takes_over(elsewhere, site, point, is_finished_first):
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")
    first, second = frozen(elsewhere, point, "--to", site.url), frozen(elsewhere, 100, "--to", site.url)
    elsewhere.is_unchecked = True
    for command in (second, first) if is_finished_first else (first, second):
        thawed(command)
    assert (first.code, second.code) == (1, 0) and "has taken this move over" in first.err
    assert len(site.client.pending()) == 50


def test_an_abort_that_was_frozen_deletes_nothing_of_the_next_move(elsewhere, site):
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")
    assert not move_until_killed(elsewhere, site, 700)
    abort = frozen(elsewhere, 3, "--abort", "--to", site.url)
    move = frozen(elsewhere, 700, "--to", site.url)
    elsewhere.is_unchecked = True
    assert (thawed(abort).code, thawed(move).code) == (0, 0)
    assert len(site.client.pending()) == 50


@pytest.mark.parametrize("is_aborted", [True, False])
def test_a_copy_on_another_cluster_never_opens_and_can_be_deleted(elsewhere, site, own_site, is_aborted):
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")
    assert not move_until_killed(elsewhere, site, 700)
    if is_aborted:
        elsewhere.admin.abort_move()
    elsewhere.admin.move((final := own_site(primaries=1, replicas=0)).url)
    elsewhere.is_unchecked = True
    assert "to another cluster" in elsewhere.cli("move", "--to", site.url, code=1).err
    assert "too far" in elsewhere.cli("move", "--abort", "--to", final.url, code=1).err
    for point in (4, 9):
        elsewhere.start("move", "--abort", "--to", site.url, DIE_AT=str(point)).wait()
        assert "to another cluster" in elsewhere.cli("move", "--to", site.url, code=1).err
    assert "copy is deleted" in elsewhere.cli("move", "--abort", "--to", site.url).out
    assert (site.raw.keys(), len(final.client.pending())) == ([], 50)


def test_a_move_during_which_a_node_loses_writes_does_not_finish_until_it_is_run_again(elsewhere, own_site):
    site = own_site(replicas=0)
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")

    def lose_writes(*_):
        node = max(set(site.cluster.nodes) - {site.cluster.owner(0)}, key=lambda each: each.raw.dbsize())
        assert node.raw.keys("*journal*")
        node.raw.flushall()
        node.raw.client_kill_filter(_type="normal")

    with pytest.raises(StoreUnavailable, match="Run `perdure move` again"):
        elsewhere.admin.move(site.url, progress=lose_writes)
    elsewhere.admin.move(site.url)
    elsewhere.is_unchecked = True
    assert len(site.client.pending()) == 50


def test_a_new_move_replaces_what_an_aborted_one_left(elsewhere, site):
    elsewhere.client.submit_many("note", [{}] * 50, batch="b")
    assert not move_until_killed(elsewhere, site, 700)
    assert "aborted" in (said := elsewhere.cli("move", "--abort").out) and "add --to URL" in said
    assert not elsewhere.admin.abort_move().was_moving
    elsewhere.client.batch("b").cancel()
    elsewhere.admin.move(site.url)
    elsewhere.is_unchecked = True
    assert (site.client.batch("b").counts().cancelled, site.client.pending()) == (50, [])
    with pytest.raises(Conflict, match="too far"):
        elsewhere.admin.abort_move(site.url)


def test_a_move_that_cannot_work_changes_nothing(elsewhere, site):
    assert "nothing to move" in elsewhere.cli("move", "--to", site.url, code=1).err
    elsewhere.client.enqueue("note")
    site.client.enqueue("note")
    for arguments, fix in (
        ((), "Name the cluster"),
        (("--to", elsewhere.url), "redis+cluster://"),
        (("--to", "redis+cluster://127.0.0.1:1"), "cannot be used"),
        (("--to", site.url), "has this namespace already"),
        (("--to", site.url, "--url", site.url), "on a cluster already"),
    ):
        assert fix in elsewhere.cli("move", *arguments, code=1).err
    elsewhere.client.enqueue("note")
    assert len(site.client.pending()) == 1


def test_a_shared_seed_moves_from_the_archive_and_still_goes_with_its_last_session(archive, elsewhere, site):
    source, large = elsewhere, os.urandom(300_000)
    do = workspaces.serve(source, Virtual(seed={"large": large}))
    for session in "ab":
        do(workspaces.write("note", session), session=session)
    source.stack.close()
    source.admin.archive(idle=0)
    source.is_unchecked = True
    source.admin.move(site.url)
    site.admin.erase(session="a")
    assert site.client.session("b").files() == {"large": large, "note": b"b"}
    site.admin.erase(session="b")
    assert (archive.holds('"large"'), keys_with(site.raw, '"large"')) == (False, [])
