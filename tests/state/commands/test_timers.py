from datetime import UTC, datetime, timedelta

from apps import tasks
from support import eventually, ledger


def test_a_delayed_run_waits_and_is_never_early(both):
    both.serve(tasks=[tasks.note])
    at = datetime.now(UTC) + timedelta(seconds=0.4)
    soon, later = both.client.enqueue("note", at=at), both.client.enqueue("note", delay=timedelta(hours=1))
    assert soon.result(30) == "note 1"
    assert ledger.entries()[0]["time"] >= at.timestamp()
    assert (later.status(), later.info().waits_for[:8]) == ("waiting", "its time")
    both.skip_time(3600)
    assert later.result(30) == "note 1"


def test_a_delayed_input_holds_nothing_up_and_then_takes_its_turn(both):
    both.serve(tasks=[tasks.note])
    delayed = both.client.enqueue("note", {"what": "delayed"}, session="s", delay=60)
    both.client.enqueue("note", {"what": "now", "gate": "go"}, session="s")
    eventually(ledger.entries)
    both.skip_time(60)
    eventually(lambda: delayed.info().behind)
    ledger.open_gate()
    delayed.result(30)
    assert ledger.order() == ["now", "delayed"]


def test_a_time_in_the_past_means_now(both):
    assert both.client.enqueue("note", at=datetime(1960, 1, 1, tzinfo=UTC)).status() == "queued"
