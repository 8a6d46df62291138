"""Store, find and remove schedules. Each lies in the partition of its name, wherever its runs go."""

import asyncio
from collections.abc import AsyncIterator, Callable

from perdure.state.common import checks, codec, handlers
from perdure.state.common.errors import Conflict, ForeignSession, InvalidInput
from perdure.state.common.scope import Scope
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.schedules import records, scripts
from perdure.state.schedules.records import Definition, Record, ScheduleState, StoredSchedule
from perdure.state.schedules.scripts import By

PAGE = 100


async def put(pipelines: Pipelines, definition: Definition, scope: Scope | None = None) -> Record:
    home, place = pipelines.home_of(definition.id), await place_of(pipelines, definition)
    await _check_session(place, definition, scope)
    content, target = codec.encode_inline(definition.plain()), handlers.parse(definition.handler).name
    while True:
        found = await home.run(scripts.find(definition.id, [handlers.for_agent(target), handlers.for_task(target)]))
        before = records.state_of(found.stored, len(pipelines))
        if found.stored.exists and not records.is_in_scope(before, scope):
            raise Conflict(f"The name {checks.brief(definition.name)} is another's schedule. Choose another name.")
        _check_kind(definition, found.known)
        before = before and await _recalled(pipelines, definition.id, before)
        state = _following(before, definition, found.time, place.partition)
        if scope is not None:
            state["scope"] = scope.fields()
        if await home.run(scripts.put(definition.id, replaces=found.stored.revision, state=state, content=content)):
            return Record(definition, state)


async def remove(pipelines: Pipelines, id: str, only_if: Callable[[ScheduleState | None], bool]) -> bool:
    """Returns whether there was one. `only_if` is given None for a damaged state."""
    home, was_there = pipelines.home_of(id), False
    while (stored := await find(pipelines, id)).exists:
        if not only_if(state := records.state_of(stored, len(pipelines))):
            return False
        was_there = True
        if state is not None:
            await _recalled(pipelines, id, state)
        if await home.run(scripts.remove(id, revision=stored.revision)):
            break
    return was_there


async def find(pipelines: Pipelines, id: str) -> StoredSchedule:
    return (await pipelines.home_of(id).run(scripts.find(id))).stored


async def pages(
    pipeline: Pipeline, by: By | None = None, of: str | None = None, *, after: str = "", count: int = PAGE
) -> AsyncIterator[list[StoredSchedule]]:
    """One partition's schedules: all, or those of the hash of a principal or a session."""
    more = True
    while more:
        found, more = await pipeline.run(scripts.page(by=by, of=of, after=after, count=count))
        if found:
            after = found[-1].id
            yield [stored for stored in found if stored.exists]


async def all_of(pipelines: Pipelines, by: By, of: str) -> list[StoredSchedule]:
    async def in_one(pipeline: Pipeline) -> list[StoredSchedule]:
        return [stored async for page in pages(pipeline, by, of) for stored in page]

    found = (stored for own in await asyncio.gather(*map(in_one, pipelines)) for stored in own)
    return [stored for stored in found if belongs(records.state_of(stored, len(pipelines)), by, of)]


def belongs(state: ScheduleState | None, by: By, of: str) -> bool:
    """Of a schedule that is listed under that hash. One whose state was damaged stays listed when it is made again."""
    return state is None or state.get(by) == of


async def place_of(pipelines: Pipelines, definition: Definition) -> Pipeline:
    """Where its runs go."""
    if definition.session is None:
        return pipelines.home_of(definition.id)
    return await pipelines.of_session(definition.session)


def _following(before: ScheduleState | None, definition: Definition, now: float, partition: int) -> ScheduleState:
    if before is None:
        return records.new_state(definition, definition.ticks.after(now), partition)
    due = before["due"] / 1000
    # A tick that waits to be fired stays due, if it is a tick of the new expression too.
    if due > now or definition.ticks.after(due - 1) != due:
        due = definition.ticks.after(max(now, before.get("tick", 0) / 1000))
    state = records.new_state(definition, due, partition)
    if "tick" in before:
        state["tick"] = before["tick"]
    if "run" in before and before.get("owner") == state.get("owner"):
        state["run"], state["run_partition"] = before["run"], before.get("run_partition", 0)
    return state


async def _recalled(pipelines: Pipelines, id: str, state: ScheduleState) -> ScheduleState:
    """After this, a tick that was on its way to another partition has arrived, or never will."""
    if "sending" not in state:
        return state
    call = scripts.recall([{"id": id, "run": state["sending"]["run"], "input": None}])
    return records.settled(state, *await pipelines[state["partition"]].run(call))


async def _check_session(place: Pipeline, definition: Definition, scope: Scope | None) -> None:
    if (session := definition.session) is None or (definition.principal is None and scope is None):
        return
    if await place.run(scripts.is_foreign(session=session, owner=definition.principal, scope=scope)):
        raise ForeignSession(
            f"The session {checks.brief(session)} is another's, so the schedule was not stored. "
            "A session belongs to its first principal: use one of this principal's own."
        )


def _check_kind(definition: Definition, known: list[str]) -> None:
    """Otherwise the mistake would show only at the first tick, as a parked run."""
    if known and definition.handler not in known:
        target = handlers.parse(known[0])
        needs = "a prompt" if target.kind == "agent" else "a mapping from its parameters' names to values"
        raise InvalidInput(f"The workers know the {target}, so the input of its schedule must be {needs}.")
