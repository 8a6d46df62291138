"""The load and health of each primary of a cluster."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis import urls
from perdure.state.redis.link import Link
from perdure.state.redis.partitions import FIRST
from perdure.state.redis.store import Store
from perdure.state.redis.urls import Address

_ASK_SECONDS, _AT_ONCE = 0.5, 32


@dataclass(frozen=True)
class NodeInfo:
    """One primary. The figures are of the whole node, and are None if it is down or refuses INFO."""

    address: str
    up: bool
    partitions: int
    """How many of this namespace's it has."""
    replicas: int | None = None
    cpu_seconds: float | None = None
    """Since it started."""
    commands_per_second: int | None = None
    used_memory: int | None = None
    max_memory: int | None = None


def read(store: Store) -> list[NodeInfo]:
    """Nothing for a single server. It blocks."""
    if (cluster := store.cluster) is None:
        return []
    with closing(Link(store, _ASK_SECONDS)) as link, ThreadPoolExecutor(_AT_ONCE) as threads:
        link.refresh()
        counts, primaries = Counter(cluster.owners), cluster.primaries
        return list(threads.map(lambda node: _describe(link, node, counts[node]), primaries))


def of(link: Link) -> list[Address | None]:
    """The servers that have a partition."""
    link.refresh()  # a node may have been removed since it was last used
    link.node_of(FIRST)
    return list(dict.fromkeys(map(link.store.node_of, range(len(link.store.partitions)))))


def parse_info(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)


def _describe(link: Link, node: Address, partitions: int) -> NodeInfo:
    try:
        info = parse_info(link.command("INFO", node=node))
    except StoreError as error:
        return NodeInfo(urls.text_of(node), not isinstance(error, StoreUnavailable), partitions)
    replicas, commands, used, most = (
        int(info[name]) if name in info else None
        for name in ("connected_slaves", "instantaneous_ops_per_sec", "used_memory", "maxmemory")
    )
    cpu = float(info["used_cpu_user"]) + float(info["used_cpu_sys"]) if "used_cpu_user" in info else None
    return NodeInfo(urls.text_of(node), True, partitions, replicas, cpu, commands, used, most)
