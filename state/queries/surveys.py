"""Quick looks over many steps or runs, which read little of each."""

import asyncio
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perdure.state.common import identifiers
from perdure.state.model import views
from perdure.state.model.views import StepInfo
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

_STEPS_SEEN, _FEWEST_SEEN = 500, 100
_RUNS_PER_CALL = 500
_SCHEDULES = 2000


class Setback(NamedTuple):
    kind: Literal["failing", "unknown"]
    handler: str
    step: str
    """As RUN:STEP."""


class StoredSetbacks(NamedTuple):
    found: list[Setback]
    unseen: int
    """The queued, delayed and running steps that were not looked at."""
    paused: list[str]
    """The runs that one of the latest actions paused, and that still are."""
    unrestored: int
    """The sessions that have been wanted from the archive for some seconds."""


class StoredBelow(NamedTuple):
    """Steps are RUN:STEP."""

    held: list[str]
    """Parked or uncertain."""
    asking: list[str]
    """For approval or an answer."""
    all_held: int
    """How many are held in the whole tree, for its top run."""


@dataclass(frozen=True)
class SetbackGroup:
    kind: str
    count: int
    example: StepInfo


@dataclass(frozen=True)
class Setbacks:
    setbacks: list[SetbackGroup]
    """By kind and handler, the largest group first."""
    unseen: int
    paused: list[str]
    unrestored: int


class Standing(NamedTuple):
    state: str
    """How it ended, or 'held' for a person, 'unfinished', 'archived' or 'absent'."""
    nano_dollars: int
    unpriced: int
    ended: int
    """0 if it has not."""


class DeclaredSchedule(NamedTuple):
    name: str
    handler: str
    due: int
    last_run: str | None = None


@script("surveys.setbacks")
def _setbacks(*, most: int) -> Call[StoredSetbacks]: ...
@script("surveys.below")
def below(run: str) -> Call[StoredBelow]: ...
@script("surveys.standings")
def _standings(runs: list[str]) -> Call[list[str]]:
    """Each is a line with the fields of a `Standing`, which is quicker to read than a reply with parts."""


@script("surveys.ticks")
def _ticks(*, most: int) -> Call[list[DeclaredSchedule]]: ...


async def setbacks(pipelines: Pipelines) -> Setbacks:
    parts = await pipelines.run_everywhere(_setbacks(most=max(_STEPS_SEEN // len(pipelines), _FEWEST_SEEN)))
    grouped: dict[tuple[str, str], dict[str, Pipeline]] = {}
    for pipeline, part in zip(pipelines, parts, strict=True):
        for kind, handler, ref in part.found:
            grouped.setdefault((kind, handler), {})[ref] = pipeline

    async def described(kind: str, refs: dict[str, Pipeline]) -> list[SetbackGroup]:
        for ref in sorted(refs):  # one may have finished since
            run, _, step = ref.partition(":")
            for stored in await refs[ref].run(run_queries.stored([run], only={run: [step]})):
                if steps := views.run_info(stored).steps:
                    return [SetbackGroup(kind, len(refs), steps[0])]
        return []

    found = await asyncio.gather(*(described(kind, refs) for (kind, _), refs in sorted(grouped.items())))
    return Setbacks(
        sorted((group for each in found for group in each), key=lambda group: -group.count),
        sum(part.unseen for part in parts),
        [run for part in parts for run in part.paused],
        sum(part.unrestored for part in parts),
    )


async def standings(pipeline: Pipeline, parent: str, operation: str, total: int) -> list[Standing]:
    """Of an operation's children, in the order of its inputs."""

    async def of(places: range) -> list[Standing]:
        found: list[Standing] = []
        while rest := places[len(found) : len(found) + _RUNS_PER_CALL]:
            lines = await pipeline.run(_standings([identifiers.child_run_id(parent, operation, at) for at in rest]))
            found += (Standing(s, int(cost), int(n), int(ended)) for s, cost, n, ended in map(str.split, lines))
        return found

    # Two at once, so that Redis and this process do not wait for each other.
    first, second = await asyncio.gather(of(range(total // 2)), of(range(total // 2, total)))
    return first + second


async def declared_schedules(pipelines: Pipelines) -> list[DeclaredSchedule]:
    parts = await pipelines.run_everywhere(_ticks(most=_SCHEDULES))
    return sorted((each for part in parts for each in part), key=lambda each: each.name)
