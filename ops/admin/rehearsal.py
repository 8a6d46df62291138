"""Compare the stored runs with an app's code, and predict the effect of deploying it. Read-only."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.consumers.errors import Transient
from perdure.consumers.harnesses.base import BaseHarness
from perdure.consumers.worker.startup import lifespan
from perdure.ops.admin.replaying import Replayer, StoredCall, finished_calls
from perdure.state.common import codec, handlers, identifiers
from perdure.state.common.errors import ArchiveUnavailable, CorruptData, InvalidInput
from perdure.state.common.redaction import error_text
from perdure.state.lifecycle import import_lines
from perdure.state.lifecycle.import_seeds import ImportedSeeds
from perdure.state.model import documents
from perdure.state.model.documents import Document, Stored, WrongShape
from perdure.state.model.recorded import Journal
from perdure.state.model.snapshot import Snapshot, record
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.refusals import NewerSession


@dataclass(frozen=True)
class Hazard:
    """`outcome` is the run's predicted state: 'park', 'fail', 'uncertain' or 'wait'.

    `testing.replay` also gives 'start', for a step that is new at a point which the run has passed, and 'unknown'.
    `doctor` has those among its warnings.
    """

    run_id: str | None
    session_id: str
    step: str | None
    outcome: str
    reason: str


async def rehearse(pipelines: Pipelines, app: apps.App) -> list[Hazard]:
    """The app's code gets an event loop of its own, so that it cannot hold up the process's clients."""
    loop = asyncio.get_running_loop()
    sessions: dict[str, Pipeline] = {
        session: pipeline for pipeline in pipelines for session in await run_queries.index(pipeline, "sessions")
    }

    async def read(session: str) -> Snapshot:
        pipeline = sessions.get(session, pipelines.first)  # a child that has not started is nowhere
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(snapshots.read(pipeline, session), loop))

    async def of_session(rehearsal: _Rehearsal, session: str) -> list[Hazard]:
        with suppress(ArchiveUnavailable, NewerSession, CorruptData):  # the store's check reports these
            return await rehearsal.of(await read(session))
        return []

    async def of_all() -> list[Hazard]:
        await _list_tools(app)
        async with aclosing(Replayer(app, read)) as replayer:
            rehearsal, hazards = _Rehearsal(app, replayer), list[Hazard]()
            for group in snapshots.in_groups(list(sessions)):
                hazards += chain(*await asyncio.gather(*(of_session(rehearsal, session) for session in group)))
            return _in_order(hazards)

    return await asyncio.to_thread(asyncio.run, of_all())


def rehearse_export(app: apps.App, file: IO[bytes]) -> list[Hazard]:
    tree: dict[str, Snapshot] = {}

    async def read(session: str) -> Snapshot:
        return tree.get(session) or Snapshot(session)

    async def of_all() -> list[Hazard]:
        await _list_tools(app)
        async with aclosing(Replayer(app, read)) as replayer:
            rehearsal, hazards = _Rehearsal(app, replayer, with_ended=True), list[Hazard]()
            for _, parsed in import_lines.trees(file, seeds):
                tree.clear()
                tree.update({each.snapshot.session: each.snapshot for each in parsed})
                for snapshot in tree.values():
                    hazards += await rehearsal.of(snapshot)
        if not (hazards or rehearsal.has_checked):
            raise InvalidInput(
                "The export has no unfinished run, and no call of a workflow that this app has, so nothing was "
                "checked. Export a session in which one has run."
            )
        return _in_order(hazards)

    with closing(ImportedSeeds()) as seeds:
        return asyncio.run(of_all())


async def _list_tools(app: apps.App) -> None:
    """The app's lifespan is entered only if a server's `headers=` reads `ctx.deps`."""
    registry, needs_deps = app.__perdure__, "it reads ctx.deps"

    def not_yet() -> None:
        if app.lifespan:
            raise Transient(needs_deps)

    await registry.discover(not_yet)
    if waiting := [server for server, why in registry.unlisted.items() if why.endswith(needs_deps)]:
        async with AsyncExitStack() as stack:
            try:
                deps = await stack.enter_async_context(lifespan(app))
            except Exception as error:
                for server in waiting:
                    registry.unlisted[server] += f", and the app's lifespan failed: {error_text(error)}"
            else:
                await registry.discover(lambda: deps)


def _in_order(hazards: list[Hazard]) -> list[Hazard]:
    return sorted(hazards, key=lambda hazard: (hazard.run_id or "", hazard.step or ""))


class _Rehearsal:
    def __init__(self, app: apps.App, replayer: Replayer, *, with_ended: bool = False) -> None:
        self._replayer, self._with_ended, self.has_checked = replayer, with_ended, False
        self._runnables, self._queues = app.__perdure__.runnables, app.__perdure__.queues()
        self._awaited = {each["agent"]: each["server"] for each in app.__perdure__.awaited()}
        # Two tools may declare one document differently, and it must suit both.
        self._documents = {
            document
            for target in self._runnables.values()
            if isinstance(target, Target | BaseHarness)
            for document in (target.tool if isinstance(target, Target) else target).docs.values()
            if isinstance(document, Document)
        }

    async def of(self, snapshot: Snapshot) -> list[Hazard]:
        hazards, name = list(self._of_records(snapshot)), snapshot.name() or snapshot.session
        known = {(hazard.run_id, hazard.step) for hazard in hazards if hazard.outcome != "wait"}
        for call in self._workflows(snapshot):
            if (call.run, call.step) in known:
                continue
            if self._replayer.can_replay(call):
                self.has_checked = True
                if found := await self._replayer.replay(call):
                    hazards.append(Hazard(call.run, name, call.step, found[0], f"{found[1][0].upper()}{found[1][1:]}."))
            elif isinstance(self._runnables.get(call.handler), Target) and not self._with_ended:
                why = (
                    f"The {handlers.parse(call.handler)} has stored steps, and cannot be replayed. "
                    'Only an async replay="safe" tool that takes a Context can be.'
                )
                hazards.append(Hazard(call.run, name, call.step, "unknown", why))
        return hazards

    def _workflows(self, snapshot: Snapshot) -> Iterator[StoredCall]:
        journal = Journal(snapshot) if self._with_ended else None
        for id, run in snapshot.runs().items():
            for step in snapshot.steps(id) if self._with_ended or "status" not in run else ():
                if step.get("inner") and ("stop" not in run or "undoes" in step):
                    journal = journal or Journal(snapshot)
                    yield StoredCall(
                        journal, id, step["id"], step["handler"], _content(snapshot, id, f"{step['id']}:input")
                    )
        if journal and self._with_ended:
            yield from finished_calls(journal)

    def _of_records(self, snapshot: Snapshot) -> Iterator[Hazard]:
        name, active = snapshot.name() or snapshot.session, None
        for id, run in snapshot.runs().items():
            if run and "status" not in run:
                active, self.has_checked = active or id, True
                yield from (Hazard(id, name, *found) for found in self._of_run(snapshot, id, run))
        for field, payload in snapshot.own("docs").items():
            try:
                for document in self._documents if b":" not in field else ():
                    if identifiers.opaque(document.name).encode() == field:
                        documents.load(document, Stored.read(payload, None))
            except (WrongShape, CorruptData) as error:
                yield Hazard(active, name, None, "park", str(error))

    def _of_run(self, snapshot: Snapshot, id: str, run: dict[str, Any]) -> Iterator[tuple[str | None, str, str]]:
        steps = [step for step in snapshot.steps(id) if "handler" in step and "parent" not in step]
        for step in steps:
            if found := self._of_step(snapshot, id, step):
                yield step["id"], *found
        memos = (
            record(memo) for step in steps for memo in snapshot.hashes.get(f"inner:{id}:{step['id']}", {}).values()
        )
        later = [run.get("next", {}), *(memo for memo in memos if memo.get("started", 0) < memo.get("total", 0))]
        later += map(record, snapshot.lists.get(f"undo:{id}", ()))
        for handler in dict.fromkeys(each["handler"] for each in later if "handler" in each):
            if handler not in self._runnables:
                yield None, *self._missing(handlers.parse(handler), ", which the run may yet need")

    def _missing(self, handler: handlers.Handler, more: str = "") -> tuple[str, str]:
        if server := self._awaited.get(handler.agent or ""):
            return "unknown", f"The {handler} may be the MCP server {server}'s, whose tools could not be listed."
        return "park", f"The app has no {handler}{more}."

    def _of_step(self, snapshot: Snapshot, id: str, step: dict[str, Any]) -> tuple[str, str] | None:
        handler, target = handlers.parse(step["handler"]), self._runnables.get(step["handler"])
        if target is None:
            return self._missing(handler)
        if isinstance(target, Target):
            try:
                if target.kind in ("tool", "task"):
                    target.tool.signature.validate(_content(snapshot, id, f"{step['id']}:input"))
            except BadArguments as problem:
                outcome = "park" if step.get("inner") else "fail"
                return outcome, f"The stored arguments of the {handler} are not valid: {problem}."
            replayed = step.get("cut") or (step["place"] == "running" and step.get("replay") == "safe")
            if target.tool.replay == "never" and replayed and not step.get("mode") and "doubted" not in step:
                return "uncertain", f'The {handler} has started as replay="safe", and is now "never".'
            if step.get("mode") == "reconcile" and target.reconcile is None:
                return "uncertain", f"The {handler} no longer has the reconciler that this call waits for."
        if step["queue"] not in self._queues and not step.get("unrouted"):
            return "wait", f"The app does not declare the queue {step['queue']!r}, so a worker needs it in --queues."
        return None


def _content(snapshot: Snapshot, run_id: str, field: str) -> Any:
    try:
        return codec.decode(snapshot.whole(snapshot.hashes.get(f"run:{run_id}", {}).get(field.encode(), b"")))
    except CorruptData:
        return None
