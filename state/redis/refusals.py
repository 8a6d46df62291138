"""What a server's errors mean."""

import re

from redis import exceptions

from perdure.state.common import encryption
from perdure.state.common.errors import (
    ArchiveUnavailable,
    IncompatibleStore,
    StoreError,
    StoreFull,
    StoreUnavailable,
    WrongKey,
)
from perdure.state.common.redaction import error_text
from perdure.state.redis.keys import FORMAT

MOVING = (
    "This namespace is being moved to a cluster, and takes no writes here. Let `perdure move` finish, or run it again "
    "if it was stopped, and use the cluster's URL. Or give the move up with `perdure move --abort`."
)

_REDIRECTS = (exceptions.AskError, exceptions.MovedError, exceptions.TryAgainError)
_IN_PASSING = ("PERDURE_ARCHIVED", "PERDURE_AGAIN", "PERDURE_LATER", "PERDURE_UNOPENED")


class Archived(ArchiveUnavailable):
    """A script changed nothing, because it needs these sessions."""

    def __init__(self, sessions: list[str]) -> None:
        super().__init__("The session is in the archive.")
        self.sessions = sessions


def bookmark_of(error: BaseException) -> str | None:
    """Where to go on, if the error only says that a script ran out of time."""
    found = re.match(r"PERDURE_AGAIN (.*)", str(error))
    return found[1] if found else None


class NewerSession(IncompatibleStore):
    """One session is out of this version's reach. The others are not."""


def is_redirect(error: object) -> bool:
    """Whether a cluster's node ran nothing, because the slot has left it or is leaving it."""
    return isinstance(error, _REDIRECTS)


def is_failure(error: BaseException) -> bool:
    """Not if it only asks that the call be sent again."""
    return not (is_redirect(error) or str(error).startswith(_IN_PASSING))


def is_outage(error: BaseException) -> bool:
    """Whether the same request may succeed if it is sent again later."""
    if isinstance(error, exceptions.AuthenticationError):
        return False
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
        return True
    if is_redirect(error) or isinstance(error, exceptions.ClusterDownError):
        return True
    if _is_disk_failure(error) or _is_replica(error):
        return True
    return str(error).startswith(("BUSY ", "NOREPLICAS ", "UNBLOCKED "))


def outage_cause(error: BaseException) -> str:
    said = error_text(error, named=False).rstrip(".")
    if is_redirect(error):
        return "a slot is moving between nodes"
    if not _is_disk_failure(error):
        return "it did not answer in time" if said == "TimeoutError" else said
    detail = re.search(r"(?:AOF file|AOF error): ([^.]+)", said)
    return f"MISCONF: it cannot write to its disk: {detail[1] if detail else 'its last snapshot failed'}"


def advice(error: BaseException, *, has_tls: bool) -> str:
    """What to do about an outage."""
    if _is_disk_failure(error):
        return "Its disk is probably full. Free some space, and work goes on."
    if is_redirect(error):
        return "Work goes on when it has moved. If the move was cut short, run `redis-cli --cluster fix`."
    if isinstance(error, exceptions.ClusterDownError):
        return "Unless a failover is under way, find the slots that no node serves with `redis-cli --cluster check`."
    if "and min_replicas is" in str(error):
        return "Bring its replicas back, or lower min_replicas in the URL."
    if _is_replica(error):
        return "It is not the primary now. Unless a failover is under way, use the primary's URL, or Sentinel's."
    tls = ", with a port that has TLS" if has_tls else ""
    return (
        f"Check that it is running, and that the URL is right{tls}. If it has stopped, check whether its disk is full."
    )


def _is_disk_failure(error: BaseException) -> bool:
    return bool(re.match(r"(?:Error running script.*: )?-?MISCONF ", str(error)))


def _is_replica(error: BaseException) -> bool:
    """UNBLOCKED ends a blocking command on a primary that is demoted. WAIT is refused on one that has been."""
    return isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError) or bool(
        re.match(r"UNBLOCKED force|WAIT cannot be used with replica|Can not run script with write flag", str(error))
    )


def is_a_cluster(location: str) -> str:
    scheme, _, rest = location.partition("://")
    address = rest.partition("/")[0] if scheme in ("redis", "rediss") else "HOST:PORT"
    wanted = f"{'rediss' if scheme.startswith('rediss') else 'redis'}+cluster://{address}"
    return f"This server is a node of a Redis Cluster. Use {wanted}, with the same credentials and options."


def refusal(error: BaseException, location: str) -> StoreError:
    """Say what a server's error means, and what to do."""
    if isinstance(error, exceptions.OutOfMemoryError):
        return StoreFull(
            "Redis is at its memory limit, so the request was refused and not stored. "
            "Running work goes on. Raise maxmemory or free some memory, then send it again."
        )
    if found := re.search(r"PERDURE_ARCHIVED ([0-9a-f,]+)", str(error)):
        return Archived(list(dict.fromkeys(found[1].split(","))))
    if re.search("PERDURE_KEY_REFUSED \\w+ moving$", str(error)):
        return IncompatibleStore(f"Nothing was changed. {MOVING}")
    if "PERDURE_FORMAT moved" in str(error):
        return IncompatibleStore("This namespace has been moved to a cluster. Use the cluster's URL.")
    if re.search(r"PERDURE_LAYOUT \d+ moving", str(error)):
        return StoreUnavailable(
            "A namespace is being moved to this cluster. Let `perdure move` finish. If it was stopped, run it again "
            "with the old server's URL, or delete this copy by adding --abort."
        )
    if found := re.search(r"PERDURE_LAYOUT (\d+)", str(error)):
        return IncompatibleStore(
            f"This namespace has {found[1]} partitions, and the URL gives another number or none. Nothing was changed. "
            f"Put partitions={found[1]} in the URL."
        )
    if found := re.search(r"PERDURE_KEY_MISSING (\w+)", str(error)):
        held = f"has only {encryption.ring.held.removesuffix(',none')}" if encryption.ring.listed else "is not set"
        return WrongKey(
            f"This namespace is encrypted with the key whose id is {found[1]}, and {encryption.VARIABLE} {held}. "
            "Nothing was changed. Put that key in it."
        )
    if found := re.search(r"PERDURE_KEY_REFUSED (\w+) ([\w,]+)", str(error)):
        return WrongKey(
            f"This namespace takes writes with the key {found[2]}, and the first in {encryption.VARIABLE} is "
            f"{found[1]}. Nothing was changed. Put the right key first, or change it with `perdure encryption rotate`."
        )
    if found := re.search(r"PERDURE_SESSION_FORMAT (\d+)", str(error)):
        return NewerSession(
            f"This session is stored in format {found[1]}, and this perdure reads format {FORMAT}. "
            "Nothing was changed. Upgrade perdure."
        )
    if found := re.search(r"PERDURE_FORMAT (\S+)", str(error)):
        return IncompatibleStore(
            f"This namespace is stored in format {found[1]}, and this perdure reads format {FORMAT}. "
            "Nothing was changed. Upgrade perdure, or use another namespace."
        )
    if re.search("no-cluster|in cluster mode", str(error)):
        return StoreError(is_a_cluster(location))
    if "cluster support disabled" in str(error):
        single = location.replace("+cluster", "").partition(",")[0]
        return StoreError(f"This server is not part of a cluster. Use {single}, with no partitions=.")
    if isinstance(error, exceptions.AuthenticationError):
        return StoreError(f"Redis refused the user name or password. Check them in the URL of {location}.")
    if isinstance(error, exceptions.NoPermissionError) or re.search("ACL|can't (run|access)|NOPERM", str(error)):
        return StoreError(
            f"Redis's ACL does not let this user do what perdure needs ({error_text(error, named=False)[:200]}). "
            "docs/guides/deployment.md has the rules to give it."
        )
    return StoreError(f"Redis refused the request: {error_text(error, named=False)}")
