"""Slots that move, nodes that come and go, and failovers."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from apps import crossing
from perdure import Admin, AsyncClient, Client, StoreUnavailable
from perdure.ops.testing.clock import jump
from perdure.producers import service
from perdure.producers.background import wait
from perdure.state.queries import runs as run_queries
from perdure.state.redis.keys import Keys
from perdure.state.redis.partitions import slot_of
from support import eventually, ledger
from support.cluster import name_in
from support.stores import everything


@contextmanager
def steady_work(site):
    """Runs come all the while. Afterwards each has made its two payments once, and was never interrupted."""
    stop = threading.Event()

    def produce(name):
        runs = []
        while not stop.is_set():
            runs.append(site.client.enqueue("flow", session=f"{name}{len(runs)}", key=f"{name} {len(runs)}"))
            stop.wait(0.03)
        return runs

    with ThreadPoolExecutor() as threads:
        producers = [threads.submit(produce, name) for name in "ab"]
        try:
            eventually(lambda: ledger.count() > 20)
            yield
        finally:
            stop.set()
    runs = [run for producer in producers for run in producer.result()]
    for run in runs:
        run.result(60)
    assert Counter(Counter(entry["key"] for entry in ledger.entries("pay")).values()) == {1: 2 * len(runs)}
    assert [entry for run in runs for entry in site.events(run, "aborted")] == []


def test_a_slot_that_is_half_moved_stalls_only_its_partition_and_nothing_is_written_to_it(own_site):
    site = own_site(replicas=0)
    site.worker("--lease", 2, app="crossing")
    site.worker("--lease", 2, app="crossing")
    held = site.client.enqueue("pay", {"gate": "go"}, session=name_in(2))
    events = held.events(timeout=40)
    eventually(ledger.entries)
    source, target = site.cluster.owner(2), site.cluster.owner(1)
    move = site.cluster.begin_move(slot_of(2), target)
    site.cluster.move_keys(move, 5)
    count = lambda: [node.ask("COUNTKEYSINSLOT", slot_of(2)) for node in (source, target)]  # noqa: E731
    before = count()
    ledger.open_gate()
    with ThreadPoolExecutor() as threads:
        stalled = threads.submit(site.client.enqueue, "pay", session=name_in(2, "other"))
        for partition in site.cluster.partitions_of(source):
            if partition != 2:
                site.client.enqueue("flow", session=name_in(partition)).result(40)
        assert any(f"slot {slot_of(2)} is moving" in warning for warning in site.admin.doctor().warnings)
        site.client.enqueue("pay", delay=3, session=name_in(1)).result(40)  # longer than a lease
        assert (count(), stalled.done()) == (before, False)
        site.cluster.finish_move(move)
        stalled.result().result(40)
    assert [event.type for event in events] == ["accepted", "step_started", "tool_finished", "ended"]


def test_nothing_is_lost_or_doubled_while_nodes_are_added_and_removed(own_site):
    site = own_site(replicas=0, timeout=4)
    for _ in "ab":
        site.worker(app="crossing")
    with steady_work(site):
        added = site.cluster.add_primary(replicas=0)
        for partition in (0, 1, 2, 3, 5, 8):
            site.cluster.move(partition, added)
        assert {node.address: node.partitions for node in site.admin.doctor().nodes}[f"127.0.0.1:{added.port}"] == 6
        site.cluster.remove(added)
        count = ledger.count()
        eventually(lambda: ledger.count() > count + 100)
    assert (len((found := site.admin.doctor()).nodes), found.problems) == (3, [])


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_a_failover_stalls_only_its_partitions_and_is_not_a_crash(own_site, fate):
    site = own_site(replicas=2, primaries=3, min_replicas=1)
    cluster, lost = site.cluster, site.cluster.owner(1)
    workers = [site.worker("--lease", 3, "--concurrency", 4, app="crossing") for _ in "ab"]
    api = site.api()
    cut_off, others = cluster.partitions_of(lost), [n for n in range(16) if cluster.owner(n) is not lost]
    held = [site.client.enqueue("pay", {"gate": "go"}, session=name_in(n)) for n in (*cut_off[:2], *others[:2])]
    eventually(lambda: ledger.count() == 4)
    getattr(lost, fate)()
    for partition in others:
        with Client(site.url) as fresh:
            fresh.enqueue("flow", session=name_in(partition, "new")).result(40)
    site.client.enqueue("pay", delay=4, session=name_in(others[0], "late")).result(40)  # longer than a lease
    scraped = httpx2.get(f"{api.url}/metrics", timeout=30).text
    assert f'perdure_node_up{{node="127.0.0.1:{lost.port}"}} 0.0' in scraped and "perdure_redis_up 0.0" in scraped
    assert httpx2.get(f"{api.url}/healthz", timeout=30).status_code == 200
    ledger.open_gate()
    cluster.set_timeout(2)
    for run in held:
        run.result(90)
    cluster.set_timeout(60)
    for partition in cut_off:
        site.client.enqueue("flow", session=name_in(partition, "new")).result(40)
    assert set(Counter(entry["key"] for entry in ledger.entries()).values()) == {1}
    assert [entry for run in held for entry in site.events(run, "aborted")] == []
    assert not any("interrupted steps" in worker.err for worker in workers)
    lost.kill()


def test_min_replicas_holds_for_each_node(own_site, monkeypatch):
    site = own_site()
    monkeypatch.setattr(service, "OUTAGE_PATIENCE", 1.0)
    site.run_app(crossing.app)
    later = site.client.enqueue("pay", session=name_in(1), delay=600)
    (replica := site.cluster.replica_of(site.cluster.owner(1))).freeze()
    with Client(site.url) as client, pytest.raises(StoreUnavailable, match=r"0 replicas confirmed.*lower min_replicas"):
        client.session(name_in(1, "other")).append("hello")
    site.client.enqueue("pay", session=name_in(0)).result(40)
    with Client(site.url.partition("?")[0]) as careless:
        jump(careless, 601)
    eventually(lambda: site.events(later, "aborted"))
    assert ledger.count() == 1
    replica.thaw()
    later.result(40)
    assert ledger.count() == 2


def test_a_new_client_waits_for_a_node_and_a_pause_says_that_it_was_stored(own_site, monkeypatch):
    monkeypatch.setattr(service, "OUTAGE_PATIENCE", 60.0)
    site = own_site(replicas=0)
    site.client.enqueue("note", session=name_in(0))
    (node := site.cluster.owner(1)).kill()
    with Client(site.url) as fresh, ThreadPoolExecutor() as threads:
        waiting = threads.submit(fresh.enqueue, "note", session=name_in(1))
        eventually(lambda: fresh.__perdure__.pipelines.outage)
        monkeypatch.setattr(service, "OUTAGE_PATIENCE", 1.0)
        with Admin(site.url) as admin:
            for queue, said in (("default", "^The change is stored"), ("unheard-of", "^The cluster's node")):
                with pytest.raises(StoreUnavailable, match=said):
                    admin.pause(queue)
        node.start()
        assert waiting.result().status() == "queued"
    site.cluster.settle()
    site.run_app(crossing.app)
    eventually(lambda: site.raw.hget(Keys(partition=1)("meta"), "paused"))


def test_a_scripts_text_that_goes_to_a_moved_partition_does_not_stall_the_others(own_site):
    site = own_site()
    node = site.cluster.owner(0)
    moved, staying = site.cluster.partitions_of(node)[1:3]

    async def submit():
        async with AsyncClient(site.url) as client:
            for _ in "ab":
                async with asyncio.timeout(30):
                    await asyncio.gather(*(client.enqueue("note", session=name_in(n)) for n in (moved, staying)))
                if site.cluster.owner(moved) is node:
                    site.cluster.move(moved, site.cluster.owner(1))
                    node.raw.script_flush()

    asyncio.run(submit())
    assert len(site.client.pending()) == 4


def test_a_scan_misses_nothing_when_its_partition_moves(own_site):
    site = own_site(replicas=0, partitions=1)
    site.client.submit_many("note", [{}] * 3000, batch="b")
    pipeline, moves = site.client.__perdure__.pipelines.first, []

    class Moving:
        async def run(self, call):
            page = await pipeline.run(call)
            if len(moves) < 3:
                moves.append(page.cursor)
            if len(moves) == 3 and site.cluster.owner(0) is site.cluster.nodes[0]:
                site.cluster.move(0, site.cluster.nodes[1])
            return page

    assert len(wait(run_queries.index(Moving(), "active"))) == 3000
    assert "0" not in moves


def test_metrics_and_doctor_show_each_node(site):
    site.client.enqueue("note")
    ports = [node.port for node in site.cluster.primaries]
    scraped = httpx2.get(f"{site.api().url}/metrics").text
    for port, count in zip(ports, (6, 5, 5), strict=True):
        for name, value in (
            ("up", "1.0"),
            ("partitions", f"{count}.0"),
            ("replicas", "1.0"),
            ("cpu_seconds_total", ""),
        ):
            assert f'perdure_node_{name}{{node="127.0.0.1:{port}"}} {value}' in scraped
    before, shown = everything(site.raw), site.cli("doctor").out
    assert all(f"127.0.0.1:{port}" in shown for port in ports) and everything(site.raw) == before
    site.cluster.nodes[0].raw.config_set("cluster-require-full-coverage", "yes")
    try:
        assert any(
            warning.startswith(f"On 127.0.0.1:{ports[0]}: The whole") for warning in site.admin.doctor().warnings
        )
    finally:
        site.cluster.nodes[0].raw.config_set("cluster-require-full-coverage", "no")
