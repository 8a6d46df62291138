"""Read whole sessions from Redis and the archive. Nothing here writes, or restores a session."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from perdure.state.common.errors import ArchiveUnavailable, Conflict, CorruptData
from perdure.state.model.events import StoredEntry, entry_order
from perdure.state.model.snapshot import Snapshot
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call, script
from perdure.state.sql.archive import ARCHIVE_VARIABLE, Archive

T = TypeVar("T")

AT_ONCE = 100
_TRIES = 10
_OWN_KEYS = ("derived", "forks", "inbox", "signal_keys", "signals", "receipts", "docs", "about")


def in_groups(items: Sequence[T], size: int = AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def archive_of(pipeline: Pipeline) -> Archive:
    if (archive := pipeline.store.archive) is None:
        raise ArchiveUnavailable(f"This namespace has an archive, and this needs it. Set {ARCHIVE_VARIABLE}.")
    return archive


class Located(NamedTuple):
    pipeline: Pipeline
    session: str


class Head(NamedTuple):
    entry: str
    """The session's last, or ''."""
    version: int | None
    """In the archive."""
    format: int


class Heads(NamedTuple):
    binding: str | None
    """The namespace's binding to its archive, if it has one."""
    heads: list[Head]


@script("queries.heads")
def _heads(sessions: Sequence[str]) -> Call[Heads]: ...


async def heads(pipeline: Pipeline, sessions: Iterable[str]) -> tuple[str, list[Head]]:
    pages = [await pipeline.run(_heads(group)) for group in list(in_groups(list(sessions), 5 * AT_ONCE)) or [()]]
    return pages[-1].binding or "", [head for page in pages for head in page.heads]


class Piece(NamedTuple):
    """Some or all of one key."""

    name: str
    kind: Literal["hash", "list", "set"]
    items: list[bytes]


class SnapshotPage(NamedTuple):
    head: str
    binding: str | None
    entries: list[StoredEntry]
    pieces: list[Piece]
    rest: str | None
    """What is left of the keys, to pass back."""
    has_backlog: bool
    """One of the runs is between two states."""


@script("queries.snapshot")
def _snapshot(session: str, *, names: Sequence[str], since: str | None, rest: str | None) -> Call[SnapshotPage]:
    """`names` are those of keys. With `since`, it also reads the journal from there."""


async def read(pipeline: Pipeline, session: str) -> Snapshot:
    """Its journal up to some moment, and its records as they were then or later."""
    for _ in range(_TRIES):
        snapshot = Snapshot(session)
        page = first = await _read_more(pipeline, snapshot, [f"{kind}:{session}" for kind in _OWN_KEYS], since="-")
        version = snapshot.own("about").get(b"stored")
        while page.entries and _before(snapshot.head, first.head):
            page = await _read_more(pipeline, snapshot, [], since=f"({snapshot.head}")
        try:
            if version is not None:
                stored = await archive_of(pipeline).read(first.binding or "", session, int(version))
                _merge(snapshot, Snapshot.from_archive(session, stored))
        except CorruptData:
            if (await heads(pipeline, [session]))[1][0].version == int(version or 0):
                raise
            continue
        # The values come last, so that they include all that the entries and the records name.
        for names in in_groups([*(f"run:{id}" for id in snapshot.run_ids()), f"values:{session}"]):
            await _read_more(pipeline, snapshot, names[::-1])
        _, (now,) = await heads(pipeline, [session])
        if now.version == (version and int(version)) and not _before(snapshot.head, first.head):
            return snapshot
    raise Conflict(f"The session {session} keeps moving to and from the archive. Try again.")


async def read_keys(pipeline: Pipeline, names: Sequence[str]) -> Snapshot:
    """Hashes, lists and sets that belong to no session."""
    await _read_more(pipeline, found := Snapshot(""), names)
    return found


async def read_many(pipeline: Pipeline, sessions: Sequence[str]) -> list[Snapshot]:
    found: list[Snapshot] = []
    for group in in_groups(sessions):
        found += await asyncio.gather(*(read(pipeline, session) for session in group))
    return found


async def read_tree(pipeline: Pipeline, session: str) -> list[Snapshot]:
    """A session, and those that belong to it. Each comes after the one that it belongs to."""
    tree = level = [await read(pipeline, session)]
    while parts := [part for snapshot in level for part in snapshot.parts()]:
        level = [snapshot for snapshot in await read_many(pipeline, parts) if snapshot.exists]
        tree = tree + level
    return tree


async def read_steady_tree(pipeline: Pipeline, session: str) -> list[Snapshot]:
    """As it all was at one moment, with its business keys. Every change of a step's state adds to a journal."""
    for pause in range(_TRIES):
        tree = await read_tree(pipeline, session)
        for snapshot in tree:
            for effects in in_groups(snapshot.effects()):
                await _read_more(pipeline, snapshot, [f"effect:{effect}" for effect in effects])
        _, now = await heads(pipeline, (snapshot.session for snapshot in tree))
        if all(head.entry == each.head and not each.has_backlog for head, each in zip(now, tree, strict=True)):
            return tree
        await asyncio.sleep(0.02 * pause)
    if any(each.has_backlog for each in tree):
        raise Conflict(
            f"Run {tree[0].run_ids()[-1]} is being stopped or resumed. Let a worker finish that, and try again."
        )
    raise Conflict(
        f"Run {tree[0].run_ids()[-1]} changes faster than it can be read. Pause its queue, and try again: "
        "perdure queues pause NAME."
    )


async def _read_more(
    pipeline: Pipeline, snapshot: Snapshot, names: Sequence[str], since: str | None = None
) -> SnapshotPage:
    """Read the keys whole, and one page of the journal. Returns the first page."""
    page = first = await pipeline.run(_snapshot(snapshot.session, names=names, since=since, rest=None))
    snapshot.entries += page.entries
    while True:
        snapshot.has_backlog |= page.has_backlog
        for name, kind, items in page.pieces:
            if kind == "hash":
                snapshot.hashes.setdefault(name, {}).update(zip(items[::2], items[1::2], strict=True))
            else:
                snapshot.lists.setdefault(name, []).extend(items)
        if page.rest is None:
            return first
        page = await pipeline.run(_snapshot(snapshot.session, names=(), since=None, rest=page.rest))


def _merge(snapshot: Snapshot, archived: Snapshot) -> None:
    snapshot.entries = archived.entries + [
        each for each in snapshot.entries if _before(archived.head, each.id.decode())
    ]
    for name, fields in archived.hashes.items():
        snapshot.hashes[name] = fields | snapshot.hashes.get(name, {})


def _before(entry: str, other: str) -> bool:
    return entry_order(entry) < entry_order(other)
