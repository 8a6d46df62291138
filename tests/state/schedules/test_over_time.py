"""Stored schedules under encryption, erasure, export, retention and the archive."""

import io
import itertools
import os
import signal

import pytest

from perdure import Conflict, InvalidInput
from perdure.state.common import encryption
from state.schedules import ticking
from state.schedules.ticking import DAILY, NAME, OTHER_SESSION, SESSION, Ticker, go_to
from support import eventually, ledger
from support.stores import keys_with

SECRET, OLD, NEW = "s3cret-word", encryption.new_key(), encryption.new_key()


def use(*keys):
    os.environ[encryption.VARIABLE] = ",".join(keys)
    encryption.load()


@pytest.fixture
def key():
    use(OLD)


def test_content_is_encrypted_and_a_new_key_reaches_it(key, site):
    ticker, texts = Ticker(site), dict.fromkeys(("session", "principal", "tenant"), SECRET)
    made = site.client.schedule(SECRET, DAILY, "digest", {"user": SECRET}, metadata={"note": SECRET}, **texts)
    use(NEW, OLD)
    site.admin.rotate_key()
    use(NEW)
    assert (site.client.schedules(), ticker.at("01T08:00:01")) == ([made], ["01T08:00"])
    assert keys_with(site.raw, SECRET) == []


def test_erasure_removes_the_schedules_of_a_principal_or_a_session(site):
    ticker, client = Ticker(site), site.client
    client.enqueue("digest", session=SESSION, principal="ann")
    client.schedule("hers", DAILY, "digest", {"user": SECRET}, principal="ann")
    client.schedule("in her session", DAILY, "digest", {"user": SECRET}, session=SESSION)
    client.schedule("both", DAILY, "digest", session=SESSION, principal="ann")
    client.schedule("kept", DAILY, "digest", principal="bob", overlap="allow")
    assert len(ticker.at("01T08:00:01")) == 4
    client.schedule("yet to fire", DAILY, "digest", {"user": SECRET}, session=OTHER_SESSION)

    assert site.admin.erase(principal="ann", dry_run=True).schedules == site.admin.erase(principal="ann").schedules == 3
    assert "schedules: 1" in site.cli("erase", OTHER_SESSION, "--yes").out
    assert ([each.name for each in client.schedules()], keys_with(site.raw, SECRET)) == (["kept"], [])
    assert ticker.at("02T08:00:01") == ["01T08:00", "02T08:00"]


def test_an_export_carries_schedules_with_their_ticks(elsewhere, site):
    def exported(**choice):
        elsewhere.admin.export(file := io.BytesIO(), **choice)
        return file.getvalue()

    source, client = Ticker(elsewhere), elsewhere.client
    client.schedule(NAME, DAILY, "digest", principal="ann")
    client.schedule("due", "30 8 * * *", "digest", session=SESSION, principal="bob", overlap="allow")
    assert source.at("01T08:00:01") == ["01T08:00"]
    for choice in ({"principal": "ann"}, {"principal": "bob"}, {"session": SESSION}):
        assert exported(**choice).count(b'"type":"schedule"') == 1
    data, target = exported(all=True), Ticker(site)

    *lines, last, end = data.splitlines(keepends=True)
    for damaged, fault in (([*lines, end], "had 2 schedules"), ([*lines, last.replace(b"* *", b"x *"), end], "cron")):
        with pytest.raises(InvalidInput, match=fault):
            site.admin.import_(io.BytesIO(b"".join(damaged)))
    site.client.schedule("due", DAILY, "digest")
    with pytest.raises(Conflict, match=r"this schedule exists here\. Nothing was stored"):
        site.admin.import_(io.BytesIO(data))
    assert site.client.unschedule("due") and site.client.pending() == []

    assert site.admin.import_(io.BytesIO(data)).schedules == 2
    assert site.client.schedules() == client.schedules()
    assert target.at("01T09:00") == ["01T08:00", "01T08:30"]
    assert site.admin.import_(io.BytesIO(data)).schedules == 0
    # The first one's run came along, and is unfinished.
    assert target.at("02T09:00") == ["01T08:00", "01T08:30", "02T08:30"]


@pytest.mark.slow
@pytest.mark.one_server("a cluster has a point for each partition")
def test_an_erasure_and_an_import_go_on_after_a_kill_on_the_way(site):
    ticker = Ticker(site)
    for name, session in ((NAME, SESSION), ("alone", None)):
        site.client.schedule(name, DAILY, "digest", {"user": SECRET}, principal="ann", session=session)
    ticks, before = ticker.at("01T08:00:01"), site.client.schedules()
    site.admin.export("ann.jsonl", principal="ann")
    for point in itertools.count(2, 3):
        killed = [site.start("erase", "--principal", "ann", "--yes", DIE_AT=str(point)).wait().code]
        site.admin.erase(principal="ann")
        assert keys_with(site.raw, SECRET) == site.client.schedules() == []
        killed.append(site.start("import", "ann.jsonl", DIE_AT=str(point)).wait().code)
        site.admin.import_("ann.jsonl")
        assert (ticker.fire(), site.client.schedules()) == (ticks, before)
        # What a killed import has staged expires by itself.
        for staged in site.raw.keys(site.key("staged", "*")):
            site.raw.delete(staged)
        if -signal.SIGKILL not in killed:
            break
    assert killed == [0, 0] and point > 10


def test_neither_the_archive_nor_retention_stops_a_schedule(archive, site):
    def run_tick(day):
        go_to(site, f"2040-01-0{day}T08:00:01Z")
        with site.run_app(ticking.app):
            eventually(lambda: ledger.count() == day and not site.client.pending())

    ticker = Ticker(site)
    site.client.schedule(NAME, DAILY, "digest", session=SESSION)
    run_tick(1)
    assert site.admin.archive(idle=0) == 1
    archive.stop()
    assert ticker.at("02T08:00:01") == ["02T08:00"]
    archive.start()
    run_tick(2)
    site.admin.set_retention(60)
    site.skip_time(3600)
    with site.run_app(ticking.app):
        eventually(lambda: not site.client.runs().runs)
    assert ticker.at("03T08:00:01") == ["03T08:00"]
