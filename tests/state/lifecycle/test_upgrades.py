"""What a release stored opens in every later one, and what a later one stored is left alone."""

import gzip
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from apps import keepsakes, wrapped
from perdure import App, Context, Document, IncompatibleStore, tool
from perdure.state.common import identifiers
from perdure.state.lifecycle import migrations
from perdure.state.redis import keys
from support import ledger, states
from support.stores import everything

FIXTURES = sorted((Path(__file__).parents[2] / "formats").glob("format-*.jsonl.gz"))


def raw(value):
    return (
        value.encode("latin-1")
        if isinstance(value, str)
        else [raw(each) for each in value]
        if isinstance(value, list)
        else value
    )


def load(site, archive, lines):
    with closing(sqlite3.connect(archive.path)) as database, database:
        for kind, *rest in lines:
            if kind == "schema":
                for (statement,) in rest[0]:
                    database.execute(statement)
            elif kind == "row":
                row = [*rest[1][:4], *raw(rest[1][4:])]
                database.execute(f"insert into {rest[0]} values ({','.join('?' * len(row))})", row)
    for key, kind, content in (line[1:] for line in lines if line[0] == "key"):
        content = raw(content)
        if kind == "stream":
            for id, fields in content:
                site.raw.xadd(key, dict(fields), id=id)
        elif kind in ("hash", "zset"):
            site.raw.hset(key, mapping=dict(content)) if kind == "hash" else site.raw.zadd(key, dict(content))
        else:
            site.raw.set(key, content) if kind == "string" else {"list": site.raw.rpush, "set": site.raw.sadd}[kind](
                key, *content
            )


@pytest.mark.parametrize("fixture", sorted(FIXTURES[0].parent.glob("harness-*")), ids=lambda path: path.name)
def test_a_harness_and_its_workspace_of_a_released_format_resume(site, fixture):
    site.admin.import_(io.BytesIO(gzip.decompress(fixture.read_bytes())))
    site.run_app(wrapped.app)
    run = site.client.run(site.client.pending()[0].id)
    run.signal("go", "gone")
    assert (json.loads(run.result(30)), ledger.count()) == (
        ["stamped", "[No output.]", "gone", "seed\nline\nline\n"],
        0,
    )


def test_todays_format_has_a_fixture():
    assert FIXTURES[-1].name == f"format-{keys.FORMAT}.jsonl.gz"


@pytest.mark.parametrize("form", ["stored", "exported"])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_every_run_of_a_released_format_resumes(archive, site, fixture, form):
    lines = [json.loads(line) for line in gzip.decompress(fixture.read_bytes()).splitlines()]
    if form == "stored":
        load(site, archive, lines)
        assert site.raw.hlen(site.key("archived_runs")) > 0
        site.admin.migrate()
    else:
        site.admin.import_(io.BytesIO("\n".join(line[1] for line in lines if line[0] == "export").encode()))
    ids = lines[0][1]
    assert site.admin.doctor().problems == []
    ledger.open_gate()
    site.worker("--queues", "default,later", app="keepsakes")
    cut = site.reaches(site.client.run(ids["linger"]), "uncertain")
    site.admin.resolve(cut.steps[0].id, "done", "found")
    states.finish(site, ids)
    assert [site.client.run(ids[name]).result(0) for name in ("linger", "dawdle", "done")] == [
        "found",
        "dawdle",
        "noted awake",
    ]
    assert (ledger.count("pay"), ledger.count("before the nap"), ledger.count("linger")) == (0, 1, 1)


def test_fields_from_a_later_version_are_kept(archive, site):
    worker = site.run_app(keepsakes.app)
    run = site.client.enqueue("nap", {"text": "t"}, session="s")
    site.reaches(run, "waiting")
    worker.close()
    session, later = identifiers.opaque("s"), {"later": {"kept": [1, "two"]}}
    for key, field in ((site.key("run", run.id), "state"), (site.key("steps", run.id), "1")):
        site.raw.hset(key, field, json.dumps(json.loads(site.raw.hget(key, field)) | later))
    for key in (site.key("run", run.id), site.key("about", session)):
        site.raw.hset(key, "later", "kept")
    event = {"v": 1, "type": "signalled"} | later
    site.raw.xadd(site.key("journal", session), {"run": run.id, "event": json.dumps(event), "data": "", "extra": ""})

    site.admin.archive(idle=0)
    site.admin.pause("default")
    site.run_app(keepsakes.app)
    site.skip_time(keepsakes.MONTH)
    site.reaches(run, "queued")
    assert json.loads(site.raw.hget(site.key("steps", run.id), "1"))["later"] == later["later"]
    site.admin.resume("default")
    run.result(40)
    site.admin.archive(idle=0)
    assert site.events(run, "signalled")[0].details == later
    assert json.loads(site.raw.hget(site.key("run", run.id), "state"))["later"] == later["later"]
    assert [site.raw.hget(key, "later") for key in (site.key("run", run.id), site.key("about", session))] == [
        b"kept"
    ] * 2


def test_a_session_that_needs_a_newer_format_is_left_alone(archive, site):
    newer, session = site.client.submit("scribe", "hi", session="s", deadline=600), identifiers.opaque("s")
    site.raw.hset(site.key("meta"), "newest", 2)
    site.raw.hset(site.key("about", session), "needs", 2)
    site.raw.xadd(
        site.key("journal", session), {"run": newer.id, "event": '{"v": 2, "type": "new"}', "data": "", "extra": ""}
    )
    journal = site.raw.xrange(site.key("journal", session))
    site.admin.set_retention(1)
    site.run_app(keepsakes.app, concurrency=1)
    assert "reads format 2" in site.reaches(newer, "waiting").waits_for
    site.admin.set_retention(None)
    assert site.client.submit("scribe", "others go on").result(40)
    site.skip_time(10**6)
    site.admin.archive(idle=0)
    for action in (
        newer.cancel,
        site.client.session("s").messages,
        lambda: site.client.submit("scribe", "more", session="s"),
        lambda: site.admin.erase(session="s"),
    ):
        with pytest.raises(IncompatibleStore, match="format 2"):
            action()
    site.reaches(newer, "waiting")
    assert (site.raw.xrange(site.key("journal", session)), "format 2" in site.admin.doctor().warnings[0]) == (
        journal,
        True,
    )


def test_a_step_to_a_new_format_is_explicit_and_resumable(archive, site, monkeypatch):
    for number in range(5):
        site.client.session(str(number)).append("hi")
    site.admin.archive(idle=0)
    assert "Nothing was changed" in site.cli("migrate").out
    seen = []

    def to_format_2(snapshot):
        seen.append(snapshot.session)
        if len(seen) == 3:
            raise OSError("it was stopped")
        yield b"HSETNX", f"about:{snapshot.session}".encode(), b"entries", b"%d" % len(snapshot.entries)

    monkeypatch.setattr(migrations, "STEPS", {2: to_format_2})
    site.run_app(keepsakes.app).close()
    assert seen == [], "starting a worker migrates nothing"
    with pytest.raises(OSError, match="stopped"):
        site.admin.migrate()
    formats = [site.raw.hmget(key, "format", "newest") for key in site.raw.keys(site.key("meta"))]
    assert [b"1", b"2"] in formats and {format for format, _ in formats} == {b"1"}
    assert (site.admin.migrate().sessions, len(seen), len(set(seen))) == (3, 6, 5)
    assert {site.raw.hget(site.key("about", session), "entries") for session in seen} == {b"1"}
    assert "Upgrade perdure" in site.cli("status", code=1).err
    site.raw.flushall()


def test_doctor_rehearses_a_deploy_and_writes_nothing(archive, site):
    worker = site.run_app(keepsakes.app)
    ids = states.make(site)
    worker.close()
    site.admin.archive(idle=0)
    before = everything(site.raw)
    same = site.cli("doctor", "apps.keepsakes:app", "--json").json()["hazards"]
    assert [(each["run_id"], each["outcome"]) for each in same] == [(ids["queued"], "wait")]

    @tool(docs=[Document("notes", version=2, migrations={1: lambda old: old["missing"]})])
    def saga(ctx: Context, text: str): ...

    def ask(cents: int): ...

    new = App(
        [keepsakes.scribe],
        [keepsakes.brood, saga, ask, keepsakes.stumble, keepsakes.waver],
        on={"approval": keepsakes.tell},
    )
    hazards = site.admin.doctor(new).hazards
    by_session = {(each.session_id, each.outcome): each.reason for each in hazards}
    assert by_session.keys() == {
        ("nap", "park"), ("brood", "park"), ("saga", "uncertain"), ("saga", "park"), ("ask", "fail"),
        ("delayed", "fail"), ("chat", "park"), ("fork", "park"), ("queued", "wait"),
    }  # fmt: skip
    assert ("no task 'nap'" in by_session["nap", "park"], "migration" in by_session["chat", "park"]) == (True, True)
    assert "The app has no agent 'scribe'" in site.cli("doctor", "apps.tasks:app", code=1).out
    assert everything(site.raw) == before
