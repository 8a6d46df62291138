"""Read as much of a journal as a fold needs."""

from perdure.state.common.errors import CorruptData
from perdure.state.model.events import Checkpoint, Input, StoredEntry, parse_entry
from perdure.state.model.exchanges import prompt_chars
from perdure.state.model.history import History, opening
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline


async def fold(pipeline: Pipeline, session: str, checkpoint: str | None, *, until: str | None = None) -> History:
    """From a checkpoint on, or from the start. `until` is the last entry to take."""
    start = await run_queries.entry(pipeline, session, checkpoint) if checkpoint else None
    if checkpoint and not (start and isinstance(start.event, Checkpoint)):
        raise CorruptData("the session's summary cannot be read: reset the session")
    history = History(start)
    if not await catch_up(pipeline, session, history, until=until):
        raise CorruptData("journal entries of this session are missing")
    return history


async def catch_up(
    pipeline: Pipeline,
    session: str,
    history: History,
    *,
    until: str | None = None,
    tail: list[StoredEntry] | None = None,
) -> bool:
    """False if the journal no longer has the last entry that was folded, as after a restore."""
    if tail and tail[0].id.decode() == history.head:
        for stored in tail[1:]:
            if not history.passes_over(stored):
                history.apply(parse_entry(stored, whole=False, files=True))
    elif not await _read_on(pipeline, session, history, until):
        return False
    await _fetch_prompts(pipeline, history)
    return True


async def _read_on(pipeline: Pipeline, session: str, history: History, until: str | None) -> bool:
    known = history.head
    async for entry in run_queries.journal(pipeline, session, since=known, files=True):
        if known is None:
            history.apply(entry)
        elif entry.id == known:
            known = None
        else:
            return False
        if entry.id == until:
            break
    return known is None


async def _fetch_prompts(pipeline: Pipeline, history: History) -> None:
    while history.unprompted:
        exchange = history.unprompted.pop()
        span = await pipeline.run(run_queries.journal_of(exchange.run))
        first = await run_queries.entry(pipeline, span.session, span.first)
        if first is not None and isinstance(first.event, Input):
            exchange.prompts[:0] = opening(first.data)
            history.chars += prompt_chars(first.data)
        else:
            history.damage.setdefault(exchange.run, "its input cannot be read")
