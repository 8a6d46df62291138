"""Stored schedules in an erasure, an export, an import and a move."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from perdure.state.common import codec, identifiers
from perdure.state.common.errors import CorruptData
from perdure.state.common.waiting import all_of
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.schedules import records, scripts, storage
from perdure.state.schedules.records import Definition, StoredSchedule
from perdure.state.schedules.scripts import By

Holder = tuple[By, str]
"""A principal or a session, by its hash."""

_PORTABLE = ("due", "tick", "run", "scope")


class Portable(NamedTuple):
    """A schedule with nothing that says where it was stored."""

    definition: Definition
    state: dict[str, Any]

    def line(self) -> dict[str, Any]:
        return {"type": "schedule", "definition": self.definition.plain(), "state": self.state}


def holders(*, principal: str | None = None, session: str | None = None) -> list[Holder]:
    named: dict[By, str | None] = {"owner": principal, "session": session}
    return [(by, identifiers.opaque(name)) for by, name in named.items() if name is not None]


async def erase(pipelines: Pipelines, holder: Holder, *, dry_run: bool) -> set[str]:
    """Returns their ids."""
    ids = [stored.id for stored in await storage.all_of(pipelines, *holder)]
    for group in () if dry_run else snapshots.in_groups(ids):
        await all_of(storage.remove(pipelines, id, lambda state: storage.belongs(state, *holder)) for id in group)
    return set(ids)


async def read(pipelines: Pipelines, of: Sequence[Holder] | None) -> AsyncIterator[list[Portable]]:
    """With None, all of them. It writes nothing."""
    seen: set[str] = set()
    async for page in _pages(pipelines, of):
        new = {stored.id: stored for stored in page if stored.id not in seen}
        seen.update(new)
        yield [await _portable(pipelines, stored) for stored in new.values()]


async def check(pipelines: Pipelines, origin: str, schedule: Portable) -> str:
    """'ok', 'imported' if it has come from this export or move before, or 'taken'."""
    if not (stored := await storage.find(pipelines, schedule.definition.id)).exists:
        return "ok"
    state = records.state_of(stored, len(pipelines))
    return "imported" if state and state.get("imported") == origin else "taken"


async def place(pipelines: Pipelines, origin: str, schedule: Portable) -> str:
    """Its session and its last run must be in place first. Returns as `check`."""
    definition, kept = schedule
    state: Any = records.new_state(definition, 0, (await storage.place_of(pipelines, definition)).partition)
    state |= {name: kept[name] for name in _PORTABLE if name in kept} | {"imported": origin}
    if "run" in state:
        state["run_partition"] = (await pipelines.of_run(state["run"])).partition
    put = scripts.put(definition.id, replaces="", state=state, content=codec.encode_inline(definition.plain()))
    while not await pipelines.home_of(definition.id).run(put):
        if (verdict := await check(pipelines, origin, schedule)) != "ok":
            return verdict
    return "ok"


async def copy(source: Pipeline, target: Pipelines, move: str) -> int:
    count = 0
    async for page in read(source.all, None):
        await all_of(place(target, move, schedule) for schedule in page)
        count += len(page)
    return count


async def _pages(pipelines: Pipelines, of: Sequence[Holder] | None) -> AsyncIterator[list[StoredSchedule]]:
    for pipeline in pipelines if of is None else ():
        async for page in storage.pages(pipeline):
            yield page
    for group in snapshots.in_groups(of or ()):
        for found in await asyncio.gather(*(storage.all_of(pipelines, *holder) for holder in group)):
            yield found


async def _portable(pipelines: Pipelines, stored: StoredSchedule) -> Portable:
    try:
        definition, state = records.read(stored, len(pipelines))
    except CorruptData as error:
        raise CorruptData(f"The {error}") from None
    if "sending" in state:
        name = scripts.permits_of(stored.id)
        receipts = (await snapshots.read_keys(pipelines[state["partition"]], [name])).hashes.get(name, {})
        state = records.settled(state, receipts.get(state["sending"]["run"].encode(), b"").decode())
    return Portable(definition, {name: value for name, value in state.items() if name in _PORTABLE})
