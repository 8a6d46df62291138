"""Whether a server is set up to keep what perdure gives it."""

from dataclasses import dataclass, field
from typing import Any

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis.link import Link
from perdure.state.redis.refusals import NO_CLUSTER

_WRITE_STATUSES = ("aof_last_write_status", "aof_last_bgrewrite_status", "rdb_last_bgsave_status")


@dataclass
class ServerHealth:
    version: str = "unknown"
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What the server would not tell. Hosted servers often refuse CONFIG, so a worker does not warn of it."""


def check_server(link: Link) -> ServerHealth:
    """For a worker that starts. A server that takes no writes for now is an outage, and not a problem."""
    if not link.store.is_fake:
        link.command("PING")
    return _check_settings(link)[0]


def diagnose(link: Link) -> ServerHealth:
    health, info = _check_settings(link)
    # A server that refuses writes because of its disk also refuses PING, and still serves reads.
    if not link.store.is_fake:
        try:
            link.command("PING")
        except StoreUnavailable as error:
            if "MISCONF" not in str(error):
                raise
            health.problems.append(str(error))
            return health
    if failed := [name for name in _WRITE_STATUSES if info.get(name) == "err"]:
        health.warnings.append(f"Redis could not write to its disk ({failed[0]}:err). Check whether the disk is full.")
    return health


def _check_settings(link: Link) -> tuple[ServerHealth, dict[str, str]]:
    if link.store.is_fake:
        return ServerHealth("fakeredis"), {}
    if (reply := _ask(link, "INFO")) is None:
        refused = "Redis refuses INFO, so its version, eviction policy, AOF and syncing were not checked."
        return ServerHealth(warnings=[refused]), {}
    lines = reply.decode(errors="replace").splitlines()
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    health = ServerHealth(info.get("valkey_version") or info.get("redis_version", "unknown"))
    if int(info.get("redis_version", "7").split(".")[0]) < 7:
        health.problems.append(f"Redis {health.version} is too old. Use Redis 7.0, Valkey 7.2 or later.")
    if info.get("cluster_enabled") == "1":
        health.problems.append(NO_CLUSTER)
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
        _check_syncing(link, health)
    for name, what in (("maxmemory_policy", "eviction policy"), ("aof_enabled", "AOF")):
        if name not in info:
            health.unchecked.append(f"Redis's INFO has no {name}, so its {what} was not checked.")
    replicas, wanted = int(info.get("connected_slaves", 0)), link.store.replicas
    if info.get("role") == "slave":
        health.warnings.append("This Redis is a replica, and takes no writes. Use its primary's URL, or Sentinel's.")
    elif replicas < wanted:
        health.warnings.append(
            f"The URL has min_replicas={wanted}, and Redis has {replicas}. Submissions and `never` tools wait for more."
        )
    elif link.store.sentinels and not wanted:
        health.warnings.append(
            "A failover can lose the last writes, and so start a `never` tool twice. Add min_replicas=1 to the URL."
        )
    return health, info


def _check_syncing(link: Link, health: ServerHealth) -> None:
    policy = _setting(link, "appendfsync")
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
    elif _setting(link, "no-appendfsync-on-rewrite") == "yes":
        health.warnings.append(
            "Redis does not sync while it rewrites its AOF, so a crash of its host can lose the last writes, and "
            "repeat their steps. Set no-appendfsync-on-rewrite no."
        )


def _setting(link: Link, name: str) -> str | None:
    reply = _ask(link, "CONFIG", "GET", name)
    return str(reply[1].decode()) if reply else None


def _ask(link: Link, *command: str) -> Any:
    """None if the server refuses the command."""
    try:
        return link.command(*command)
    except StoreUnavailable:
        raise
    except StoreError:
        return None
