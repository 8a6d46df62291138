"""Reading runs, journals and counts. Nothing here writes."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from perdure.state import codec, keys, views
from perdure.state.checks import brief
from perdure.state.errors import CorruptData, NotFound
from perdure.state.events import Entry, Unreadable, parse_entry
from perdure.state.pipeline import Pipeline
from perdure.state.scripts import Call
from perdure.state.views import Approval, RunInfo

_RUNS_PER_CALL = 200


@dataclass(frozen=True)
class QueueInfo:
    name: str
    queued: int
    delayed: int
    running: int
    workers: int


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    processes: int
    running: int
    queues: tuple[str, ...]


@dataclass(frozen=True)
class Overview:
    """A namespace at one moment: unfinished runs, steps that need a person, queues and workers."""

    pending: int
    parked: int
    uncertain: int
    approvals: int
    queues: tuple[QueueInfo, ...]
    workers: tuple[WorkerInfo, ...]


def runs(ids: list[str], *, inputs: bool = False) -> Call[list[RunInfo]]:
    return Call("read_runs", lambda reply: [views.run_info(run) for run in reply if run], runs=ids, inputs=inputs)


def run(run_id: str, *, result: bool = False, inputs: bool = False) -> Call[tuple[RunInfo, Any]]:
    """A run and, if asked for and it is done, its answer."""

    def parse(reply: list[Any]) -> tuple[RunInfo, Any]:
        if not reply[0]:
            raise no_such_run(run_id)
        info = views.run_info(reply[0])
        return info, _answer(info, reply[0]) if result and info.status == "done" else None

    check_run_id(run_id)
    return Call("read_runs", parse, runs=[run_id], result=result, inputs=inputs)


def outcomes(ids: list[str]) -> Call[list[tuple[RunInfo, Any]]]:
    """Runs that have ended, each with its answer if it has one."""

    def parse(reply: list[Any]) -> list[tuple[RunInfo, Any]]:
        if not all(reply):
            raise CorruptData("a child run is missing")
        infos = [views.run_info(run) for run in reply]
        return [(i, _answer(i, run) if i.status == "done" else None) for i, run in zip(infos, reply, strict=True)]

    return Call("read_runs", parse, runs=ids, result=True)


def journal_of(run_id: str) -> Call[tuple[str, str]]:
    """The opaque session whose journal has the run, and the run's first entry."""

    def parse(reply: list[Any]) -> tuple[str, str]:
        if not reply[0]:
            raise no_such_run(run_id)
        record = json.loads(reply[0][0])
        return record["session"], record["first"]

    check_run_id(run_id)
    return Call("read_runs", parse, runs=[run_id])


def check_run_id(run_id: object) -> None:
    if not keys.is_run_id(run_id):
        raise no_such_run(run_id)


def no_such_run(run_id: object) -> NotFound:
    return NotFound(f"There is no run {brief(run_id)} here. Check the id, the URL and the namespace.")


def overview() -> Call[Overview]:
    return Call("read_overview", _overview)


async def index(pipeline: Pipeline, name: str, *, session: str | None = None) -> list[str]:
    """The ids in one of the indexes that read_index.lua lists."""
    found: dict[bytes, None] = {}
    cursor = "0"
    while True:
        following, ids = await pipeline.run(Call("read_index", tuple, index=name, cursor=cursor, session=session))
        found.update(dict.fromkeys(ids))
        if (cursor := following.decode()) == "0":
            return [identifier.decode() for identifier in found]


async def indexed_runs(pipeline: Pipeline, name: str, *, inputs: bool = False) -> list[RunInfo]:
    """The unfinished runs in an index, oldest first."""
    ids = await index(pipeline, name)
    found: list[RunInfo] = []
    for start in range(0, len(ids), _RUNS_PER_CALL):
        found += await pipeline.run(runs(ids[start : start + _RUNS_PER_CALL], inputs=inputs))
    return sorted((info for info in found if info.ended is None), key=lambda info: info.accepted)


async def approvals(pipeline: Pipeline) -> list[Approval]:
    ids = await index(pipeline, "approvals")
    found: list[Approval] = []
    for start in range(0, len(ids), _RUNS_PER_CALL):
        reply: list[Any] = await pipeline.run(
            Call("read_runs", list, runs=ids[start : start + _RUNS_PER_CALL], inputs=True)
        )
        found += [approval for run in reply if run for approval in views.approvals(run)]
    return sorted(found, key=lambda approval: (approval.asked, approval.id))


async def run_journal(pipeline: Pipeline, run_id: str, *, whole: bool = False) -> AsyncIterator[Entry]:
    """A run's entries, and the unreadable ones among them that name no run."""
    session, first = await pipeline.run(journal_of(run_id))
    async for entry in journal(pipeline, session, since=first, whole=whole):
        if entry.run == run_id or (isinstance(entry.event, Unreadable) and not keys.is_run_id(entry.run)):
            yield entry


async def entry(pipeline: Pipeline, session: str, entry_id: str) -> Entry | None:
    _, entries = await pipeline.run(Call("read_journal", tuple, session=session, since=entry_id, count=1))
    return parse_entry(entries[0], whole=False) if entries and entries[0][0].decode() == entry_id else None


async def journal(
    pipeline: Pipeline, session: str, *, since: str | None = None, whole: bool = False
) -> AsyncIterator[Entry]:
    """A session's entries, from the one with the id `since` on. `session` is the opaque form of its id."""
    skip = 0
    while True:
        more, entries = await pipeline.run(
            Call("read_journal", tuple, session=session, since=since or "-", whole=whole)
        )
        for fields in entries[skip:]:
            yield parse_entry(fields, whole=whole)
        if not more:
            return
        since, skip = entries[-1][0].decode(), 1


def _answer(info: RunInfo, reply: list[Any]) -> Any:
    marker, result = (reply[8] or reply)[5:7]
    try:
        value = codec.decode(result, json.loads(marker)["hash"])
        return value["answer"] if info.kind == "agent" else value
    except (ValueError, KeyError, TypeError, CorruptData):
        raise CorruptData(f"Run {info.id} is done, but its result is corrupt. Run `perdure doctor`.") from None


def _overview(reply: list[Any]) -> Overview:
    processes: dict[str, list[tuple[int, list[bytes]]]] = {}
    for worker, running, served in reply[4]:
        processes.setdefault(worker.decode(), []).append((running, served))
    workers = tuple(
        WorkerInfo(name, len(own), sum(running for running, _ in own), tuple(sorted(q.decode() for q in own[0][1])))
        for name, own in sorted(processes.items())
    )
    queues = []
    for name, queued, delayed, running in sorted(reply[3]):
        base, _, lane = name.decode().partition(".")
        if not lane or queued or running:
            queues.append(QueueInfo(name.decode(), queued, delayed, running, sum(base in w.queues for w in workers)))
    return Overview(reply[0], reply[1], reply[2], reply[5], tuple(queues), workers)
