"""A fork in another partition than its source. It gets a permit in its own partition, is listed in its source's, and is
then made if the permit still stands. An erasure voids the permits of each listed fork before it looks for that fork."""

from perdure.state.redis.scripts import Call, script
from perdure.state.redis.wire import Token


@script("partitions.permit_fork")
def permit_fork(*, source: str, fork: str, permit: str | None) -> Call[None]:
    """None voids all of them."""


@script("partitions.list_fork")
def list_fork(*, source: str, fork: str, token: Token = "") -> Call[list[str] | None]:
    """Returns what the fork inherits, or None if the source is gone. The token becomes the source's mark."""


@script("partitions.unlist_fork")
def unlist_fork(*, source: str, fork: str, forked: str) -> Call[None]:
    """Only if the source still has that mark."""
