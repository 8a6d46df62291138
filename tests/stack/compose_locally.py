"""Run compose.yaml's own commands, environments and health checks, and use the result. Grafana is left out.

It runs inside namespaces of its own. Each container is a process with a network namespace, on a bridge with DNS as
Docker gives it. Only paths are changed: those of volumes, and of /tmp.
"""

import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx2
import yaml

from support import eventually, network, programs
from support.network import GATEWAY, PATH, Host

REPLICAS = {"redis": 1, "server": 1, "worker": 3, "prometheus": 1}
NODES = [f"node{number}" for number in range(1, 7)]
addresses = {}


def answer_dns(line):
    while True:
        query, asker = line.recvfrom(512)
        end = query.index(0, 12) + 5
        name, wants_a = query[13 : 13 + query[12]].decode(), query[end - 4 : end - 2] == b"\0\1"
        found = addresses.get(name, []) if wants_a else []
        records = [b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton(address) for address in found]
        line.sendto(
            query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0) + query[12:end] + b"".join(records), asker
        )


def make_network():
    Path("resolv.conf").write_text(f"nameserver {GATEWAY}\n")
    network.make_bridge()
    network.shell("mount --bind resolv.conf /etc/resolv.conf")
    line = socket.socket(type=socket.SOCK_DGRAM)
    line.bind((GATEWAY, 53))
    threading.Thread(target=answer_dns, args=(line,), daemon=True).start()


class Container:
    def __init__(self, stack, name, service):
        self.service, self.host = service, Host(name)
        self.address = self.host.address
        addresses.setdefault(name, []).append(self.address)
        self.root = Path(name).resolve()
        self.paths = ["/tmp"]
        (self.root / "tmp").mkdir(parents=True, exist_ok=True)
        for volume in service.get("volumes", ()):
            self._mount(*(volume.split(":")[:2] if isinstance(volume, str) else (volume["source"], volume["target"])))
        self.env = {name: self._local(value) for name, value in service.get("environment", {}).items()}
        self.env |= {"PATH": PATH, "HOME": str(self.root), "PYTHONDONTWRITEBYTECODE": "1"}
        self.log = Path(f"{self.host.name}.log")
        self.stack = stack
        self.start()

    def start(self):
        words = shlex.split(words) if isinstance(words := self.service["command"], str) else words
        command = self._inside([*self.service.get("entrypoint", ()), *words])
        self.process = programs.start(self.stack, command, self.log, env=self.env, cwd=self.root)

    def is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        kind, *check = self.service["healthcheck"]["test"]
        command = self._inside(["sh", "-c", *check] if kind == "CMD-SHELL" else check)
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(int(self.service["stop_grace_period"].removesuffix("s"))) == 0, self.log.read_text()

    def _mount(self, source, target):
        self.paths.append(target)
        (folder := self.root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for file in Path(source).glob("*.*") if source.startswith("/") else ():
            text = file.read_text()
            (folder / file.name).write_text(self._local(text) if file.suffix == ".yml" else text)

    def _local(self, text):
        return re.sub(rf"(?<![\w./])({'|'.join(self.paths)})\b", lambda path: f"{self.root}{path[0]}", text)

    def _inside(self, command):
        return self.host.command(*map(self._local, command))


def ask_for_refund(server):
    headers = {"Authorization": f"Bearer {server.env['PERDURE_TOKEN']}"}
    api = httpx2.Client(base_url="http://server:8420/v1", headers=headers, timeout=70)
    run = api.post("/runs?wait=60", json={"agent": "support", "prompt": "Please refund order 8"}).json()
    assert run["result"] == "Refunded 300 cents.", run
    return api, run


def cluster(stack, services):
    def start_nodes():
        nodes = [Container(stack, name, services[name]) for name in NODES]
        for node in nodes:
            eventually(node.is_healthy, node.host.name)
        former = Container(stack, "form-cluster", services["form-cluster"])
        assert former.process.wait(90) == 0, former.log.read_text()
        return nodes

    nodes = start_nodes()
    server, worker = (Container(stack, name, services[name]) for name in ("server", "worker"))
    for container in (server, worker):
        eventually(container.is_healthy, container.host.name, timeout=90)
    api, run = ask_for_refund(server)
    assert api.get("http://server:8420/metrics").text.count("\nperdure_node_up{") == 3

    # As after `docker compose down`: the same volumes, at new addresses.
    for node, name in zip(nodes, NODES, strict=True):
        node.stop()
        del addresses[name]
    start_nodes()
    eventually(lambda: api.get(f"/runs/{run['id']}").json().get("status") == "done", timeout=90)
    with_replica = re.compile(r"^perdure_node_replicas.* 1.0$", re.MULTILINE)
    eventually(lambda: len(with_replica.findall(api.get("http://server:8420/metrics").text)) == 3, timeout=90)
    ask_for_refund(server)


def single(stack, services):
    running = {}
    for name, replicas in REPLICAS.items():
        running[name] = [Container(stack, name, services[name]) for _ in range(replicas)]
        if name == "redis":
            eventually(running[name][0].is_healthy, name)
    for container in (each for replicas in running.values() for each in replicas):
        eventually(container.is_healthy, container.host.name, timeout=90)
    (redis,), (server,), (prometheus,) = (running[name] for name in ("redis", "server", "prometheus"))

    assert "NOAUTH" in programs.run("redis-cli", "-h", redis.address, "ping")
    assert httpx2.get(f"http://{server.address}:8420/v1/runs").status_code == 401
    api, run = ask_for_refund(server)

    # At the address that Grafana is given.
    source = yaml.safe_load((programs.ROOT / "ops/monitoring/grafana/datasources/prometheus.yml").read_text())
    for expression in ('sum(up{job="perdure-worker"}) == 3', "perdure_workers == 3", "sum(perdure_steps_total) > 0"):
        url = f"{source['datasources'][0]['url']}/api/v1/query"
        eventually(lambda: httpx2.get(url, params={"query": expression}).json()["data"]["result"], expression)  # noqa: B023
    assert httpx2.get(f"http://{prometheus.address}:9090/api/v1/rules").json()["data"]["groups"][0]["rules"]

    redis.process.kill()
    redis.process.wait()
    assert not server.is_healthy()
    redis.start()
    eventually(server.is_healthy)
    assert api.get(f"/runs/{run['id']}").json()["status"] == "done"

    secrets = [line.partition("=")[2] for line in Path(".env").read_text().split()]
    for container in (*running["worker"], server, prometheus, redis):
        container.stop()
        assert not any(secret in container.log.read_text() for secret in secrets)


if __name__ == "__main__":
    make_network()
    with ExitStack() as stack:
        globals()[sys.argv[2]](stack, yaml.safe_load(Path(sys.argv[1]).read_text())["services"])
