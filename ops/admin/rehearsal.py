"""Compare the stored runs with an app's code, and predict the effect of deploying it. Read-only."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from perdure.consumers.definitions import app as apps
from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.definitions.target import Target
from perdure.state.common import codec, handlers, identifiers
from perdure.state.common.errors import ArchiveUnavailable, CorruptData
from perdure.state.model import documents
from perdure.state.model.documents import Document, Stored, WrongShape
from perdure.state.model.snapshot import Snapshot, record
from perdure.state.queries import runs as run_queries
from perdure.state.queries import snapshots
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.refusals import NewerSession


@dataclass(frozen=True)
class Hazard:
    """`outcome` is the run's predicted state: 'park', 'fail', 'uncertain' or 'wait'."""

    run_id: str | None
    session_id: str
    step: str | None
    outcome: str
    reason: str


async def rehearse(pipeline: Pipeline, app: apps.App) -> list[Hazard]:
    await app.__perdure__.discover()
    rehearsal, hazards = _Rehearsal(app), list[Hazard]()
    for group in snapshots.in_groups(await run_queries.index(pipeline, "sessions")):
        for found in await asyncio.gather(*(snapshots.read(pipeline, each) for each in group), return_exceptions=True):
            if isinstance(found, Snapshot):
                hazards += await asyncio.to_thread(list, rehearsal.of(found))
            elif not isinstance(
                found, ArchiveUnavailable | NewerSession | CorruptData
            ):  # the store's check reports these
                raise found
    return sorted(hazards, key=lambda hazard: (hazard.run_id or "", hazard.step or ""))


class _Rehearsal:
    def __init__(self, app: apps.App) -> None:
        self._runnables, self._queues = app.__perdure__.runnables, app.__perdure__.queues()
        # Two tools may declare one document differently, and it must suit both.
        self._documents = {
            document
            for target in self._runnables.values()
            if isinstance(target, Target)
            for document in target.tool.docs.values()
            if isinstance(document, Document)
        }

    def of(self, snapshot: Snapshot) -> Iterator[Hazard]:
        name, active = snapshot.name() or snapshot.session, None
        for id, run in snapshot.runs().items():
            if run and "status" not in run:
                active = active or id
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
                yield None, "park", f"The app has no {handlers.parse(handler)}, which the run may yet need."

    def _of_step(self, snapshot: Snapshot, id: str, step: dict[str, Any]) -> tuple[str, str] | None:
        handler, target = handlers.parse(step["handler"]), self._runnables.get(step["handler"])
        if target is None:
            return "park", f"The app has no {handler}."
        if isinstance(target, Target):
            try:
                if target.kind in ("tool", "task"):
                    target.tool.signature.validate(_content(snapshot, id, f"{step['id']}:input"))
            except BadArguments as problem:
                return "fail", f"The stored arguments of the {handler} are not valid: {problem}."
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
