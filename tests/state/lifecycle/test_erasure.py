"""Erasure and retention."""

import math
import re

import pytest

from apps import keepsakes
from perdure import InvalidInput, NotFound
from perdure.state.common import identifiers
from support import eventually, ledger, states
from support.crashing import overtake
from support.states import TEXT
from support.stores import everything, keys_with

DAY = 86400


def left_of(site, ids):
    """The keys that still name one of these runs, or the hash of one of these sessions."""
    stored = everything(site.raw)
    traces = [*ids.values(), *map(identifiers.opaque, [*ids, "fork"])]
    return [
        key
        for key, content in stored.items()
        if any(trace in f"{key} {content}" for trace in traces) and ":revoked:" not in key
    ]


def test_nothing_of_a_principal_is_left(archive, site):
    worker = site.worker(app="keepsakes")
    ids = states.make(site, principal="ann")
    site.admin.verify(ids["saga"])
    other = site.client.submit("scribe", "another's words", session="bob's", principal="bob")
    other.result(40)
    site.admin.archive(idle=0)
    site.client.session("fork").messages()  # its rows stay for a while
    ids |= {
        task: site.client.enqueue(task, {"text": TEXT}, session=task, principal="ann").id
        for task in ("linger", "dawdle")
    }
    eventually(lambda: ledger.count("linger") == 2)
    assert keys_with(site.raw, TEXT) and archive.holds(TEXT)

    asked = site.cli("erase", "--principal", "ann", code=1)
    assert re.search("would remove sessions: 14, forks: 1.*--yes", asked.err, re.DOTALL)
    erased = site.cli("erase", "--principal", "ann", "--yes", "--json").json()
    assert (erased["sessions"], erased["child_runs"], erased["documents"], erased["archive_rows"] > 5) == (
        14,
        3,
        2,
        True,
    )
    ledger.open_gate()
    worker.wait_for_log("too late to count")
    site.skip(keepsakes.MONTH)

    assert (keys_with(site.raw, TEXT), archive.holds(TEXT), left_of(site, ids)) == ([], False, [])
    assert [run.id for run in site.client.runs().runs] == [other.id]
    now = site.admin.status()
    assert (
        now.pending,
        now.parked,
        now.uncertain,
        now.approvals,
        sum(q.queued + q.delayed + q.running for q in now.queues),
    ) == (0,) * 5
    assert other.result(0) == "noted another's words"

    # Its business key still guards against a second payment, and its ids and keys are free again.
    assert "was made before" in site.client.enqueue("pay", {"text": TEXT}).result(40)
    site.client.submit("scribe", "afresh", session="chat", key="chat", principal="cy").result(40)
    assert (site.client.session("chat").doc("notes"), ledger.count("pay")) == ({"afresh": 1}, 1)


def test_the_files_of_redis_are_purged_as_the_docs_say(site):
    site.raw.config_set("rdbcompression", "no")
    site.client.session("s").append(TEXT)
    site.admin.erase(session="s")

    def on_disk():
        return any(TEXT.encode() in file.read_bytes() for file in site.server.folder.rglob("*.aof"))

    assert on_disk()
    site.raw.bgrewriteaof()
    eventually(lambda: not site.raw.info("persistence")["aof_rewrite_in_progress"])
    assert not on_disk()


@pytest.mark.slow
def test_an_erasure_is_killed_at_every_point_and_finished_by_the_next(archive, site):
    worker = site.run_app(keepsakes.app)
    site.client.submit("scribe", TEXT, session="s").result(40)
    site.client.session("s").fork()
    site.admin.archive(idle=0)
    site.client.enqueue("brood", {"text": TEXT}, session="s")
    eventually(lambda: ledger.count() == 2)
    site.skip(0)
    worker.close()
    saved, rows = {key: site.raw.dump(key) for key in site.raw.keys()}, archive.path.read_bytes()  # noqa: SIM118
    for _ in site.killed_at_every_point("erase", "s", "--yes"):
        assert site.admin.doctor().problems == []
        site.admin.erase(session="s")
        assert (keys_with(site.raw, TEXT), archive.holds(TEXT)) == ([], False)
        site.raw.flushall()
        archive.path.write_bytes(rows)
        for key, dump in saved.items():
            site.raw.restore(key, 0, dump)


@pytest.mark.parametrize("fork", ["copy", None])
def test_a_fork_that_is_made_during_an_erasure_goes_too(site, monkeypatch, fork):
    site.client.session("source").append("secret")
    overtake(monkeypatch, "lifecycle.erase", lambda: site.client.session("source").fork(fork))
    assert site.admin.erase(session="source").forks == 1
    assert keys_with(site.raw, "secret") == []


def test_forks_go_too_unless_they_are_to_be_kept(both):
    client = both.client
    for name in ("a", "b"):
        client.submit("scribe", TEXT, session=name, principal=name)
        client.session(name).append(TEXT)
        client.session(name).fork(f"{name} fork").fork(f"{name} fork's fork")
    assert (both.admin.erase(session="a").forks, client.session("a fork's fork").messages()) == (2, [])
    assert both.admin.erase(session="b", keep_forks=True).sessions == 1
    assert client.session("b fork").messages()
    assert both.admin.erase(principal="b").sessions == 2


def test_those_who_wait_are_told_and_a_batch_goes_on(site):
    site.run_app(keepsakes.app)
    batch = site.client.submit_many("scribe", ["a", "b", "c"], batch="b")
    gone, *kept = (item.run_id for item in batch.results(timeout=40))
    site.admin.erase(session=gone)
    assert ([item.run_id for item in batch.results(timeout=40)], batch.counts().total, batch.counts().done) == (
        kept,
        2,
        2,
    )
    with pytest.raises(NotFound):
        site.client.run(gone).result(40)

    parent = site.client.enqueue("brood", {"text": TEXT})
    child = eventually(lambda: site.client.runs(agent="nap").runs)[0]
    with pytest.raises(InvalidInput, match="top run"):
        site.admin.erase(session=child.id)
    assert "Nothing is stored" in site.cli("erase", "nobody", "--yes", code=1).err
    assert "either a session or a principal" in site.cli("erase", "--yes", code=1).err
    assert parent.status() != "cancelled"


@pytest.mark.slow
def test_retention_deletes_only_finished_sessions_and_by_the_longest_rule(archive, site):
    site.run_app(keepsakes.app)
    client, text = site.client, {"text": "t"}
    runs = {
        "usual": client.enqueue("refuse", text, key="k"),
        "longer": client.submit("scribe", "t", session="mixed"),
        "also mixed": client.enqueue("refuse", text, session="mixed"),
        "for ever": client.enqueue("pay", text),
        "parked": client.enqueue("stumble", text),
        "delayed": client.enqueue("ask", text, delay=1000 * DAY),
    }
    client.session("only appended").append("t")

    def kept_after(days, *expected):
        site.skip(days * DAY)
        # A pass may have come since the skip, and put the next one off.
        site.raw.hdel(site.key("meta"), "survey_cursor", "survey_due")
        eventually(lambda: site.raw.hexists(site.key("meta"), "survey_cursor"), "a pass")
        stored = lambda: {name for name, run in runs.items() if site.raw.zscore(site.key("runs"), run.id)}  # noqa: E731
        eventually(lambda: stored() == set(expected), f"only {expected} to be kept")

    kept_after(3, *runs)
    assert site.cli("retention", "show").out == "Everything is kept.\n"
    assert "give it a unit" in site.cli("retention", "set", "30", code=1).err
    site.admin.set_retention(20 * DAY, agent="scribe")
    site.admin.set_retention(math.inf, agent="pay")
    assert site.cli("retention", "set", "10d", "--json").json() == {"*": 10 * DAY, "pay": None, "scribe": 20 * DAY}
    kept_after(6, *runs)
    assert client.enqueue("refuse", text, key="k", delay=1000 * DAY) == runs["usual"]
    kept_after(2, *runs.keys() - {"usual"})
    assert client.enqueue("refuse", text, key="k", delay=1000 * DAY) != runs["usual"]
    kept_after(10, "for ever", "parked", "delayed")
    assert client.session("only appended").messages() == []
