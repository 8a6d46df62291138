"""Encryption at rest, and changing its key."""

import io
import os
import signal

import pytest

from apps import keepsakes, wrapped
from perdure import CorruptData
from perdure.state.common import encryption, identifiers
from support import eventually, ledger, states
from support.states import TEXT
from support.stores import everything, keys_with

OLD, NEW = encryption.new_key(), encryption.new_key()


def use(*listed):
    os.environ[encryption.VARIABLE] = ",".join(listed)
    encryption.load()


def given(*listed):
    return {encryption.VARIABLE: ",".join(listed)}


@pytest.fixture
def key():
    use(OLD)


def test_no_content_ever_reaches_redis_or_the_archive(key, archive, site):
    worker = site.worker(app="keepsakes")
    ids = states.make(site, principal=TEXT)
    site.client.session("other").set_model(f"a:{TEXT}")
    lingering = site.client.enqueue("linger", {"text": TEXT})
    assert next(event for event in lingering.events() if event.type == "output").text == TEXT
    ledger.open_gate()
    site.admin.archive(idle=0)
    site.admin.export(data := io.BytesIO(), all=True)
    site.admin.erase(principal=TEXT)
    site.admin.erase(session=lingering.id), site.admin.erase(session="other")
    site.admin.import_(io.BytesIO(data.getvalue()))
    site.admin.archive(idle=0)
    assert (archive.holds(TEXT), archive.holds("intent")) == (False, True)
    worker.kill()
    site.worker("--queues", "default,later", app="keepsakes")
    for call in site.admin.uncertain():
        if call.name == "linger":
            site.admin.resolve(call.id, "done", TEXT)
    states.finish(site, ids)
    # The AOF has every write that was ever made.
    written = b"".join(file.read_bytes() for file in site.server.folder.rglob("*.aof"))
    assert (TEXT.encode() in written, b"marker" in written, TEXT.encode() in data.getvalue()) == (False, True, True)


@pytest.mark.slow
def test_a_missing_or_wrong_key_is_explained_and_damages_nothing(key, site):
    run = site.client.submit("scribe", TEXT, session="s")
    before = everything(site.raw)
    commands = [
        ("worker", "apps.keepsakes:app"),
        ("submit", "scribe", "hi"),
        ("show", run.id),
        ("erase", "s", "--yes"),
        ("encryption", "rotate"),
    ]
    for listed, fix in [((), "is not set"), ((NEW,), "has only"), (("hunter2",), "32 bytes in base64")]:
        for command in commands:
            refused = site.cli(*command, code=1, **given(*listed)).err
            assert (fix in refused, any(secret in refused for secret in (OLD, NEW, "hunter2"))) == (True, False)
    assert "Put the right key first" in site.cli("submit", "scribe", "hi", code=1, **given(NEW, OLD)).err
    assert TEXT in site.cli("show", run.id, **given(NEW, OLD)).out
    assert everything(site.raw) == before


def test_a_key_alone_does_not_turn_a_plain_namespace_into_an_encrypted_one(site):
    site.client.enqueue("t")
    assert "perdure encryption rotate" in site.cli("enqueue", "t", code=1, **given(NEW)).err
    site.client.enqueue("t")


def test_an_altered_payload_is_refused(key, site):
    site.client.session("s").update_doc("d", {"cents": 1}, revision=0)
    docs, field = site.key("docs", identifiers.opaque("s")), identifiers.opaque("d")
    stored = site.raw.hget(docs, field)
    site.raw.hset(docs, field, stored[:-1] + bytes([stored[-1] ^ 1]))
    with pytest.raises(CorruptData, match="has been altered"):
        site.client.session("s").doc("d")


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [("none", NEW), (OLD, NEW), (OLD, "none")], ids=["on", "changed", "off"])
def test_the_key_is_changed_under_a_running_fleet(archive, site, old, new):
    use(old)
    first = site.worker(app="keepsakes")
    ids = states.make(site)
    site.admin.archive(idle=0)
    site.client.session("fork").messages()

    def redeploy(worker, *listed):
        use(*listed)
        replacement = site.worker("--queues", "default,later", app="keepsakes")
        worker.signal(signal.SIGTERM)
        assert worker.wait().code == 0
        return replacement

    rotate = ("encryption", "rotate")
    if new != "none":
        assert "do not have the key" in site.cli(*rotate, code=1, **given(new, old)).err
    second = redeploy(first, old, new)
    assert "still write with another" in site.cli(*rotate, code=1, **given(new, old)).err
    third = redeploy(second, new, old)
    assert "needs no key but" in site.cli(*rotate).out

    assert site.raw.hexists(site.key("about", identifiers.opaque("chat")), "archived")
    old_mark = TEXT if old == "none" else f"!{encryption.Keyring(old).write_id}"
    assert (keys_with(site.raw, old_mark), archive.holds(old_mark)) == ([], False)
    assert "Nothing was changed" in site.cli("enqueue", "t", code=1, **given(old)).err
    redeploy(third, new)
    states.finish(site, ids)
    assert site.admin.actions()[-1].reason == TEXT


@pytest.mark.slow
def test_a_rotation_is_killed_at_every_point_and_goes_on(key, archive, site):
    worker = site.run_app(keepsakes.app)
    run = site.client.submit("scribe", TEXT, session="s")
    run.result(40)
    site.admin.archive(idle=0)
    site.client.enqueue("nap", {"text": TEXT})
    eventually(ledger.count)
    site.skip(0)
    worker.close()
    site.admin.export(before := io.BytesIO(), session="s")
    use(NEW, OLD)
    for _ in site.killed_at_every_point("encryption", "rotate"):
        site.admin.export(after := io.BytesIO(), session="s")
        assert after.getvalue().splitlines()[1:10] == before.getvalue().splitlines()[1:10]
    use(NEW)
    assert (run.result(0), site.admin.encryption().needed) == (f"noted {TEXT}", (encryption.ring.write_id,))


def test_a_new_key_can_be_used(site):
    use(site.cli("encryption", "new-key").out.strip())
    site.client.enqueue("t")
    assert site.cli("encryption", "status", "--json").json()["needed"] == [encryption.ring.write_id]


def test_a_workspace_and_a_harnesss_state_are_encrypted_and_follow_a_new_key(key, site):
    site.client.session("s").write_files({TEXT: "x"})
    with site.run_app(wrapped.app):
        run = site.client.submit("wrapped", TEXT, session="s")
        run.signal("go")
        run.result(30)
    assert (keys_with(site.raw, TEXT), keys_with(site.raw, "changed")) == ([], [])
    use(NEW, OLD)
    site.admin.rotate_key()
    use(NEW)
    assert site.client.session("s").files() == {TEXT: b"x", "log": b"seed\nline\n"}
