"""Fill a small disk of this program's own under Redis, and free it again."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure import Admin, Client, StoreUnavailable
from perdure.state.redis.embedded import find_program
from support import eventually, ledger, network, programs


def refusal_of(client):
    try:
        client.enqueue("note", {"what": "x" * 10_000}, delay=3600)
    except StoreUnavailable as error:
        return str(error)


def main(stack, kind):
    assert os.getpid() == 1, "Start this program with run_apart."
    network.shell("ip link set lo up; mkdir disk; mount -t tmpfs -o size=8m none disk")
    url = "embedded://disk/data" if kind == "embedded" else "redis://127.0.0.1:6379/0"
    if kind != "embedded":
        programs.start(stack, [find_program(), "--appendonly", "yes", "--appendfsync", kind], "redis.log", cwd="disk")
        eventually(lambda: "Ready to accept" in Path("redis.log").read_text())
    env, log = os.environ | {"PATH": network.PATH, "PERDURE_URL": url}, Path("worker.log")
    programs.start(stack, ["perdure", "worker", "apps.tasks:app"], log, env=env)
    eventually(lambda: "is ready" in log.read_text(), timeout=90)
    client, admin = Client(url), Admin(url)
    payment = client.enqueue("pay", {"gate": "go"})
    eventually(lambda: ledger.count("pay"))

    with suppress(OSError):
        Path("disk/ballast").write_bytes(bytes(8 << 20))
    print("client:", eventually(lambda: refusal_of(client)))
    ledger.open_gate()
    print(
        "worker:", eventually(lambda: [line for line in log.read_text().splitlines() if "Free some space" in line])[0]
    )
    if kind != "embedded":
        print("doctor:", *admin.doctor().problems)

    Path("disk/ballast").unlink()
    eventually(lambda: payment.status() == "done" if not refusal_of(client) else None)
    assert (ledger.count("pay"), admin.doctor().problems) == (1, [])
    assert "Traceback" not in log.read_text()


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack, sys.argv[1])
