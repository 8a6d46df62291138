"""A server that cannot take writes is an outage with its cause named, and work goes on after it."""

import threading
from pathlib import Path

import pytest

from perdure import Client, StoreUnavailable
from support import eventually, network
from support.server import RedisServer


@pytest.mark.parametrize(
    ("kind", "cause", "told"),
    [
        ("embedded", "disk/data is full", ["client", "worker"]),
        ("everysec", "No space left on device", ["client", "worker", "doctor"]),
    ],
)
def test_a_full_disk_is_named(kind, cause, told):
    said = network.run_apart(Path(__file__).with_name("full_disk.py"), kind)
    assert [line.partition(":")[0] for line in said.splitlines() if cause in line] == told, said


@pytest.fixture
def demote(site, tmp_path):
    """Make the server a replica once a client is blocked on it."""

    def once_blocked():
        eventually(lambda: site.raw.info("clients")["blocked_clients"])
        site.raw.replicaof("127.0.0.1", other.port)

    with RedisServer(tmp_path / "other", "--repl-diskless-sync-delay", 600) as other:
        (thread := threading.Thread(target=once_blocked)).start()
        yield thread
        thread.join()
        site.raw.replicaof("no", "one")


def test_a_client_that_a_demotion_unblocks_meets_an_outage(site, demote):
    with Client(f"{site.url}?min_replicas=1") as client, pytest.raises(StoreUnavailable, match="not the primary"):
        client.enqueue("note")
