"""Read whole sessions from Redis and the archive. Nothing here writes, or wakes a session."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from perdure.state.common.errors import ArchiveUnavailable, Conflict, CorruptData
from perdure.state.model.snapshot import Snapshot
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call
from perdure.state.sql.archive import ARCHIVE_VARIABLE, Archive

T = TypeVar("T")

AT_ONCE = 100
_TRIES = 10


class Head(NamedTuple):
    entry: str
    version: int | None
    """In the archive."""
    format: int


def in_groups(items: Sequence[T], size: int = AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def archive_of(pipeline: Pipeline) -> Archive:
    if (archive := pipeline.store.archive) is None:
        raise ArchiveUnavailable(f"This namespace has an archive, and this needs it. Set {ARCHIVE_VARIABLE}.")
    return archive


async def heads(pipeline: Pipeline, sessions: Iterable[str]) -> tuple[str, list[Head]]:
    """The namespace's binding to its archive, if it has one, and where each session stands."""
    binding, found = await pipeline.run(Call("read_heads", tuple, sessions=list(sessions)))
    return binding.decode(), [
        Head(entry.decode(), version and int(version), int(format)) for entry, version, format in found
    ]


async def read(pipeline: Pipeline, session: str) -> Snapshot:
    """Its journal up to some moment, and its records as they were then or later."""
    for _ in range(_TRIES):
        snapshot = Snapshot(session)
        head, binding = await _read_more(pipeline, snapshot)
        version = snapshot.own("about").get(b"stored")
        while snapshot.entries and _before(snapshot.head, head):
            known = snapshot.head
            await _read_more(pipeline, snapshot, since=known)
            if snapshot.head == known:
                break
        references = [reference.decode() for reference in snapshot.lists.pop("references:")]
        while references := [name for name in references if name.encode() not in snapshot.own("values")]:
            await _read_more(pipeline, snapshot, values=references[:AT_ONCE])
        try:
            if version is not None:
                _merge(
                    snapshot,
                    Snapshot.from_archive(session, await archive_of(pipeline).read(binding, session, int(version))),
                )
        except CorruptData:
            if (await heads(pipeline, [session]))[1][0].version == int(version or 0):
                raise
            continue
        for ids in in_groups(snapshot.run_ids()):
            await _read_more(pipeline, snapshot, runs=ids)
        _, (now,) = await heads(pipeline, [session])
        if now.version == (version and int(version)) and not _before(snapshot.head, head):
            return snapshot
    raise Conflict(f"The session {session} keeps moving to and from the archive. Try again.")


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
            if effects := snapshot.effects():
                await _read_more(pipeline, snapshot, names=[f"effect:{effect}" for effect in effects])
        _, now = await heads(pipeline, (snapshot.session for snapshot in tree))
        if [head.entry for head in now] == [snapshot.head for snapshot in tree]:
            return tree
        await asyncio.sleep(0.02 * pause)
    raise Conflict(
        f"Run {tree[0].run_ids()[-1]} changes faster than it can be read. Pause its queue, and try again: "
        "perdure queues pause NAME."
    )


async def _read_more(pipeline: Pipeline, snapshot: Snapshot, **part: Any) -> tuple[str, str]:
    head, binding, entries, found = await pipeline.run(Call("read_snapshot", tuple, session=snapshot.session, **part))
    snapshot.entries += entries
    for name, kind, content in found:
        if kind == b"hash":
            snapshot.hashes.setdefault(name.decode(), {}).update(zip(content[::2], content[1::2], strict=True))
        else:
            snapshot.lists[name.decode()] = content
    return head.decode(), binding.decode()


def _merge(snapshot: Snapshot, archived: Snapshot) -> None:
    snapshot.entries = archived.entries + [
        each for each in snapshot.entries if _before(archived.head, each[0].decode())
    ]
    for name, fields in archived.hashes.items():
        snapshot.hashes[name] = fields | snapshot.hashes.get(name, {})


def _before(entry: str, other: str) -> bool:
    return [int(part) for part in entry.split("-") if part] < [int(part) for part in other.split("-") if part]
