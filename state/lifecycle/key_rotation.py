"""Change the key that a namespace is encrypted with, while it is in use."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perdure.state.common import codec, encryption
from perdure.state.common.errors import Conflict, CorruptData
from perdure.state.lifecycle import archiver, restore, writes
from perdure.state.lifecycle.archiver import Progress
from perdure.state.model.snapshot import Snapshot, Write, payload_start
from perdure.state.partitions import settings
from perdure.state.queries import actions as action_queries
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script
from perdure.state.schedules import storage
from perdure.state.schedules.scripts import CONTENTS


@dataclass(frozen=True)
class KeyUse:
    """Keys by their ids. 'none' stands for no encryption."""

    needed: tuple[str, ...]
    """Those that something stored may be encrypted with."""
    accepted: tuple[str, ...]
    """Those that may be written with."""


class KeyStage(NamedTuple):
    needed: str
    accepted: str
    """As in `KeyUse`, with commas between the ids."""
    in_the_way: list[str]
    """The workers that kept the stage from being taken."""


Stage = Literal["ask", "accept", "insist", "retire"]
"""After 'accept' the caller's key may be written with too, after 'insist' only it may be, and after 'retire' no other
is needed."""


@script("lifecycle.set_keys")
def _set_keys(stage: Stage, *, any_key: bool = True) -> Call[KeyStage]: ...


@script("lifecycle.rewrite")
def _rewrite_page(
    session: str, *, first: str, page: list[Write], offset: int, head: str | None
) -> Call[Literal["ok", "again"]]:
    """`first` and, with the last page, `head` are the first and last entries that were read. 'again' says that the
    session was archived or erased, or that the pages before are gone."""


async def stage(pipelines: Pipelines, name: Stage) -> tuple[KeyUse, list[str]]:
    """Returns the keys in use, and the workers that kept the stage from being taken."""
    call = _set_keys(name)
    needed, accepted, workers = await (pipelines.first.run(call) if name == "ask" else settings.change(pipelines, call))
    return KeyUse(*(tuple(filter(None, ids.split(","))) for ids in (needed, accepted))), sorted(set(workers))


async def rotate(pipelines: Pipelines, progress: Progress) -> int:
    """Each stage can be taken again, so it goes on from wherever it was stopped. Returns the sessions rewritten."""
    binding, _ = await snapshots.heads(pipelines.first, ())
    if binding:
        await snapshots.archive_of(pipelines.first).check(binding)
    key = encryption.ring.write_id
    if workers := (await stage(pipelines, "accept"))[1]:
        raise Conflict(
            f"These workers do not have the key {key}: {', '.join(workers)}. Nothing was changed. "
            f"Add it to the end of {encryption.VARIABLE} everywhere, and run this again."
        )
    if workers := (await stage(pipelines, "insist"))[1]:
        raise Conflict(
            f"The key {key} is now accepted, and these workers still write with another: {', '.join(workers)}. "
            f"Put it first in {encryption.VARIABLE} everywhere, and run this again."
        )
    total = 0
    # Running steps copy payloads from one place to another, so it goes on until a whole pass finds nothing.
    while rewritten := await _pass(pipelines, progress):
        total += rewritten
    for pipeline in pipelines:
        await _rewrite_actions(pipeline)
        await _rewrite_schedules(pipeline)
        await archiver.settle(pipeline, await run_queries.index(pipeline, "moves"))
    await stage(pipelines, "retire")
    return total


async def _pass(pipelines: Pipelines, progress: Progress) -> int:
    sessions = {pipeline: await run_queries.index(pipeline, "sessions") for pipeline in pipelines}
    total, rewritten, done = sum(map(len, sessions.values())), 0, 0
    for pipeline, group in ((each, group) for each, own in sessions.items() for group in snapshots.in_groups(own)):
        found = await snapshots.read_many(pipeline, group)
        stale = [snapshot for snapshot in found if _journal_is_stale(snapshot) or any(_swaps(snapshot))]
        archived = [snapshot.session for snapshot in stale if b"stored" in snapshot.own("about")]
        if archived:
            await restore.restore_all(pipeline, archived)
        await asyncio.gather(*(_rewrite(pipeline, snapshot) for snapshot in stale))
        if archived:
            await archiver.move(pipeline, archived, 0)
        rewritten += len(stale)
        progress(done := done + len(group), total)
    return rewritten


async def _rewrite(pipeline: Pipeline, snapshot: Snapshot) -> None:
    name, entries = f"staged:{snapshot.session}:keys".encode(), snapshot.entries * _journal_is_stale(snapshot)
    changes = [
        *((b"XADD", name, *entry._replace(data=_anew(entry.data), extra=_anew(entry.extra))) for entry in entries),
        *_swaps(snapshot),
    ]
    first = snapshot.entries[0].id.decode() if snapshot.entries else ""
    for page, offset, last in writes.pages(changes):
        head = snapshot.head if last and entries else None
        if (
            await pipeline.run(_rewrite_page(snapshot.session, first=first, page=page, offset=offset, head=head))
            != "ok"
        ):
            return  # the next pass finds it again


async def _rewrite_actions(pipeline: Pipeline) -> None:
    before = None
    while members := await pipeline.run(action_queries.stored(count=200, before=before)):
        swaps = [
            (b"ZSWAP", b"actions", old, new) for old in members if (new := _anew(old, old.index(b"\n") + 1)) != old
        ]
        if swaps:  # the page is read again, since an erasure may have changed a bulk action's member meanwhile
            await pipeline.run(writes.write(list(swaps)))
        else:
            before = action_queries.serial_of(members[-1])


async def _rewrite_schedules(pipeline: Pipeline) -> None:
    async for page in storage.pages(pipeline):
        swaps: list[Write] = []
        for stored in page:
            with suppress(CorruptData):  # no key can read it, and `perdure doctor` says so
                if (new := _anew(stored.content)) != stored.content:
                    swaps.append((b"HSWAP", CONTENTS.encode(), stored.id.encode(), stored.content, new))
        if swaps:
            await pipeline.run(writes.write(swaps))


def _journal_is_stale(snapshot: Snapshot) -> bool:
    return any(_is_stale(payload) for entry in snapshot.entries for payload in (entry.data, entry.extra))


def _swaps(snapshot: Snapshot) -> Iterator[Write]:
    for name, fields in snapshot.hashes.items():
        for field, old in fields.items():
            if (start := payload_start(name, field)) is not None and (new := _anew(old, start)) != old:
                yield b"HSWAP", name.encode(), field, old, new
    for name, items in snapshot.lists.items():
        for old in items:
            if (start := payload_start(name)) is not None and (new := _anew(old, start)) != old:
                yield b"LSWAP", name.encode(), old, new


def _is_stale(payload: bytes) -> bool:
    return bool(payload) and not payload.startswith(b"@") and encryption.key_id(payload) != encryption.ring.write_id


def _anew(value: bytes, start: int = 0) -> bytes:
    """A large value keeps its reference, which is only a name by now."""
    start += codec.REFERENCE_BYTES * value.startswith(b"@", start)
    if not _is_stale(payload := value[start:]):
        return value
    return value[:start] + encryption.ring.encrypt(encryption.ring.decrypt(payload))
