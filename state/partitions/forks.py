"""A fork in another partition than its source. It is listed there first, so that an erasure can find it."""

from perdure.state.redis.scripts import Call, script


@script("partitions.list_fork")
def list_fork(*, source: str, fork: str, is_listed: bool = True) -> Call[list[str] | None]:
    """Returns what the fork inherits, or None if the source is gone."""
