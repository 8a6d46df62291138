"""Whether a server is set up to keep what perdure gives it."""

from dataclasses import dataclass, field

from perdure.state.common.errors import StoreError, StoreUnavailable
from perdure.state.redis.link import Link
from perdure.state.redis.refusals import NO_CLUSTER


@dataclass
class ServerHealth:
    version: str = "unknown"
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_server(link: Link) -> ServerHealth:
    if link.store.is_fake:
        return ServerHealth("fakeredis")
    link.command("PING")
    try:
        lines = link.command("INFO").decode(errors="replace").splitlines()
    except StoreUnavailable:
        raise
    except StoreError:
        return ServerHealth(warnings=["Redis refuses INFO, so its eviction policy and AOF were not checked."])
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
    elif _fsync_policy(link) not in (None, "always"):
        health.warnings.append(
            "Redis does not sync every write, so a crash of its host can lose the last ones, and repeat "
            "their steps. Set appendfsync always."
        )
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
    return health


def _fsync_policy(link: Link) -> str | None:
    try:
        return str(link.command("CONFIG", "GET", "appendfsync")[1].decode())
    except (StoreError, IndexError):
        return None  # hosted servers often refuse CONFIG
