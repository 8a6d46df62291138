"""Handoffs, questions, started runs and restarts together: through kills, encryption, export and erasure."""

import os
import signal

import pytest

from apps.team import app
from perdure.state.common import encryption
from support import eventually, ledger
from support.stores import keys_with


def killed_at(site, worker, place):
    eventually(lambda: ledger.count(place))
    worker.signal_all(signal.SIGKILL)
    return site.worker("--lease", 1, "--processes", 1, app="team")


def burst(site):
    return [site.client.submit("front", text, session="s", debounce=0.01, labels={"l": "s3cr3t"}) for text in "ab"]


@pytest.mark.slow
def test_each_thing_happens_once_though_the_worker_is_killed_at_every_stage(site):
    runs = burst(site)
    worker = site.worker("--lease", 1, "--processes", 1, app="team")
    (question,) = eventually(site.client.questions)
    ledger.write("asked")
    worker = killed_at(site, worker, "asked")
    site.client.answer(question.id, "seven")
    worker = killed_at(site, worker, "after the start")
    (reminder,) = {site.client.run(run.result(40)) for run in runs}
    assert [info.id for info in site.client.runs(agent="remind").runs] == [reminder.id]
    for message in ("one", "two", "three", "stop"):
        reminder.signal("message", message)
    killed_at(site, worker, "before the restart")
    assert (reminder.result(40), site.client.submit("front", "who", session="s").result(40)) == (3, "billing")
    assert [ledger.count(what) for what in ("pay", "one", "two", "three")] == [1] * 4
    assert sum(event.type == "question_asked" for event in runs[1].events(children=True)) == 1


@pytest.fixture
def encrypted():
    os.environ[encryption.VARIABLE] = encryption.new_key()
    encryption.load()


def test_they_are_encrypted_and_go_on_after_an_export_and_are_erased(encrypted, site, elsewhere):
    for place in ("after the start", "before the restart"):
        ledger.write(place)
    first, second = burst(site)
    with site.run_app(app):
        (question,) = eventually(site.client.questions)
        site.reaches(first, "waiting")
    first.pause()
    site.admin.export("moved.jsonl", session="s")
    elsewhere.admin.import_("moved.jsonl")
    client, there = elsewhere.client, elsewhere.client.run(second.id)
    assert [(q.id, q.question) for q in client.questions(session="s")] == [(question.id, question.question)]
    assert len(client.runs(labels={"l": "s3cr3t"}).runs) == 2

    elsewhere.run_app(app)
    client.answer(question.id, "s3cr3t")
    eventually(lambda: "pause" in there.info().steps[0].waits_for)
    there.resume()
    reminder = client.run(there.result(40))
    assert eventually(lambda: reminder.info().progress).message == "s3cr3t"
    assert client.submit("front", "who", session="s").result(40) == "billing"
    client.run(first.id).rerun("2.1", repeat_effects=True)
    eventually(client.questions)
    assert keys_with(elsewhere.raw, "s3cr3t") == []

    elsewhere.admin.erase(session="s")
    assert (client.runs().runs, client.questions()) == ([], [])
    left = {key.decode().split(":")[3] for key in elsewhere.raw.keys(elsewhere.key.prefix + "*")}
    assert left.isdisjoint({"runs_by", "questions", "questions_in", "paused", "forks", "about", "run", "journal"})
