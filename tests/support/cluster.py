"""A Redis Cluster of the test's own, on loopback, whose slots can be moved and whose nodes can be killed."""

import itertools
import signal
import socket
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
import redis
from redis.crc import key_slot

from perdure.state.common import identifiers
from perdure.state.redis.partitions import home_of, slot_of
from support import eventually
from support.server import RedisServer

SLOTS = 16384
# News travels within half of the timeout, so a cluster starts with a short one.
_GOSSIP_TIMEOUT = 2


class Node(RedisServer):
    def __init__(self, folder, *settings):
        self._bus = socket.socket()
        self._bus.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._bus.bind(("127.0.0.1", 0))
        self.bus_port = self._bus.getsockname()[1]
        own = f"--cluster-enabled yes --cluster-port {self.bus_port} --cluster-require-full-coverage no"
        own += " --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no --repl-diskless-sync-delay 0"
        super().__init__(folder, *own.split(), *settings)
        self.is_frozen = False

    def __exit__(self, *_):
        super().__exit__()
        self._bus.close()

    def ask(self, *command):
        """`redis-py` would parse these replies."""
        return self.raw.execute_command(b"CLUSTER", *command)

    @property
    def id(self):
        return self.ask("MYID").decode()

    @property
    def is_up(self):
        return self.process.poll() is None and not self.is_frozen

    @property
    def is_primary(self):
        return self.raw.info("replication")["role"] == "master"

    def freeze(self):
        self.is_frozen = True
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.is_frozen = False
        self.process.send_signal(signal.SIGCONT)


class Cluster:
    """A node is given up after `timeout` seconds of silence, which by default only a test that asks for it sees."""

    def __init__(
        self, folder, *settings, primaries=3, replicas=1, partitions=None, min_replicas=None, timeout=60, make=Node
    ):
        self.folder, self.nodes, self._stack = folder, [], ExitStack()
        self._settings = ("--cluster-node-timeout", int(timeout * 1000), *settings)
        self._timeout = timeout
        self._shape, self._numbers, self._make = (primaries, replicas), itertools.count(), make
        options = {"partitions": partitions, "min_replicas": replicas if min_replicas is None else min_replicas}
        self._options = f"?{urlencode({name: value for name, value in options.items() if value})}".removesuffix("?")
        self.partitions = partitions or 16

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        count, replicas = self._shape
        with ExitStack() as failing:
            failing.push(self)
            primaries = [self._start() for _ in range(count)]
            for number, node in enumerate(primaries):
                node.ask("ADDSLOTSRANGE", SLOTS * number // count, SLOTS * (number + 1) // count - 1)
                node.ask("SET-CONFIG-EPOCH", number + 1)
            followers = [(self._start(), primary) for primary in primaries for _ in range(replicas)]
            self.set_timeout(min(self._timeout, _GOSSIP_TIMEOUT))
            self._meet(self.nodes)
            for node, primary in followers:
                node.ask("REPLICATE", primary.id)
            self.settle()
            self.set_timeout(self._timeout)
            failing.pop_all()
        self.url = self.url_of(node.port for node in primaries)
        self.raw, self._configs = Raw(self), {node: node.raw.config_get() for node in self.nodes}
        return self

    def __exit__(self, *_):
        self._stack.close()

    def url_of(self, ports):
        return f"redis+cluster://{','.join(f'127.0.0.1:{port}' for port in ports)}{self._options}"

    @property
    def primaries(self):
        return [node for node in self.nodes if node.is_up and node.is_primary]

    def owner(self, partition=None, *, slot=None):
        slot = slot_of(partition) if slot is None else slot
        ranges = next(node for node in self.nodes if node.is_up).ask("SLOTS")
        (port,) = [primary[1] for first, last, primary, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.port == port)

    def partitions_of(self, node):
        return [partition for partition in range(self.partitions) if self.owner(partition) is node]

    def slots_of(self, node):
        return sum(last - first + 1 for first, last, owner, *_ in node.ask("SLOTS") if owner[1] == node.port)

    def replica_of(self, primary):
        others = (node for node in self.nodes if node.is_up and node is not primary)
        return next(node for node in others if node.raw.info("replication").get("master_port") == primary.port)

    def settle(self):
        """Wait until all nodes that are up agree, and their replicas are in step."""

        def agree():
            views, up = set(), [node for node in self.nodes if node.is_up]
            for node in up:
                if b"cluster_state:ok" not in node.ask("INFO"):
                    return False
                views.add(str([(first, last, primary[1]) for first, last, primary, *_ in sorted(node.ask("SLOTS"))]))
                if node.raw.info("replication").get("master_link_status", "up") != "up":
                    return False
                roles = sorted((line.split()[0], "slave" in line) for line in node.ask("NODES").decode().splitlines())
                views.add(str(roles))
            return len(views) == 2

        eventually(agree, "the cluster to agree", timeout=90)

    def add_primary(self, replicas=1):
        """It has no slots yet."""
        primary, *followers = [self._start() for _ in range(1 + replicas)]
        self._meet([node for node in self.nodes if node.is_up])
        for node in followers:
            node.ask("REPLICATE", primary.id)
        self.settle()
        return primary

    def remove(self, primary):
        """Move its slots to the others, and stop it with its replicas."""
        others = [node for node in self.primaries if node is not primary]
        gone = [
            primary,
            *(n for n in self.nodes if n.is_up and n.raw.info("replication").get("master_port") == primary.port),
        ]
        for partition, target in zip(self.partitions_of(primary), itertools.cycle(others), strict=False):
            self.move(partition, target)
        for first, last, owner, *_ in primary.ask("SLOTS"):
            for slot in range(first, last + 1) if owner[1] == primary.port else ():
                self.finish_move(self.begin_move(slot, others[0], source=primary))
        ids = [node.id for node in gone]
        for node in gone:
            node.kill()
            self.nodes.remove(node)
        for node, id in itertools.product([node for node in self.nodes if node.is_up], ids):
            node.ask("FORGET", id)

    def move(self, partition, target):
        self.finish_move(self.begin_move(slot_of(partition), target))

    def begin_move(self, slot, target, *, source=None):
        """The same commands as `redis-cli --cluster reshard`, in two halves."""
        source = source or self.owner(slot=slot)
        target.ask("SETSLOT", slot, "IMPORTING", source.id)
        source.ask("SETSLOT", slot, "MIGRATING", target.id)
        return slot, source, target

    def move_keys(self, move, count):
        slot, source, target = move
        if keys := source.ask("GETKEYSINSLOT", slot, count):
            source.raw.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
        return len(keys)

    def finish_move(self, move):
        slot, source, target = move
        while self.move_keys(move, 100):
            pass
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.ask("SETSLOT", slot, "NODE", target.id)

    def wait_for_takeover(self, replica):
        eventually(lambda: replica.is_primary, "the replica to take over", timeout=90)

    def flush(self):
        """For the next test: no keys, and the settings that it began with."""
        for node in self.primaries:
            node.raw.flushall()
            for name, value in self._configs[node].items() - node.raw.config_get().items():
                node.raw.config_set(name, value)

    def _start(self):
        self.nodes.append(
            self._stack.enter_context(self._make(self.folder / f"{next(self._numbers)}", *self._settings))
        )
        return self.nodes[-1]

    def set_timeout(self, seconds):
        for node in [node for node in self.nodes if node.is_up]:
            node.raw.config_set("cluster-node-timeout", int(seconds * 1000))

    def _meet(self, nodes):
        for node, other in itertools.combinations(nodes, 2):
            node.ask("MEET", "127.0.0.1", other.port, other.bus_port)
        ids = [node.id for node in nodes]
        eventually(lambda: all(id in node.ask("NODES").decode() for node in nodes for id in ids), "the nodes to meet")


def name_in(partition, stem="s", count=16):
    """A session's id, a key or a business key whose home is that partition."""
    names = (f"{stem}{number}" for number in itertools.count())
    return next(name for name in names if home_of(identifiers.opaque(name), count) == partition)


def needs_one_server(what):
    """The test looks at, or works on, what only a single server has in one place."""
    pytest.skip(f"It needs a single server, for {what}.")


class Raw(redis.Redis):
    """Lets a test that was written for one server look at a cluster. A key with no hash tag is wherever it exists."""

    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def execute_command(self, name, *arguments, **options):
        primaries = self._cluster.primaries if name in (*_LISTINGS, *_FOR_ALL) else ()
        if name in _LISTINGS:
            arguments = arguments or ["*"]
            pattern = _text(arguments[0]).replace("rq:", "rq:{*}:", 1) if _lacks_tag(arguments[0]) else arguments[0]
            return [key for node in primaries for key in node.raw.execute_command(*_LISTINGS[name], pattern)]
        if name in _FOR_ALL:
            return all(node.raw.execute_command(name, *arguments, **options) for node in primaries)
        if not arguments or not _text(arguments[0]).startswith("rq:"):
            needs_one_server(name)
        key, *rest = arguments
        if _lacks_tag(key):
            found = self.keys(_text(key))
            if len(found) > 1 or not (found or name in _READS) or any(map(_lacks_tag, rest)):
                needs_one_server(f"{name} {key}")
            key = found[0] if found else key
        owner = self._cluster.owner(slot=key_slot(_text(key).encode()))
        return owner.raw.execute_command(name, key, *rest, **options)

    def pipeline(self, *_, **__):
        needs_one_server("a pipeline")

    def pubsub(self, **_):
        needs_one_server("a subscription")


_FOR_ALL = ("FLUSHALL", "CONFIG SET")
_LISTINGS = {"KEYS": [b"KEYS"], "PUBSUB CHANNELS": [b"PUBSUB", b"SHARDCHANNELS"]}
_READS = {
    "EXISTS",
    "GET",
    "HGET",
    "HGETALL",
    "HEXISTS",
    "HLEN",
    "LLEN",
    "LRANGE",
    "SCARD",
    "SMEMBERS",
    "TYPE",
    "XLEN",
    "ZCARD",
    "ZRANGE",
}


def _text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _lacks_tag(key):
    return _text(key).startswith("rq:") and "{" not in _text(key)
