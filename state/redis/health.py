"""Whether a server is set up to keep what perdure gives it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis import nodes, partitions, urls
from perdure.state.redis.link import Link
from perdure.state.redis.refusals import is_a_cluster
from perdure.state.redis.urls import Address

_WRITE_STATUSES = ("aof_last_write_status", "aof_last_bgrewrite_status", "rdb_last_bgsave_status")


@dataclass
class ServerHealth:
    version: str = "unknown"
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What the server would not tell. Hosted servers often refuse CONFIG, so a worker does not warn of it."""
    is_whole: bool = True
    """Whether every partition can be read."""


@dataclass(frozen=True)
class _Server:
    link: Link
    node: Address | None

    def ask(self, *command: str) -> Any:
        """None if the server refuses the command."""
        try:
            return self.link.command(*command, node=self.node)
        except StoreUnavailable:
            raise
        except StoreError:
            return None

    def setting(self, name: str) -> str | None:
        reply = self.ask("CONFIG", "GET", name)
        return str(reply[1].decode()) if reply else None

    def ping(self) -> None:
        if not self.link.store.is_fake:
            self.link.command("PING", node=self.node)


def check_server(link: Link) -> ServerHealth:
    """For a worker that starts. A server that takes no writes for now is an outage, and not a problem."""

    def check(server: _Server) -> ServerHealth:
        server.ping()
        return _check_settings(server)[0]

    return _of_all(link, check, lambda health: health.warnings)


def diagnose(link: Link) -> ServerHealth:
    return _of_all(link, _diagnose, lambda health: health.problems)


def _of_all(
    link: Link, check: Callable[[_Server], ServerHealth], outages: Callable[[ServerHealth], list[str]]
) -> ServerHealth:
    """What a cluster's nodes agree on is said once. It raises if none of them answers."""
    found, away = dict[Address | None, ServerHealth](), list[StoreUnavailable]()
    for node in nodes.of(link):
        try:
            found[node] = check(_Server(link, node))
        except StoreUnavailable as error:
            away.append(error)
    if not found:
        raise away[0]
    health = ServerHealth(
        ", ".join(dict.fromkeys(each.version for each in found.values())),
        is_whole=not away and all(each.is_whole for each in found.values()),
    )
    for kind in ("problems", "warnings", "unchecked"):
        for text in dict.fromkeys(text for each in found.values() for text in getattr(each, kind)):
            where = [urls.text_of(node) for node, each in found.items() if node and text in getattr(each, kind)]
            getattr(health, kind).append(f"On {', '.join(where)}: {text}" if 0 < len(where) < len(found) else text)
    outages(health).extend(map(str, away))
    return health


def _diagnose(server: _Server) -> ServerHealth:
    health, info = _check_settings(server)
    # A server that refuses writes because of its disk also refuses PING, and still serves reads.
    try:
        server.ping()
    except StoreUnavailable as error:
        if "MISCONF" not in str(error):
            raise
        health.problems.append(str(error))
        return health
    if failed := [name for name in _WRITE_STATUSES if info.get(name) == "err"]:
        health.warnings.append(f"Redis could not write to its disk ({failed[0]}:err). Check whether the disk is full.")
    return health


def _check_settings(server: _Server) -> tuple[ServerHealth, dict[str, str]]:
    if (store := server.link.store).is_fake:
        return ServerHealth("fakeredis"), {}
    if (reply := server.ask("INFO")) is None:
        refused = "Redis refuses INFO, so its version, eviction policy, AOF and syncing were not checked."
        return ServerHealth(warnings=[refused]), {}
    info = nodes.parse_info(reply)
    health = ServerHealth(info.get("valkey_version") or info.get("redis_version", "unknown"))
    if int(info.get("redis_version", "7").split(".")[0]) < 7:
        health.problems.append(f"Redis {health.version} is too old. Use Redis 7.0, Valkey 7.2 or later.")
    if store.cluster is not None:
        _check_node(server, health)
    elif info.get("cluster_enabled") == "1":
        health.problems.append(is_a_cluster(store.location))
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        health.problems.append(
            f"Redis has maxmemory-policy {policy}, so it may drop jobs and journals. Set it to noeviction."
        )
    if info.get("aof_enabled") == "0":
        health.warnings.append(
            "Redis has no AOF, so a restart of it loses accepted runs and the record of finished steps. "
            "Set appendonly yes and appendfsync always."
        )
    else:
        _check_syncing(server, health)
    for name, what in (("maxmemory_policy", "eviction policy"), ("aof_enabled", "AOF")):
        if name not in info:
            health.unchecked.append(f"Redis's INFO has no {name}, so its {what} was not checked.")
    replicas, wanted = int(info.get("connected_slaves", 0)), store.replicas
    if info.get("role") == "slave" and store.cluster is None:
        health.warnings.append("This Redis is a replica, and takes no writes. Use its primary's URL, or Sentinel's.")
    elif replicas < wanted:
        health.warnings.append(
            f"The URL has min_replicas={wanted}, and Redis has {replicas}. Submissions and `never` tools wait for more."
        )
    elif (store.sentinels or (store.cluster and replicas)) and not wanted:
        health.warnings.append(
            "A failover can lose the last writes, and so start a `never` tool twice. Add min_replicas=1 to the URL."
        )
    return health, info


def _check_syncing(server: _Server, health: ServerHealth) -> None:
    policy = server.setting("appendfsync")
    if policy is None:
        health.unchecked.append(
            "Redis refuses CONFIG, so whether it syncs every write was not checked. "
            "Make sure that it has appendfsync always."
        )
    elif policy != "always":
        health.warnings.append(
            "Redis does not sync every write, so a crash of its host can lose the last ones, and repeat "
            "their steps. Set appendfsync always."
        )
    elif server.setting("no-appendfsync-on-rewrite") == "yes":
        health.warnings.append(
            "Redis does not sync while it rewrites its AOF, so a crash of its host can lose the last writes, and "
            "repeat their steps. Set no-appendfsync-on-rewrite no."
        )


def _check_node(server: _Server, health: ServerHealth) -> None:
    if server.setting("cluster-require-full-coverage") == "yes":
        health.warnings.append(
            "The whole cluster stops while one shard has no primary. Set cluster-require-full-coverage no."
        )
    own = next((line for line in (server.ask("CLUSTER", "NODES") or b"").decode().splitlines() if "myself" in line), "")
    ours = set(map(partitions.slot_of, range(len(server.link.store.partitions))))
    for slot in ours.intersection(map(int, re.findall(r"\[(\d+)->-", own))):
        health.is_whole = False
        health.warnings.append(
            f"The slot {slot} is moving, and its partition waits. "
            "If the move was cut short, run `redis-cli --cluster fix`."
        )
