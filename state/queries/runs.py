"""Read runs and journals."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any, Literal, NamedTuple

from perdure.state.common import identifiers
from perdure.state.common.checks import brief
from perdure.state.common.errors import CorruptData, NotFound
from perdure.state.common.paging import check_cursor
from perdure.state.model import attachments, views
from perdure.state.model.events import Entry, StoredEntry, Unreadable, parse_entry
from perdure.state.model.views import RunInfo, StoredRun
from perdure.state.redis.pipeline import Pipeline, Pipelines
from perdure.state.redis.scripts import Call, script

_RUNS_PER_CALL = 200


class Span(NamedTuple):
    """Where a run's entries lie: the opaque session, its first entry and, once it has ended, its last."""

    session: str
    first: str
    last: str | None


@script("queries.runs")
def _runs(
    runs: list[str], *, result: bool, inputs: bool, only: dict[str, list[str]] | None, cursor: str | None
) -> Call[list[StoredRun | None]]:
    """With `result` it reads their markers, and with `inputs` their steps' inputs. `only` names the steps to read, by
    run. `cursor` is for a later page of one run's steps."""


def stored(
    ids: list[str], *, result: bool = False, inputs: bool = False, only: dict[str, list[str]] | None = None
) -> Call[list[StoredRun]]:
    """Those of the runs that exist, with all their steps, in as many calls as that takes."""
    found: list[StoredRun] = []
    waiting = ids[::-1]

    def ask(runs: list[str], cursor: str | None = None) -> Call[list[StoredRun | None]]:
        return _runs(runs, result=result, inputs=inputs, only=only, cursor=cursor)

    def with_runs(page: list[StoredRun | None]) -> list[StoredRun] | Call[list[StoredRun]]:
        del waiting[len(waiting) - len(page) :]
        found.extend(filter(None, page))
        return go_on(len(found) - sum(map(bool, page)))

    def go_on(first: int) -> list[StoredRun] | Call[list[StoredRun]]:
        def with_steps(page: list[StoredRun | None]) -> list[StoredRun] | Call[list[StoredRun]]:
            (later,), steps = page, found[at].steps
            steps.extend(later.steps if later else ())
            found[at] = (later or found[at])._replace(steps=steps, cursor=later.cursor if later else "0")
            return go_on(at)

        at = next((place for place in range(first, len(found)) if found[place].cursor != "0"), -1)
        if at >= 0:
            return ask([found[at].record["id"]], found[at].cursor).then(with_steps)
        return ask(waiting[: -_RUNS_PER_CALL - 1 : -1]).then(with_runs) if waiting else found

    return ask(ids[:_RUNS_PER_CALL]).then(with_runs)


def runs(ids: list[str], *, inputs: bool = False) -> Call[list[RunInfo]]:
    return stored(ids, inputs=inputs).then(lambda found: list(map(views.run_info, found)))


def _one(run_id: str, **options: Any) -> Call[StoredRun]:
    def only(found: list[StoredRun]) -> StoredRun:
        if not found:
            raise no_such_run(run_id)
        return found[0]

    check_run_id(run_id)
    return stored([run_id], **options).then(only)


def run(run_id: str, *, result: bool = False, inputs: bool = False) -> Call[tuple[RunInfo, Any]]:
    """A run and, if asked for and it is done, its answer."""
    return _one(run_id, result=result, inputs=inputs).then(lambda found: outcome(found, with_answer=result))


def outcome(found: StoredRun, *, with_answer: bool = True) -> tuple[RunInfo, Any]:
    info = views.run_info(found)
    has_answer = with_answer and info.status == "done"
    return info, _answer(info.id, found.record["handler"], found.marker, found.result) if has_answer else None


def journal_of(run_id: str) -> Call[Span]:
    return _one(run_id, only={}).then(
        lambda run: Span(run.record["session"], run.record["first"], run.record.get("last"))
    )


class Result(NamedTuple):
    state: Literal["done", "going", "unclear"]
    """It is unclear if only the whole run can tell."""
    handler: str = ""
    marker: bytes = b""
    result: bytes = b""


@script("queries.result")
def _result(run: str) -> Call[Result]: ...


def result(run_id: str) -> Call[tuple[str, Any]]:
    """Its state and, if it is done, its answer."""
    check_run_id(run_id)
    return _result(run_id).then(
        lambda r: (r.state, _answer(run_id, r.handler, r.marker, r.result) if r.state == "done" else None)
    )


@script("queries.is_unfinished")
def is_unfinished(run: str) -> Call[bool]: ...


def check_run_id(run_id: object) -> None:
    if not identifiers.is_run_id(run_id):
        raise no_such_run(run_id)


def no_such_run(run_id: object) -> NotFound:
    return NotFound(f"There is no run {brief(run_id)} here. Check the id, the URL and the namespace.")


Index = Literal["active", "holders", "sessions", "moves", "session", "owned", "forks", "keys", "attention"]
"""Unfinished runs, worker processes, all sessions, or the archive's unsettled moves. Or, `of` a hash: that session's
active run, the sessions of that principal's runs, or that principal's forks. Or the names of the keys `of` a kind.
Or, `of` a top run, its descendants' steps that need a person, as RUN:STEP."""


class IndexPage(NamedTuple):
    cursor: str
    """'0' at the end."""
    ids: list[str]


@script("queries.index")
def _index(*, index: Index, of: str, cursor: str) -> Call[IndexPage]: ...


async def index(pipeline: Pipeline, name: Index, *, of: str = "") -> list[str]:
    found, cursor = dict[str, None](), None
    while cursor != "0":
        cursor, ids = await pipeline.run(_index(index=name, of=of, cursor=cursor or "0"))
        found.update(dict.fromkeys(ids))
    return list(found)


async def unfinished_runs(pipelines: Pipelines) -> list[RunInfo]:
    """Oldest first."""

    async def of(pipeline: Pipeline) -> list[RunInfo]:
        return await pipeline.run(runs(await index(pipeline, "active")))

    found = [info for own in await asyncio.gather(*map(of, pipelines)) for info in own]
    return sorted((info for info in found if info.ended is None), key=lambda info: info.accepted)


class JournalPage(NamedTuple):
    entries: list[StoredEntry]
    more: bool


@script("queries.journal")
def _journal(
    session: str, *, since: str, last: str | None = None, count: int = 500, whole: bool = False, files: bool = False
) -> Call[JournalPage]:
    """`since` is an id, with '(' to leave it out, or '-'. `whole` also loads results that have an excerpt, and
    `files` those of them that hold files."""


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
    page = await pipeline.run(_journal(span.session, since=since, last=span.last, count=count))
    entries = [parse_entry(each, whole=False) for each in page.entries]
    return [entry for entry in entries if _is_of(entry, run_id)], entries[-1].id if entries else after, page.more


async def journal_page(pipeline: Pipeline, session: str, since: str, count: int) -> tuple[list[Entry], bool]:
    """A session's next entries, with their files, and whether there may be more."""
    page = await pipeline.run(_journal(session, since=since, count=count, files=True))
    return [parse_entry(each, whole=False, files=True) for each in page.entries], page.more


async def entry(pipeline: Pipeline, session: str, entry_id: str) -> Entry | None:
    page = await pipeline.run(_journal(session, since=entry_id, last=entry_id, count=1))
    return parse_entry(page.entries[0], whole=False) if page.entries else None


async def journal(
    pipeline: Pipeline,
    session: str,
    *,
    since: str | None = None,
    last: str | None = None,
    whole: bool = False,
    files: bool = False,
) -> AsyncIterator[Entry]:
    """A session's entries, from the one with the id `since` on. `session` is the opaque form of its id."""
    more = True
    while more:
        entries, more = await pipeline.run(_journal(session, since=since or "-", last=last, whole=whole, files=files))
        for each in entries:
            yield parse_entry(each, whole=whole, files=files)
            since = f"({each.id.decode()}"


def _answer(run_id: str, handler: str, marker: bytes, result: bytes) -> Any:
    try:
        value = attachments.decode(result, json.loads(marker))
        return value["answer"] if handler.startswith("agent:") else value
    except (ValueError, KeyError, TypeError, CorruptData):
        raise CorruptData(f"Run {run_id} is done, but its result is corrupt. Run `perdure doctor`.") from None


def _is_of(entry: Entry, run_id: str) -> bool:
    return entry.run == run_id or (isinstance(entry.event, Unreadable) and not identifiers.is_run_id(entry.run))


@script("queries.unfinished")
def unfinished(steps: list[str]) -> Call[list[str]]:
    """Each is RUN:STEP."""
