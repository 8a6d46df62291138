"""Read how a tool's operations stand, in pages."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from perdure.state.model.events import StoredEntry, entry_order
from perdure.state.model.leases import Lease
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script

_IDS_PER_CALL = 500


class KnownMemo(NamedTuple):
    operation: str
    digest: str
    """Or the kind of a wait."""
    state: Literal["done", "failed", "due", "wait", "sleeping", "ask"]
    """'sleeping' is a timer that is not due. If it belongs to a wait for a signal, that wait has no listener yet.
    With 'ask', the tool must ask about the operation itself."""
    entry: str | None = None
    """The journal entry with its result."""
    error: bytes = b""
    at: int | None = None
    """When it finished."""
    total: int = 0
    """Of its children."""


class MemoPage(NamedTuple):
    cursor: str
    """'0' at the end."""
    memos: list[KnownMemo]


@script("queries.memos")
def _memos(lease: Lease, *, session: str, is_harness: bool, cursor: str) -> Call[MemoPage]: ...


async def read(pipeline: Pipeline, lease: Lease) -> AsyncIterator[KnownMemo]:
    cursor, is_harness = None, bool(lease.record.get("harness"))
    while cursor != "0":
        cursor, memos = await pipeline.run(
            _memos(lease, session=lease.session, is_harness=is_harness, cursor=cursor or "0")
        )
        for memo in memos:
            yield memo


@script("queries.observations")
def _observations(lease: Lease, *, first: int, last: int) -> Call[list[str]]: ...


async def observations(pipeline: Pipeline, lease: Lease) -> list[str]:
    found, count = list[str](), lease.record.get("seen", 0)
    while len(found) < count:
        found += await pipeline.run(_observations(lease, first=len(found) + 1, last=count))
    return found


class Entries(NamedTuple):
    entries: list[StoredEntry]
    looked_at: int
    """How many of the ids."""


@script("queries.entries")
def _entries(session: str, ids: list[str]) -> Call[Entries]: ...


async def entries(pipeline: Pipeline, session: str, ids: list[str]) -> AsyncIterator[StoredEntry]:
    """Those that exist, oldest first. A large payload is only a reference."""
    ids, done = sorted(ids, key=entry_order), 0
    while done < len(ids):
        page = await pipeline.run(_entries(session, ids[done : done + _IDS_PER_CALL]))
        done += page.looked_at
        for entry in page.entries:
            yield entry
