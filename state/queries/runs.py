"""Reading runs and journals. Nothing here writes."""

import json
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from perdure.state.common import codec, identifiers
from perdure.state.common.checks import brief
from perdure.state.common.errors import CorruptData, NotFound
from perdure.state.common.paging import check_cursor
from perdure.state.model import views
from perdure.state.model.events import Entry, Unreadable, parse_entry
from perdure.state.model.views import RunInfo
from perdure.state.redis.pipeline import Pipeline
from perdure.state.redis.scripts import Call

_RUNS_PER_CALL = 200


class Span(NamedTuple):
    """Where a run's entries lie: the opaque session, its first entry and, once it has ended, its last."""

    session: str
    first: str
    last: str | None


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


def result(run_id: str) -> Call[tuple[str, Any]]:
    """('done', its answer), ('going', None), or ('unclear', None) if only `run` can tell."""

    def parse(reply: list[bytes]) -> tuple[str, Any]:
        if len(reply) < 3:
            return "unclear" if reply else "going", None
        return "done", _decode_answer(run_id, reply[0].startswith(b"agent:"), reply[1], reply[2])

    check_run_id(run_id)
    return Call("read_result", parse, run=run_id)


def outcomes(ids: list[str], *, may_be_gone: bool = False) -> Call[list[tuple[RunInfo, Any]]]:
    """Runs that have ended, each with its answer if it has one."""

    def parse(reply: list[Any]) -> list[tuple[RunInfo, Any]]:
        if not all(reply) and not may_be_gone:
            raise CorruptData("a child run is missing")
        reply = list(filter(None, reply))
        infos = [views.run_info(run) for run in reply]
        return [(i, _answer(i, run) if i.status == "done" else None) for i, run in zip(infos, reply, strict=True)]

    return Call("read_runs", parse, runs=ids, result=True)


def journal_of(run_id: str) -> Call[Span]:
    def parse(reply: list[Any]) -> Span:
        if not reply[0]:
            raise no_such_run(run_id)
        record = json.loads(reply[0][0])
        return Span(record["session"], record["first"], record.get("last"))

    check_run_id(run_id)
    return Call("read_runs", parse, runs=[run_id])


def check_run_id(run_id: object) -> None:
    if not identifiers.is_run_id(run_id):
        raise no_such_run(run_id)


def no_such_run(run_id: object) -> NotFound:
    return NotFound(f"There is no run {brief(run_id)} here. Check the id, the URL and the namespace.")


async def index(pipeline: Pipeline, name: str, *, session: str | None = None) -> list[str]:
    """The ids in one of the indexes that read_index.lua lists."""
    found: dict[bytes, None] = {}
    cursor = "0"
    while True:
        following, ids = await pipeline.run(Call("read_index", tuple, index=name, cursor=cursor, session=session))
        found.update(dict.fromkeys(ids))
        if (cursor := following.decode()) == "0":
            return [identifier.decode() for identifier in found]


async def unfinished_runs(pipeline: Pipeline) -> list[RunInfo]:
    """Oldest first."""
    ids = await index(pipeline, "active")
    found: list[RunInfo] = []
    for start in range(0, len(ids), _RUNS_PER_CALL):
        found += await pipeline.run(runs(ids[start : start + _RUNS_PER_CALL]))
    return sorted((info for info in found if info.ended is None), key=lambda info: info.accepted)


async def run_journal(pipeline: Pipeline, run_id: str, *, whole: bool = False) -> AsyncIterator[Entry]:
    """A run's entries, and the unreadable ones among them that name no run."""
    span = await pipeline.run(journal_of(run_id))
    async for entry in journal(pipeline, span.session, since=span.first, last=span.last, whole=whole):
        if _is_of(entry, run_id):
            yield entry


async def run_journal_page(
    pipeline: Pipeline, run_id: str, after: str | None, count: int
) -> tuple[list[Entry], str | None, bool]:
    """A run's entries among its session's next `count`, the last entry looked at, and whether there may be more."""
    span = await pipeline.run(journal_of(run_id))
    check_cursor(after, r"[0-9]{1,18}-[0-9]{1,18}")
    since = span.first if after is None else f"({after}"
    more, page = await pipeline.run(
        Call("read_journal", tuple, session=span.session, since=since, last=span.last, count=count)
    )
    entries = [parse_entry(fields, whole=False) for fields in page]
    return [entry for entry in entries if _is_of(entry, run_id)], entries[-1].id if entries else after, bool(more)


async def entry(pipeline: Pipeline, session: str, entry_id: str) -> Entry | None:
    _, entries = await pipeline.run(Call("read_journal", tuple, session=session, since=entry_id, count=1))
    return parse_entry(entries[0], whole=False) if entries and entries[0][0].decode() == entry_id else None


async def journal(
    pipeline: Pipeline, session: str, *, since: str | None = None, last: str | None = None, whole: bool = False
) -> AsyncIterator[Entry]:
    """A session's entries, from the one with the id `since` on. `session` is the opaque form of its id."""
    skip = 0
    while True:
        more, entries = await pipeline.run(
            Call("read_journal", tuple, session=session, since=since or "-", last=last, whole=whole)
        )
        for fields in entries[skip:]:
            yield parse_entry(fields, whole=whole)
        if not more:
            return
        since, skip = entries[-1][0].decode(), 1


def _answer(info: RunInfo, reply: list[Any]) -> Any:
    return _decode_answer(info.id, info.kind == "agent", *(reply[8] or reply)[5:7])


def _decode_answer(run_id: str, of_agent: bool, marker: bytes, result: bytes) -> Any:
    try:
        value = codec.decode(result, json.loads(marker)["hash"])
        return value["answer"] if of_agent else value
    except (ValueError, KeyError, TypeError, CorruptData):
        raise CorruptData(f"Run {run_id} is done, but its result is corrupt. Run `perdure doctor`.") from None


def _is_of(entry: Entry, run_id: str) -> bool:
    return entry.run == run_id or (isinstance(entry.event, Unreadable) and not identifiers.is_run_id(entry.run))
