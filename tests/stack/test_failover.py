"""Sentinel, replicas, and a Redis that forgets."""

import itertools
import shutil
import threading
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
import redis

from perdure import Admin, Client, InvalidInput, StoreUnavailable
from perdure.producers import service
from perdure.state.redis.embedded import find_program
from support import eventually, ledger, programs
from support.holding import start_held_runs, wait_for_beats
from support.server import RedisServer, free_port
from support.site import Site

GUARD = "sentinels-s3cr3t"


class Group:
    """A primary, a replica, and three sentinels."""

    def __init__(self, folder, stack):
        quick = (
            "--repl-diskless-sync-delay",
            0,
            "--masteruser",
            "copier",
            "--masterauth",
            "x",
            "--user",
            "copier",
            "on",
            ">x",
            "+@all",
        )
        self.primary = stack.enter_context(RedisServer(folder / "primary", *quick))
        self.replica = stack.enter_context(
            RedisServer(folder / "replica", *quick, "--replicaof", "127.0.0.1", self.primary.port)
        )
        eventually(lambda: self.replica.raw.info("replication")["master_link_status"] == "up")
        self.ports, self.sentinels = [free_port() for _ in range(3)], []
        for port in self.ports:
            settings = [
                f"port {port}",
                "bind 127.0.0.1",
                f"requirepass {GUARD}",
                f"sentinel monitor main 127.0.0.1 {self.primary.port} 2",
            ]
            settings += ["sentinel down-after-milliseconds main 1500", "sentinel failover-timeout main 2000"]
            (file := folder / f"sentinel-{port}.conf").write_text("\n".join(settings))
            self.sentinels.append(
                programs.start(stack, [find_program(), file, "--sentinel"], folder / f"sentinel-{port}.log")
            )
        eventually(lambda: all(map(self._knows_everyone, self.ports)), "the sentinels to meet")

    def url(self, options=""):
        addresses = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        return f"redis+sentinel://{addresses}/main?sentinel_password={GUARD}{options}"

    def set_copying(self, state):
        self.primary.raw.execute_command("ACL", "SETUSER", "copier", state)
        self.primary.raw.client_kill_filter(user="copier")

    def ask(self, port, *command):
        with redis.Redis("127.0.0.1", port, password=GUARD, protocol=2) as sentinel:
            return sentinel.execute_command("SENTINEL", *command)

    def _knows_everyone(self, port):
        with suppress(redis.ConnectionError):
            replicas = self.ask(port, "REPLICAS", "main")
            return len(self.ask(port, "SENTINELS", "main")) == 2 and replicas and b"ok" in replicas[0]


@pytest.fixture
def group(tmp_path):
    with ExitStack() as stack:
        yield Group(tmp_path, stack)


def under_load(site, accepted, stop):
    for number in itertools.count():
        while not stop.is_set() and number not in accepted:
            with suppress(StoreUnavailable):
                accepted[number] = site.client.enqueue("order", {"number": number}, key=str(number))
        if stop.wait(0.005):
            return


def test_a_failover_takes_no_step_from_a_worker_though_its_connections_close(tmp_path, group):
    site = Site(tmp_path, group.url("&min_replicas=1"), group.replica)
    with ExitStack() as stack:
        stack.callback(site.close)
        site.worker("--lease", 300, app="sequences")
        runs = start_held_runs(site)
        site.worker(app="sequences")
        wait_for_beats(site, 2)
        group.primary.kill()
        eventually(lambda: group.replica.raw.role()[0] == b"master")
        group.primary.settings += ["--replicaof", "127.0.0.1", str(group.replica.port)]
        group.primary.start()
        wait_for_beats(site, 3)
        ledger.open_gate()
        for run in runs.all:
            run.result(60)
            assert not site.events(run, "aborted")
        assert ledger.count() == len(runs.all)


def test_a_failover_loses_no_started_run_and_gives_no_signal_twice(tmp_path, group):
    site = Site(tmp_path, group.url("&min_replicas=1"), group.replica)
    with ExitStack() as stack:
        stack.callback(site.close)
        site.worker("--lease", 300, app="orders")
        run = site.client.enqueue("hand_on")
        eventually(lambda: ledger.count("entered"))
        for note in ("first", "second"):
            run.signal("note", note)
        group.set_copying("off")
        ledger.open_gate("behind")
        with Admin(group.primary.url) as admin:
            eventually(lambda: {"marker", "received"} <= {entry.type for entry in admin.journal(run.id)})
        group.primary.kill()
        eventually(lambda: group.replica.raw.role()[0] == b"master")
        group.primary.settings += ["--replicaof", "127.0.0.1", str(group.replica.port)]
        group.primary.start()
        ledger.open_gate("failed over")
        started, *notes = run.result(60)
        assert (notes, site.client.run(started).result(60), ledger.count("order")) == (["first", "second"], "placed", 1)


@pytest.mark.parametrize("confirmed", [True, False], ids=["min_replicas=1", "no confirmation"])
def test_a_failover_under_load_to_a_replica_that_has_fallen_behind(tmp_path, group, confirmed):
    site = Site(tmp_path, group.url("&min_replicas=1" * confirmed))
    accepted, stop = {}, threading.Event()
    with ExitStack() as stack:
        stack.callback(site.close)
        workers = [site.worker(app="orders") for _ in "12"]
        assert ("Add min_replicas=1" in workers[0].err) != confirmed
        (producer := threading.Thread(target=under_load, args=(site, accepted, stop))).start()
        stack.callback(producer.join)
        stack.callback(stop.set)
        eventually(lambda: ledger.count() > 50)

        site.admin.pause("default")
        backlog = len(accepted) + 20
        eventually(lambda: len(accepted) > backlog)
        assert group.primary.raw.set("copied", 1) and group.primary.raw.wait(1, 10_000)
        group.set_copying("off")
        with Client(group.primary.url) as direct, Admin(group.primary.url) as admin:
            admin.resume("default")
            # The primary has now started steps that the replica knows nothing of.
            eventually(lambda: direct.run(accepted[backlog].id).status() in ("running", "done"))
            eventually(lambda: confirmed or backlog in [entry["number"] for entry in ledger.entries()])
        group.primary.kill()
        group.sentinels[0].kill()

        eventually(lambda: group.replica.raw.role()[0] == b"master")
        stop.set()
        group.primary.settings += ["--replicaof", "127.0.0.1", str(group.replica.port)]
        group.primary.start()
        eventually(lambda: group.replica.raw.info("replication")["connected_slaves"])
        site.admin.resume("default")
        producer.join()
        eventually(lambda: not site.client.pending(), timeout=90)

        effects = Counter(entry["number"] for entry in ledger.entries())
        if confirmed:
            assert {run.status() for run in accepted.values()} == {"done"}
            assert (max(effects.values()), effects.keys() >= accepted.keys()) == (1, True)
        else:
            assert effects[backlog] == 2, "so the test above can fail"
        assert not any(GUARD in worker.err or worker.code is not None for worker in workers)


def test_clients_leave_a_primary_that_was_replaced_and_still_answers(tmp_path, group):
    site = Site(tmp_path, group.url())
    with ExitStack() as stack:
        stack.callback(site.close)
        site.worker()
        assert site.client.enqueue("note").result(40) == "note 1"
        group.ask(group.ports[0], "FAILOVER", "main")
        eventually(lambda: group.replica.raw.role()[0] == b"master")
        eventually(lambda: group.replica.raw.exists(site.key("run", site.client.enqueue("note").id)))
        assert (group.primary.raw.role()[0], site.client.enqueue("note").result(40)) == (b"master", "note 1")

    for url, fix in [
        (group.url().replace("main", "other"), "no group named 'other'"),
        (group.url() + "x", "sentinel_password"),
    ]:
        with pytest.raises(StoreUnavailable, match=fix) as refused, Client(url) as client:
            client.enqueue("note")
        assert GUARD not in str(refused.value)


def test_with_no_replica_nothing_is_acknowledged_and_no_never_tool_starts(site, monkeypatch):
    monkeypatch.setattr(service, "OUTAGE_PATIENCE", 0.1)
    url = f"{site.url}?min_replicas=1"
    assert "min_replicas=1, and Redis has 0" in site.worker(PERDURE_URL=url).err
    paying = site.client.enqueue("pay")
    with Client(url) as client:
        with pytest.raises(StoreUnavailable, match="0 replicas confirmed"):
            client.enqueue("note", key="k")
        assert client.run(site.client.enqueue("note", key="k").id).result(40) == "note 1"
    eventually(lambda: site.events(paying, "aborted"))
    assert ledger.order() == ["note"]
    site.raw.config_set("repl-diskless-sync-delay", 0)
    with RedisServer(site.folder / "replica", "--replicaof", "127.0.0.1", site.server.port):
        assert (paying.result(40), ledger.count("pay")) == ("receipt", 1)


def test_attempts_whose_ends_redis_forgot_are_handed_back(site):
    site.worker()
    safe, never = site.client.enqueue("note", {"gate": "go"}), site.client.enqueue("pay", {"gate": "go"})
    eventually(lambda: ledger.count() == 2)
    shutil.copytree(site.server.folder, "earlier")
    ledger.open_gate()
    safe.result(40), never.result(40)
    site.server.kill()
    shutil.copytree("earlier", site.server.folder, dirs_exist_ok=True)
    site.server.start()
    assert "Redis lost the record" in site.reaches(never, "uncertain").waits_for
    assert (safe.result(40), ledger.count("pay")) == ("note 2", 1)


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("redis+sentinel://:s3cr3t@host", "HOST:PORT/GROUP"),
        ("redis+sentinel://a,,b/main", "HOST:PORT/GROUP"),
        ("redis://:s3cr3t@host?min_replicas=all", "whole number"),
    ],
)
def test_a_bad_url_is_explained(url, fix):
    with pytest.raises(InvalidInput, match=fix) as refused:
        Client(url)
    assert "s3cr3t" not in str(refused.value)
