"""Keys, business keys and forks, whose uses lie in several partitions."""

import asyncio
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from apps import crossing
from perdure import AsyncClient, Client, Conflict, NotFound, RunFailed
from perdure.producers.background import wait
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common.identifiers import new_run_id, opaque
from perdure.state.partitions import names
from support import eventually, ledger
from support.cluster import name_in
from support.crashing import overtake
from support.stores import keys_with

KEY, ORDER = name_in(1, "key"), name_in(1, "order")
AT_HOME, HERE, THERE = name_in(1), name_in(2), name_in(3)


@pytest.mark.parametrize("first", [None, AT_HOME, HERE])
def test_a_key_names_one_run_in_all_partitions_until_it_is_erased(site, first):
    run = site.client.enqueue("note", session=first, key=KEY)
    assert site.client.enqueue("note", session=first, key=KEY) == run
    for other in {None, AT_HOME, HERE, THERE} - {first}:
        with pytest.raises(Conflict, match=run.id):
            site.client.enqueue("note", session=other, key=KEY)
    site.admin.erase(session=first or run.id)
    assert [key for key in keys_with(site.raw, opaque(KEY)) if "outbox" not in key and "permit" not in key] == []
    assert site.client.enqueue("note", session=THERE, key=KEY) != run


def test_of_many_who_race_for_a_key_one_wins(site):
    def submit(number):
        with Client(site.url) as client, suppress(Conflict):
            return client.enqueue("note", session=name_in(number % 4), key=f"key {number // 8}").id

    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(submit, range(160)))
    assert [len(set(ids[first : first + 8]) - {None}) for first in range(0, 160, 8)] == [1] * 20
    assert len(site.client.pending()) == 20


def test_a_submitter_that_dies_at_any_point_leaves_one_run_or_a_free_key(site):
    outcomes = set()
    site.client.enqueue("note", session=HERE)
    for _ in site.killed_at_every_point("enqueue", "note", "--session", HERE, "--key", KEY):
        is_stored = len(site.client.runs(session=HERE).runs) == 2
        outcomes.add(is_stored)
        if is_stored:
            with pytest.raises(Conflict):
                site.client.enqueue("note", session=THERE, key=KEY)
        else:
            site.client.enqueue("note", session=THERE, key=KEY)
            site.admin.erase(session=THERE)
    assert outcomes == {False, True}


def reserve_and_stall(site):
    """The first two steps of a submission, and a function that takes the third."""
    pipeline, late = site.client.__perdure__.pipelines[2], Submission(new_run_id(), "task:note", {}, HERE, KEY)

    async def begin():
        refused = await pipeline.run(commands.client.submit(late))
        return await names.reserve(pipeline, f"key:{opaque(KEY)}", refused.permit)

    async def finish():
        return await pipeline.run(commands.client.submit(late, permit))

    permit = wait(begin())
    return lambda: wait(finish())


def test_a_submitter_that_stalls_loses_the_key_to_another(site):
    finish = reserve_and_stall(site)
    run = site.client.enqueue("note", session=THERE, key=KEY)
    assert finish().refusal == "unreserved"
    assert [each.id for each in site.client.pending()] == [run.id]


def test_a_worker_takes_back_a_reservation_that_nothing_used(site):
    finish = reserve_and_stall(site)
    (outbox,) = site.raw.keys(site.key("outbox"))
    site.raw.zadd(outbox, dict.fromkeys(site.raw.zrange(outbox, 0, -1), 0))  # its ten minutes are over
    site.run_app(crossing.app)
    eventually(lambda: not keys_with(site.raw, opaque(KEY)))
    assert finish().refusal == "unreserved"


def test_a_sessions_keyed_inputs_keep_their_order(site):
    async def submit():
        async with AsyncClient(site.url) as client:
            await client.submit_many("note", [{"what": n} for n in range(60)], batch="b", session=HERE)

    asyncio.run(submit())
    assert [run.batch_index for run in site.client.runs(session=HERE).runs] == list(range(59, -1, -1))


@pytest.mark.parametrize("size", [1, 5000])
def test_a_business_key_acts_once_and_all_partitions_get_its_result(site, size):
    site.run_app(crossing.app)
    first = site.client.enqueue("charge", {"order": ORDER, "gate": "go", "size": size}, session=HERE)
    eventually(ledger.entries)
    others = [site.client.enqueue("charge", {"order": ORDER}, session=name_in(n % 16, f"{n}-")) for n in range(32)]
    eventually(lambda: all(first.id in run.info().waits_for for run in others))
    ledger.open_gate()
    assert ({run.result(40) for run in others}, ledger.count()) == ({first.id * size}, 1)
    assert max(len(site.events(run, "waiting")) for run in others) <= 2, "it is woken, and does not poll"
    site.admin.erase(session=HERE)
    assert "erased" in site.client.enqueue("charge", {"order": ORDER}, session=THERE).result(40)
    assert ledger.count() == 1


def test_a_business_keys_result_comes_back_from_the_archive_for_another_partition(archive, site):
    site.run_app(crossing.app)
    paid = site.client.enqueue("charge", {"order": ORDER}, session=HERE).result(40)
    assert site.admin.archive(idle=0) == 1
    assert (site.client.enqueue("charge", {"order": ORDER}, session=THERE).result(40), ledger.count()) == (paid, 1)


def test_workers_that_race_for_business_keys_and_die_do_each_once(site):
    workers = [site.worker("--lease", 2, app="crossing") for _ in range(2)]
    runs = [site.client.enqueue("charge", {"order": str(n // 6)}, delay=1 + n / 120) for n in range(240)]
    for killed in range(1, 4):
        eventually(lambda: ledger.count() >= 8 * killed)  # noqa: B023
        for child in workers[killed % 2].children():
            child.kill()

    def all_ended():
        for step in site.admin.uncertain():
            acted = any(entry["key"] == step.idempotency_key for entry in ledger.entries())
            site.admin.resolve(step.id, *(("done", "found") if acted else ("not_done",)))
        return not site.client.pending()

    eventually(all_ended, timeout=90)
    assert sorted(int(entry["order"]) for entry in ledger.entries()) == list(range(40))
    assert all(len({run.result(0) for run in runs[first : first + 6]}) == 1 for first in range(0, 240, 6))


@pytest.mark.parametrize("way", [(HERE, THERE, AT_HOME), (AT_HOME, HERE, THERE), (HERE, AT_HOME, HERE)])
def test_an_interrupted_calls_idempotency_key_follows_its_business_key_until_that_is_undone(site, way):
    site.run_app(crossing.app)
    cut = site.client.enqueue("send", {"order": ORDER, "hangs": True}, session=way[0])
    site.reaches(cut, "parked")
    site.admin.discard_parked(all=True)
    with pytest.raises(RunFailed, match="mistake"):
        site.client.enqueue("regret", {"task": "send", "order": ORDER}, session=way[1]).result(40)
    afresh = site.client.enqueue("send", {"order": ORDER}, session=way[2])
    afresh.result(40)
    assert [entry.get("key") for entry in ledger.entries()] == [f"{cut.id}:1", f"{cut.id}:1", None, f"{afresh.id}:1"]


def test_an_import_finds_a_key_or_a_business_key_that_another_partition_uses(site):
    site.run_app(crossing.app)
    site.client.enqueue("charge", {"order": ORDER}, session=HERE, key=KEY).result(40)
    site.admin.export(file := io.BytesIO(), session=HERE)
    assert "since" not in [
        field for line in map(json.loads, file.getvalue().splitlines()) for field in line.get("fields", ())
    ]
    site.admin.erase(session=HERE)
    site.client.enqueue("pay", session=THERE, key=KEY).result(40)
    with pytest.raises(Conflict, match=r"its key.*Nothing was stored"):
        site.admin.import_(io.BytesIO(file.getvalue()))
    site.admin.erase(session=THERE)
    site.admin.import_(io.BytesIO(file.getvalue()))
    with pytest.raises(Conflict):
        site.client.enqueue("pay", key=KEY)
    site.client.enqueue("charge", {"order": ORDER}, session=THERE).result(40)
    assert ledger.count("charge") == 1


def test_a_fork_in_another_partition_has_its_sources_principal_and_is_erased_with_it(site):
    site.client.enqueue("note", session=HERE, principal="ann").cancel()
    site.client.session(HERE).append("secret")
    site.client.session(HERE).fork(THERE).fork(AT_HOME)
    with pytest.raises(Conflict):
        site.client.enqueue("note", session=AT_HOME, principal="bob")
    assert site.admin.erase(session=HERE).forks == 2
    assert keys_with(site.raw, "secret") == keys_with(site.raw, opaque(THERE)) == []


def test_a_fork_that_was_only_listed_takes_no_other_session_with_it(site):
    for name in (HERE, THERE):
        site.client.session(name).append(name)
    with pytest.raises(Conflict, match="exists"):
        site.client.session(HERE).fork(THERE)
    assert site.admin.erase(session=HERE).sessions == 1
    assert [message.content for message in site.client.session(THERE).messages()] == [THERE]


@pytest.mark.parametrize("script", ["partitions.permit_fork", "partitions.list_fork", "client.amend"])
def test_a_fork_does_not_outlive_an_erasure_that_overtakes_it(site, monkeypatch, script):
    site.client.session(HERE).append("secret")
    overtake(monkeypatch, script, lambda: site.cli("erase", HERE, "--yes"))
    with pytest.raises(NotFound, match="erased"):
        site.client.session(HERE).fork(THERE)
    assert keys_with(site.raw, "secret") == []


def test_a_fork_that_takes_the_id_of_one_that_is_being_erased_stays_listed(site, monkeypatch):
    site.client.session(HERE).append("secret")
    site.client.session(HERE).fork(THERE)
    overtake(monkeypatch, "partitions.unlist_fork", lambda: site.client.session(HERE).fork(THERE))
    site.admin.erase(session=THERE)
    assert site.admin.erase(session=HERE).forks == 1
