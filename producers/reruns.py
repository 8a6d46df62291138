"""Make a new run that goes on from a step of an earlier one. The coroutines run on the background loop."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

from perdure.producers import action_log
from perdure.producers.service import Service
from perdure.producers.session_service import SessionService
from perdure.state import commands
from perdure.state.commands.client import Submission
from perdure.state.common import checks, codec, identifiers, traces
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.model import views
from perdure.state.model.actions import Note
from perdure.state.model.recorded import Journal
from perdure.state.model.records import Run
from perdure.state.model.reruns import Effect, Plan, Tree, runs_started_by
from perdure.state.model.views import StoredRun
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline

_NAMES_SHOWN = 10
_GUARDS = (" (business key)", " (compensation)", " (not known)")
_INHERITED = ("queue", "principal", "tenant", "metadata", "labels")


class Rerun(NamedTuple):
    id: str
    repeats: list[Effect]
    is_new: bool


async def effects(service: Service, run_id: str, from_step: str | None) -> list[Effect]:
    return (await _plan(service, run_id, from_step))[2]


async def rerun(
    service: Service, run_id: str, from_step: str | None, repeat_effects: bool, key: str | None, note: Note
) -> Rerun:
    checks.optional_text(key, "The key")
    if not isinstance(repeat_effects, bool):
        raise InvalidInput(f"repeat_effects= is {checks.brief(repeat_effects)}: pass True or False.")
    stored, plan, repeats = await _plan(service, run_id, from_step)
    if not repeat_effects and any(each.has_key or each.has_compensation or each.is_unknown for each in repeats):
        raise Conflict(
            f"A rerun of {run_id} could repeat an effect that has a business key or a compensation. It would run "
            f"again: {described(repeats)}. Start from a later step, or pass repeat_effects=True (--repeat-effects)."
        )
    if len(codec.to_json(plan.kept)) > codec.MAX_RESULT_BYTES:
        raise InvalidInput("The steps before that one have over 64 MiB of results, which is more than a rerun keeps.")
    info, record, context = views.run_info(stored), stored.record, codec.decode(stored.context)
    session = info.session_id
    if plan.fork_at:
        # With a key, a second call must come to the same fork.
        named = None if key is None else "fork_" + codec.fingerprint([run_id, from_step or "1", key])[:20]
        source, session = SessionService(service, session), named or session
        with suppress(*[Conflict] * bool(named)):
            session = await source.fork_at(named, *plan.fork_at)
    submission = Submission(
        identifiers.new_run_id(), record["handler"], plan.input, session=session, key=key, kept=plan.kept,
        priority=record.get("priority"), budget=None if "agents_budget" in record else record.get("budget"),
        trace=traces.current(), rerun_of=f"{run_id} {from_step or '1'}",
        **{name: context.get(name) for name in _INHERITED},
    )  # fmt: skip
    new_id = await service.submit(submission)
    if is_new := new_id == submission.run:
        await action_log.record(service, "rerun", note.about(tool=from_step, result=new_id), runs=[run_id, new_id])
    return Rerun(new_id, repeats, is_new)


def described(effects: list[Effect]) -> str:
    counts = Counter((each.name, each.has_key, each.has_compensation, each.is_unknown) for each in effects)
    shown = [
        checks.brief(name) + f" {count:,} times" * (count > 1) + "".join(compress(_GUARDS, guards))
        for (name, *guards), count in sorted(counts.items(), key=lambda each: not any(each[0][1:]))[:_NAMES_SHOWN]
    ]
    return ", ".join(shown) + f", and {len(counts) - _NAMES_SHOWN:,} more" * (len(counts) > _NAMES_SHOWN)


async def _plan(service: Service, run_id: str, from_step: str | None) -> tuple[StoredRun, Plan, list[Effect]]:
    checks.optional_text(from_step, "from_step=")
    run_queries.check_run_id(run_id)
    pipeline = await service.pipelines.of_run(run_id)
    if not (found := await pipeline.run(run_queries.stored([run_id], only={}))):
        raise run_queries.no_such_run(run_id)
    _check(record := found[0].record)
    snapshot = await snapshots.read(pipeline, record["session"])
    children = [child for run, event in snapshot.events(b"") if run == run_id for child in runs_started_by(run, event)]
    journals, ends = await _journals_from(service, pipeline, children), {}
    for child in await pipeline.run(run_queries.stored(children, result=True, only={})):
        info, answer = run_queries.outcome(child)
        # One that was only stopped with its parent, or left behind, runs again.
        if info.ended is not None and child.record.get("cause") != "parent":
            ends[info.id] = [info.id, str(info.status), info.error, answer, child.record["ended"], info.incomplete]
    plan = Tree(run_id, journals, Journal(snapshot), ends).plan(record["handler"], from_step)
    compensated = await pipeline.run(commands.client.compensated(list({a.handler for a in plan.repeats if a.handler})))
    repeats = [
        Effect(a.run, a.step, a.name, a.has_key, a.undoable or a.handler in compensated, a.is_unknown)
        for a in plan.repeats
    ]
    return found[0], plan, repeats


async def _journals_from(service: Service, pipeline: Pipeline, runs: list[str]) -> dict[str, Journal]:
    """Of these runs, and of all that they have started, by session."""
    journals, waiting = dict[str, Journal](), [(pipeline, run) for run in runs]
    while waiting:
        group, waiting[-snapshots.AT_ONCE :] = waiting[-snapshots.AT_ONCE :], []
        found = await asyncio.gather(*(snapshots.read(home, identifiers.opaque(run)) for home, run in group))
        for (home, run), snapshot in zip(group, found, strict=True):
            if snapshot.exists:
                journals[snapshot.session] = Journal(snapshot)
            elif (other := await service.pipelines.of_run(run)) is not home:  # a move parts it from its starter
                waiting.append((other, run))
            own = (event for whose, event in snapshot.events(b"") if whose == run)
            waiting += [(home, child) for event in own for child in runs_started_by(run, event)]
    return journals


def _check(record: Run) -> None:
    run = record["id"]
    if other := record.get("root", record.get("joined")):
        raise Conflict(f"Run {run} is part of {other}. Rerun that one.")
    if not record["handler"].startswith(("agent:", "task:")):
        raise Conflict(f"Run {run} was started by perdure itself, so it cannot be rerun.")
    if "status" not in record:
        raise Conflict(f"Run {run} has not ended, so its steps could run twice. Wait for it, or cancel it.")
    if record.get("undone"):
        raise Conflict(f"Run {run} was compensated, so what it did no longer stands. Submit it anew.")
