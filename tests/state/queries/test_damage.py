"""Outside tools remove, repeat and corrupt what is stored. The checker sees it, and other runs go on."""

import asyncio
import json
import pickle

import pytest
from rq.registry import StartedJobRegistry
from rq.serializers import JSONSerializer

from apps import tasks
from perdure import Agent, CorruptData, NeedsAttention, StoreError
from perdure.producers import submissions
from perdure.producers.background import wait
from perdure.state.common import identifiers
from support import eventually, ledger

QUEUE = "rq:queue:perdure.default"


def journal_key(site):
    (key,) = site.raw.keys(site.key("journal", "*"))
    return key


@pytest.mark.parametrize("left_in", ["queue", "started", "scheduled"])
def test_a_finished_jobs_id_runs_nothing(site, left_in):
    run = site.client.enqueue("pay")
    (job,) = site.raw.lrange(QUEUE, 0, -1)
    fields = site.raw.hgetall(b"rq:job:" + job)
    site.worker()
    assert run.result(30) == "receipt"
    site.raw.hset(b"rq:job:" + job, mapping=fields)
    if left_in == "queue":
        site.raw.rpush(QUEUE, job, job)
    elif left_in == "started":
        site.raw.zadd("rq:wip:perdure.default", {job + b":1": 1})
        StartedJobRegistry("perdure.default", site.raw, serializer=JSONSerializer).cleanup()
    else:
        site.raw.zadd("rq:scheduled:perdure.default", {job: 1})
    assert site.client.enqueue("note").result(30) == "note 1"
    assert (site.raw.llen(QUEUE), site.raw.zcard("rq:scheduled:perdure.default")) == (0, 0)
    assert (ledger.count("pay"), len(site.events(run, "intent")), run.status()) == (1, 1, "done")


def test_a_job_queued_twice_runs_once(site):
    run = site.client.enqueue("pay")
    site.raw.rpush(QUEUE, site.raw.lindex(QUEUE, 0))
    site.serve(tasks=[tasks.pay])
    assert run.result(30) == "receipt"
    assert ledger.count("pay") == 1


def test_the_sweep_puts_back_what_was_removed(site):
    popped, emptied = site.client.enqueue("note"), site.client.enqueue("note")
    delayed = site.client.enqueue("note", delay=1)
    site.raw.lpop(QUEUE)
    site.raw.delete(b"rq:job:" + site.raw.lpop(QUEUE), "rq:scheduled:perdure.default")
    assert len(site.admin.doctor().problems) == 3
    site.worker("--lease", 1)
    assert [run.result(30) for run in (popped, emptied, delayed)] == ["note 1"] * 3


@pytest.mark.parametrize("damage", ["job", "step", "input", "journal"])
def test_corrupt_data_parks_its_own_run_and_no_other(site, damage):
    broken = site.client.enqueue("pay")
    if damage == "job":
        site.raw.hset(b"rq:job:" + site.raw.lindex(QUEUE, 0), "data", "garbage")
    elif damage == "step":
        site.raw.hset(site.key("steps", broken.id), "1", "{garbage")
    elif damage == "input":
        site.raw.hset(site.key("run", broken.id), "1:input", "{garbage")
    else:
        site.raw.set(journal_key(site), "garbage")
        site.damaged.append("session ")
    healthy = site.client.enqueue("note")
    site.worker()
    assert healthy.result(30) == "note 1"
    eventually(lambda: [(step.run_id, step.cause) for step in site.admin.parked()] == [(broken.id, "corrupt")])
    assert ledger.count("pay") == 0
    site.admin.discard_parked([broken.id])
    assert site.client.pending() == []


@pytest.mark.parametrize("event", ["garbage", '{"v":2,"type":"input"}', None])
def test_a_corrupt_journal_entry_parks_its_run_and_the_session_can_go_on(site, event):
    model = site.model()
    broken = site.client.submit("a", "first", session="s")
    site.raw.xadd(journal_key(site), {"run": broken.id, "event": event} if event else {"something": "else"})
    site.damaged += [broken.id, "session "]
    other, following = site.client.submit("a", "other"), site.client.submit("a", "second", session="s")
    site.serve(agents=[Agent("a", "openai-chat:scripted")])
    with pytest.raises(NeedsAttention, match="cannot be read"):
        broken.result(30)
    assert other.result(30) == "ok"
    assert "cannot be read" in site.cli("doctor", code=1).out
    assert "unreadable" in site.cli("show", broken.id).out
    site.admin.discard_parked([broken.id])
    assert following.result(30) == "ok"
    assert "was lost" in json.dumps(model.requests[-1].body)


def test_a_result_that_fails_its_hash_is_not_given_out(site):
    site.serve(tasks=[tasks.note])
    run = site.client.enqueue("note", {"what": "x" * 50_000})
    run.result(30)
    (values,) = site.raw.keys(site.key("values", "*"))
    for reference in site.raw.hkeys(values):
        site.raw.hset(values, reference, '"tampered"')
    site.damaged.append(run.id)
    with pytest.raises(CorruptData):
        run.result(0)


class Hostile:
    def __reduce__(self):
        return ledger.write, ("unpickled",)


def test_a_foreign_job_is_never_run(site):
    for job, data in [("a", pickle.dumps(Hostile())), ("b", '["support.ledger.write", null, ["imported"], {}]')]:
        site.raw.hset(f"rq:job:{job}", mapping={"data": data, "origin": "perdure.default", "status": "queued"})
        site.raw.rpush(QUEUE, job)
    site.worker()
    assert site.client.enqueue("note").result(30) == "note 1"
    assert ledger.order() == ["note"]
    assert site.raw.zrange("rq:failed:perdure.default", 0, -1) == [b"a", b"b"]


def repeat_entry(kind, **changes):
    def damage(site, run):
        key = journal_key(site)
        fields = next(fields for _, fields in site.raw.xrange(key) if json.loads(fields[b"event"])["type"] == kind)
        site.raw.xadd(key, fields | {b"event": json.dumps(json.loads(fields[b"event"]) | changes)})

    return damage


@pytest.mark.parametrize(
    ("gate", "damage", "problem"),
    [
        (None, repeat_entry("marker"), "second marker"),
        (None, repeat_entry("input"), "second input"),
        (None, repeat_entry("intent", attempt=2), "after its marker"),
        (None, lambda site, run: site.raw.zadd(site.key("active"), {run.id: 1}), "listed as unfinished"),
        ("go", repeat_entry("intent", attempt=2), "may have taken effect"),
        ("go", lambda site, run: site.raw.delete(site.key("steps", run.id)), "no unfinished step"),
        ("go", lambda site, run: site.raw.delete(*site.raw.keys(site.key("held", "*"))), "held by no process"),
        ("go", lambda site, run: site.raw.zadd(site.key("uncertain"), {f"{run.id}:1": 1}), "also listed as uncertain"),
        ("go", lambda site, run: site.raw.delete(*site.raw.keys(site.key("session", "*"))), "whose turn"),
    ],
    ids=range(9),
)
def test_the_checker_finds_each_kind_of_violation(site, gate, damage, problem):
    site.serve(tasks=[tasks.pay])
    run = site.client.enqueue("pay", {"gate": gate})
    site.reaches(run, "running" if gate else "done")
    assert site.admin.doctor().problems == []
    damage(site, run)
    assert problem in " ".join(site.admin.doctor().problems)
    site.damaged += [run.id, f"step {run.id}"]
    ledger.open_gate()


def test_a_call_that_fails_spares_those_that_were_sent_with_it(site):
    site.raw.set(site.key("journal", identifiers.opaque("broken")), "garbage")
    site.damaged.append("session ")
    service = site.client._service

    async def submit():
        prepared = [submissions.for_task("note", {}, {"session": name}) for name in ("a", "broken", "b")]
        return await asyncio.gather(*map(service.submit, prepared), return_exceptions=True)

    first, failed, last = wait(submit())
    assert isinstance(failed, StoreError) and site.raw.info("commandstats")["cmdstat_eval"]["calls"] == 1
    assert {run.id for run in site.client.pending()} == {first, last}
