"""Sessions move to SQL and come back, and nobody can tell."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps import keepsakes
from apps.keepsakes import MONTH
from perdure import Admin, ArchiveUnavailable, Client, Conflict, CorruptData, InvalidInput
from perdure.state.common import identifiers
from perdure.state.lifecycle import restore
from perdure.state.sql.archive import Archive
from support import eventually, ledger, states
from support.states import TEXT
from support.stores import everything


def archived(site, session):
    return site.raw.hexists(site.key("about", identifiers.opaque(session)), "archived")


def rows(archive):
    return archive.sql("select count(*) from perdure_sessions")[0][0]


def chat(site, session="chat", **options):
    (run := site.client.submit("scribe", TEXT, session=session, **options)).result(40)
    return run


def test_runs_in_every_state_go_on_as_if_nothing_had_moved(archive, site):
    worker = site.run_app(keepsakes.app)
    ids = states.make(site)
    worker.close()
    before = site.client.pending()
    assert site.cli("archive", "--idle", 0, "--json").json()["sessions"] >= 9
    resting = {name for name in (*states.RESTING, "chat", "fork", "delayed", "queued") if archived(site, name)}
    assert resting == {"chat", "fork", "nap", "saga", "ask", "refuse", "delayed"}
    assert site.raw.exists(*(site.key(kind, identifiers.opaque("chat")) for kind in ("journal", "values", "docs"))) == 0

    stored = everything(site.raw)
    assert (site.client.pending(), site.admin.doctor(keepsakes.app).problems) == (before, [])
    assert everything(site.raw) == stored, "looking at what is unfinished wakes nothing"
    site.run_app(keepsakes.app, queues=["default", "later"])
    states.finish(site, ids)
    assert (ledger.count("pay"), ledger.count("before the nap")) == (1, 4)


READS = {
    "result": lambda site, run: run.result(40),
    "info": lambda site, run: run.info(),
    "journal": lambda site, run: site.admin.journal(run.id),
    "events": lambda site, run: list(run.events()),
    "messages": lambda site, run: site.client.session("chat").messages(),
    "document": lambda site, run: site.client.session("chat").doc_snapshot("notes"),
    "usage": lambda site, run: site.client.session("chat").usage(),
    "fork": lambda site, run: site.client.session("chat").fork().messages(),
    "cancel": lambda site, run: run.cancel(),
    **{
        f"runs by {name}": lambda site, run, name=name, value=value: site.client.runs(**{name: value})
        for name, value in {"agent": "scribe", "status": "done", "session": "chat", "principal": "ann"}.items()
    },
}


def test_every_read_gives_what_it_gave_before(archive, site):
    site.run_app(keepsakes.app)
    run = chat(site, principal="ann")
    for name, read in READS.items():
        before = read(site, run)
        site.admin.archive(idle=0)
        assert (archived(site, "chat"), read(site, run)) == (True, before), name
    site.admin.archive(idle=0)
    assert site.client.runs(agent="other").runs == site.client.runs(status="cancelled").runs == []
    assert archived(site, "chat"), "a search wakes only what it finds"


def test_workers_archive_what_has_rested_and_wake_it_for_clients_without_the_url(archive, site):
    site.worker("--archive-after", 3600, app="keepsakes")
    run, soon = chat(site, key="k"), site.client.enqueue("ask", {"text": "soon"}, session="soon", delay=7000)
    site.skip_time(3601)
    eventually(lambda: archived(site, "chat"))
    assert (archived(site, "soon"), soon.status()) == (False, "waiting")
    with Client(site.url, archive="") as producer:
        assert producer.submit("scribe", TEXT, session="chat", key="k").id == run.id
        with pytest.raises(Conflict):
            producer.submit("scribe", "other", session="chat", key="k")
        assert archived(site, "chat"), "a key is checked in Redis alone"
        assert len(producer.session("chat").messages()) == 4
    # The rows of a session that was woken go after a while, and those of its next move stay.
    site.client.session("chat").append("more")
    site.skip_time(700)
    eventually(lambda: rows(archive) == 0)


def test_an_archive_that_is_down_delays_only_those_who_need_it(archive, site, monkeypatch):
    worker = site.worker(app="keepsakes")
    old = chat(site)
    site.client.enqueue("pay", {"text": "once"}).result(40)
    site.admin.archive(idle=0)
    archive.stop()
    waiting = [site.client.submit("scribe", TEXT, session="chat"), site.client.enqueue("pay", {"text": "once"})]
    chat(site, "new")
    for run in waiting:
        eventually(lambda: "from the archive" in run.info().waits_for)  # noqa: B023
    assert site.admin.status().queues[0].demand > 0
    for needs_it in (old.info, lambda: site.admin.archive(idle=0), lambda: site.admin.erase(session="new")):
        with pytest.raises(ArchiveUnavailable, match="cannot be used"):
            needs_it()
    monkeypatch.setattr(restore, "WORKERS_PATIENCE", 0.1)
    with pytest.raises(ArchiveUnavailable, match="PERDURE_ARCHIVE_URL"), Client(site.url, archive="") as producer:
        producer.run(old.id).info()
    assert "were not checked" in site.admin.doctor().warnings[0]
    assert "s3cr3t" not in worker.wait_for_log("cannot be used").err

    archive.start()
    assert [run.result(40) for run in waiting] == [f"noted {TEXT}", "paid once"]
    assert (site.client.session("chat").doc("notes"), ledger.count("pay")) == ({TEXT: 2}, 1)


@pytest.mark.slow
def test_a_move_and_a_wake_are_killed_at_every_point(archive, site):
    worker = site.run_app(keepsakes.app)
    run, napping = chat(site), site.client.enqueue("nap", {"text": TEXT}, session="nap")
    site.reaches(napping, "waiting")
    worker.close()

    def contents():
        return (
            [site.admin.journal(each.id) for each in (run, napping)],
            site.client.session("chat").doc("notes"),
            run.result(0),
        )

    before, outcomes = contents(), set()
    assert site.admin.archive(idle=10**6) == 0
    for _ in site.killed_at_every_point("archive", "--idle", 0):
        outcomes.add((archived(site, "chat"), rows(archive) > 0))
        assert (site.admin.doctor().problems, contents()) == ([], before)
    assert outcomes == {(False, False), (False, True), (True, True)}

    site.admin.archive(idle=0)
    for _ in site.killed_at_every_point("show", run.id):
        assert (site.admin.doctor().problems, contents()) == ([], before)
        site.admin.archive(idle=0)

    site.skip_time(700)
    site.admin.archive(idle=0)
    assert (rows(archive), site.raw.zcard(site.key("moves")), site.raw.keys(site.key("staged", "*"))) == (2, 0, [])
    site.run_app(keepsakes.app)
    site.skip_time(MONTH)
    assert (napping.result(40), ledger.count("before the nap")) == (TEXT, 1)


@pytest.mark.parametrize("racer", ["submission", "erasure", "second move"])
def test_something_comes_between_the_copy_and_the_removal(archive, site, monkeypatch, racer):
    worker = site.run_app(keepsakes.app)
    chat(site)
    worker.close()
    write, raced = Archive.write, []

    async def write_after_the_race(self, binding, sessions):
        if not raced:
            raced.append(True)
            arguments = {
                "submission": ["submit", "scribe", TEXT, "--session", "chat"],
                "erasure": ["erase", "chat", "--yes"],
                "second move": ["archive", "--idle", 0],
            }
            await asyncio.to_thread(site.cli, *arguments[racer])
        await write(self, binding, sessions)

    monkeypatch.setattr(Archive, "write", write_after_the_race)
    assert (site.admin.archive(idle=0), rows(archive)) == (0, racer == "second move")
    assert len(site.client.session("chat").messages()) == {"submission": 5, "erasure": 0, "second move": 4}[racer]


def test_a_busy_session_is_moved_and_woken_without_pause(archive, site):
    site.run_app(keepsakes.app)
    with ThreadPoolExecutor(3) as threads, Admin(site.url) as second:
        talking = threads.submit(lambda: [chat(site) for _ in range(25)])

        def keep_moving(admin):
            moved = 0
            while not talking.done():
                moved += admin.archive(idle=0)
                site.client.session("chat").usage()
            return moved

        list(threads.map(keep_moving, (site.admin, second)))
    site.admin.archive(idle=0)
    assert [run.result(0) for run in talking.result()] == [f"noted {TEXT}"] * 25
    assert site.client.session("chat").doc("notes") == {TEXT: 25}


def test_a_large_session_goes_in_pages_and_a_tail_follows_a_clock_that_was_set_back(archive, site):
    session = site.client.session("long")
    texts = [*map(str, range(1200)), *(letter * 6_000_000 for letter in "ab")]
    for text in texts:
        session.append(text)
    journal = site.key("journal", identifiers.opaque("long"))
    site.raw.xadd(journal, site.raw.xrange(journal, count=1)[0][1], id=f"{site.raw.time()[0] + 500}000-0")
    site.skip_time(501)
    assert (site.admin.archive(idle=0), rows(archive)) == (1, 2)
    site.client.submit("scribe", "last", session="long")
    assert [message.content for message in session.messages()] == [*texts, "0", "last"]


def test_a_sleeping_saga_is_compensated_and_a_deadline_passes(archive, site):
    site.run_app(keepsakes.app)
    saga = site.client.enqueue("saga", {"text": TEXT}, session="saga")
    late = site.client.enqueue("nap", {"text": TEXT}, session="late", deadline=600)
    eventually(lambda: ledger.count() == 2)
    site.skip(0)
    assert site.admin.archive(idle=0) == 2, "the finished child stays, since its effect may have to be undone"
    saga.cancel(compensate=True)
    site.skip_time(600)
    site.reaches(saga, "cancelled"), site.reaches(late, "cancelled")
    assert [entry["result"] for entry in ledger.entries("taken back")] == [f"paid {TEXT}"]
    assert site.admin.archive(idle=0) == 3
    assert site.events(late)[-1].type == "ended"


def test_another_archive_and_a_damaged_one_are_noticed(archive, site, tmp_path):
    site.run_app(keepsakes.app)
    run = chat(site)
    site.admin.archive(idle=0)
    chat(site, "other")
    with Admin(site.url, archive=f"sqlite:///{tmp_path}/wrong.db") as confused:
        for action in (lambda: confused.archive(idle=0), lambda: confused.journal(run.id)):
            with pytest.raises(ArchiveUnavailable, match="another archive"):
                action()
    assert not archived(site, "other")
    archive.sql("update perdure_sessions set data = substr(data, 1, 500)")
    with pytest.raises(CorruptData, match="is damaged"):
        run.info()
    assert "is damaged" in site.admin.doctor().problems[0]
    site.damaged = ["session"]


@pytest.mark.parametrize("url", ["mysql://u:s3cr3t@h/d", "archive.db", "sqlite://", "sqlite:///:memory:"])
def test_a_bad_url_is_explained(url):
    os.environ["PERDURE_ARCHIVE_URL"] = url
    with pytest.raises(InvalidInput, match="sqlite:///RELATIVE") as refused:
        Client("memory://")
    assert "s3cr3t" not in str(refused.value)
