"""Ask the reconcilers whether a run's finished effects still hold. Workers do it, since they have the code."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from perdure.producers.service import Service
from perdure.state.commands.client import Submission
from perdure.state.common import handlers, identifiers
from perdure.state.common.errors import NotFound, RunError
from perdure.state.model import step_ids
from perdure.state.model.actions import Note
from perdure.state.model.events import Input, Intent, Marker, Spawned
from perdure.state.model.exchanges import Turn
from perdure.state.model.views import RunInfo
from perdure.state.queries import runs as run_queries
from perdure.state.redis import partitions
from perdure.state.redis.pipeline import Pipeline


@dataclass(frozen=True)
class EffectCheck:
    """A reconciler's current verdict on one finished call."""

    run_id: str
    step: str
    tool: str
    arguments: Any
    verdict: str
    """'holds', 'missing', 'unknown', 'undone' (by compensation) or 'unchecked' (it has no reconciler)."""
    detail: str | None = None


@dataclass
class _Effect:
    run: str
    step: str
    handler: str
    arguments: Any
    key: str
    never: bool
    uncheckable: str | None


async def verify(service: Service, run_id: str, timeout: float, queue: str | None) -> list[EffectCheck]:
    info, undone = await service.info(run_id), set[str]()
    effects = [effect async for effect in _effects(await service.pipelines.of_run(run_id), run_id, undone)]

    async def check(effect: _Effect) -> EffectCheck | None:
        if f"{effect.run}:{effect.step}" in undone:
            found = {"verdict": "undone"}
        elif effect.uncheckable:
            found = {"verdict": "unchecked", "detail": effect.uncheckable}
        else:
            found = await _ask(service, info, effect, timeout, queue)
        if found["verdict"] == "unchecked" and not effect.never:
            return None
        return EffectCheck(effect.run, effect.step, handlers.parse(effect.handler).name, effect.arguments, **found)

    return list(filter(None, await asyncio.gather(*map(check, effects))))


async def _ask(service: Service, run: RunInfo, effect: _Effect, timeout: float, queue: str | None) -> dict[str, str]:
    subject = {
        "arguments": effect.arguments,
        "idempotency_key": effect.key,
        "run_id": effect.run,
        "session_id": run.session_id,
    }
    pipeline = await service.pipelines.of_run(run.id)
    checking = await service.submit(
        Submission(
            partitions.new_id(pipeline.partition, len(service.pipelines)),
            handlers.companion("check", effect.handler),
            subject,
            queue=queue,
            principal=run.principal,
            metadata=run.metadata,
            part_of=(await pipeline.run(run_queries.journal_of(run.id))).session,
            deadline_in=timeout + 1,  # so that a check which nobody waits for does not linger
        )
    )
    try:
        return dict(await service.result(checking, timeout))
    except RunError as error:
        await service.cancel(checking, False, Note(reason="perdure verify gave up"))
        return {"verdict": "unknown", "detail": error.reason}


async def _effects(pipeline: Pipeline, run_id: str, undone: set[str]) -> AsyncIterator[_Effect]:
    """The successful calls of the run and its descendants. Adds the compensated calls to `undone`."""
    arguments: dict[str, Any] = {}
    intents: dict[str, Intent] = {}
    children: list[str] = []
    async for entry in run_queries.run_journal(pipeline, run_id):
        event = entry.event
        if isinstance(event, Input) and event.handler.startswith("task:"):
            arguments["1"] = entry.data
        elif isinstance(event, Intent) and event.mode is None:
            intents[event.step] = event
            arguments[event.step] = arguments.get(event.step) if entry.data is None else entry.data
        elif isinstance(event, Spawned):
            children += identifiers.child_run_ids(run_id, event.step, event.total)
        elif isinstance(event, Marker) and event.ok and event.step in intents and not event.reused:
            intent, step = intents[event.step], event.step
            kind, place = handlers.parse(intent.handler).kind, step_ids.place_of(step)
            if event.undoes:
                undone.add(event.undoes)
            elif kind == "agent" and place and not event.harness:
                calls = enumerate(Turn(entry.data).calls(), 1)
                arguments |= {step_ids.call_of(step, number): call.arguments for number, call in calls}
            elif kind in ("tool", "task") and not (place and place.approval):
                key, why = event.acts_as or f"{run_id}:{step}", None
                if intent.own:
                    why = "a harness's own tool has no reconciler"
                elif step.count(".") > (kind == "tool"):
                    why = "a ctx.step's reconciler exists only while its tool runs"
                yield _Effect(run_id, step, intent.handler, arguments[step], key, intent.replay == "never", why)
    for child in children:
        try:
            async for effect in _effects(pipeline, child, undone):
                yield effect
        except NotFound:
            continue  # its turn in a map has not come
