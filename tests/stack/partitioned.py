"""Redis and two workers on hosts of their own, with first one worker and then Redis cut off."""

import os
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure import Admin, Client, StoreUnavailable
from perdure.state.redis.embedded import find_program
from support import eventually, ledger, network, programs
from support.network import Host


def main(stack):
    network.make_bridge()
    server, first, second = Host("redis"), Host("worker"), Host("worker")
    url = f"redis://:secret@{server.address}/0"
    env = os.environ | {"PATH": network.PATH, "PERDURE_URL": url}
    settings = ["--requirepass", "secret", "--appendonly", "yes", "--appendfsync", "always"]
    programs.start(stack, server.command(find_program(), *settings), "redis.log", env=env)
    client, admin = Client(url), Admin(url)

    def start_worker(host):
        programs.start(
            stack, host.command("perdure", "worker", "apps.orders:app", "--lease", 2), f"{host.name}.log", env=env
        )
        eventually(lambda: logged(host, "is ready"))

    def logged(host, text):
        return Path(f"{host.name}.log").read_text().count(text)

    def done(run):
        with suppress(StoreUnavailable):
            return run.status() == "done"

    # One worker is cut off with a call of each kind in flight, and goes on acting where nobody hears it.
    start_worker(first)
    safe, held = client.enqueue("note", {"gate": "a"}), client.enqueue("pay", {"gate": "a"})
    checked = client.enqueue("order", {"number": 0, "gate": "a"})
    eventually(lambda: ledger.count() == 3)
    start_worker(second)
    first.cut_off()
    orders = [client.enqueue("order", {"number": number}) for number in range(1, 101)]
    ledger.open_gate("a")
    assert (eventually(lambda: done(safe)), safe.result(), eventually(lambda: done(checked)), checked.result()) == (
        True,
        "note 2",
        True,
        "found",
    )
    assert held.status() == "uncertain"
    eventually(lambda: all(map(done, orders)))

    first.reconnect()
    eventually(lambda: done(held))
    assert held.result() == "receipt", "its own late word settles it"
    eventually(lambda: [entry for entry in admin.journal(safe.id) if entry.type == "late"])
    assert safe.result() == "note 2"
    eventually(lambda: len(admin.status().workers) == 2)

    # Redis is cut off from everyone for longer than a lease. That is nobody's death.
    calls = [client.enqueue("pay", {"gate": "b"}) for _ in range(10)]
    eventually(lambda: ledger.count("pay") == 11)
    complaints = [logged(host, "Running steps go on") for host in (first, second)]
    server.cut_off()
    ledger.open_gate("b")
    eventually(
        lambda: all(
            logged(host, "Running steps go on") > before
            for host, before in zip((first, second), complaints, strict=True)
        )
    )
    server.reconnect()
    eventually(lambda: all(map(done, calls)))
    assert {entry.type for run in calls for entry in admin.journal(run.id)} == {"input", "intent", "marker", "ended"}

    assert set(Counter(entry["key"] for entry in ledger.entries() if entry["what"] in ("pay", "order")).values()) == {1}
    assert (ledger.count("order"), admin.doctor().problems) == (101, [])


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)
