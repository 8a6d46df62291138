"""Which partition a name belongs to, and which slot of a cluster holds that partition."""

import itertools
from collections.abc import Callable
from functools import cache

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from perdure.state.common import identifiers

DEFAULT_COUNT, MOST = 16, 1024
FIRST = 0
"""The partition that has the namespace's settings, and lends its limits to the others."""

_SLOTS_EACH = REDIS_CLUSTER_HASH_SLOTS // MOST


def home_of(hashed: str, count: int) -> int:
    """Of the hash of a session's id, a key or a business key. lib/partitions/names.lua has the same rule."""
    return int(hashed[:4], 16) % count if count > 1 else FIRST


def new_id(partition: int, count: int, draw: Callable[[], str] = identifiers.new_run_id) -> str:
    """An id whose hash leads to that partition. It takes `count` draws on average."""
    while True:
        if home_of(identifiers.opaque(id := draw()), count) == partition:
            return id


def stride(count: int) -> int:
    """By how much to slow a poll of every partition, so that an idle process costs little however many there are."""
    return max(count // 8, 1)


def tag_of(partition: int) -> str:
    """With its bits reversed, each number halves a gap between the slots before it. So any power of two spreads."""
    return _tags()[int(f"{partition:010b}"[::-1], 2)]


def slot_of(partition: int) -> int:
    return int(key_slot(tag_of(partition).encode()))


@cache
def _tags() -> dict[int, str]:
    """For each stretch of slots, the smallest number that hashes into it."""
    found: dict[int, str] = {}
    numbers = itertools.count()
    while len(found) < MOST:
        tag = str(next(numbers))
        found.setdefault(key_slot(tag.encode()) // _SLOTS_EACH, tag)
    return found
