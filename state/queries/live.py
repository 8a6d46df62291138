"""Turn a journal, and the deltas of its running attempts, into a reader's events."""

import base64
import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from perdure.state.common import codec, handlers
from perdure.state.common.checks import brief
from perdure.state.common.errors import InvalidInput, PerdureError
from perdure.state.model import events, prompts, questions, status_text, views
from perdure.state.model import live_events as live
from perdure.state.model.deltas import Shown
from perdure.state.model.events import Entry, StoredEntry, parse_entry
from perdure.state.model.exchanges import Exchange, Turn
from perdure.state.model.usage import Usage, from_counters
from perdure.state.redis.scripts import Call, script

_DELTAS: dict[str, type[live.TextDelta | live.ThinkingDelta | live.OutputDelta]] = {
    "thinking": live.ThinkingDelta,
    "text": live.TextDelta,
    "output": live.OutputDelta,
}
_LONGEST_CURSOR = 200_000
_AHEAD, _PROGRESS, _MOST_EARLY = "ahead", "progress", 200


class Stream(NamedTuple):
    name: str
    """Of a running attempt, as RUN:STEP@INTENT."""
    batches: list[bytes]
    """The deltas that the reader has yet to see."""


class LivePage(NamedTuple):
    entries: list[StoredEntry]
    streams: list[Stream]
    more: bool
    run: str | None = None
    """The reader's run, or else the session's active one."""
    progress: bytes = b""
    """That run's."""
    now: int = 0
    """The server's time."""


@script("queries.live")
def _live(session: str, *, since: str, seen: dict[str, int], run: str | None) -> Call[LivePage]:
    """`seen` counts batches by stream."""


class Position:
    """How far a reader has come: the last entry, and for each stream of deltas what it has seen of it.

    A stream is named run:step@intent. What is seen is [batches, {kind: [characters, checksum]}]. The kind `ahead`
    counts the characters that were shown before their batches were read. The stream `progress` has a checksum of the
    latest report in place of its count.
    """

    def __init__(self, session: str, entry: str | None = None, run: str | None = None) -> None:
        self.session, self.entry, self.run = session, entry, run
        self.first = "-"
        self._streams: dict[str, list[Any]] = {}
        self._away_from: set[str] = set()
        self._open: set[str] = set()
        self._early: deque[Shown] = deque(maxlen=_MOST_EARLY)

    def move_to(self, cursor: object) -> None:
        try:
            if not isinstance(cursor, str) or len(cursor) > _LONGEST_CURSOR:
                raise ValueError
            session, entry, streams = json.loads(base64.urlsafe_b64decode(cursor + "=="))
            if session != self.session[:8] or not re.fullmatch(r"([0-9]{1,18}-[0-9]{1,18})?", entry):
                raise ValueError
            self._streams = {
                str(name): [
                    min(abs(int(count)), 10**9),
                    {kind: [int(n), int(sum_)] for kind, (n, sum_) in seen.items()},
                ]
                for name, (count, seen) in streams.items()
            }
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InvalidInput(f"{brief(cursor)} is not a cursor of this session. Pass an event's cursor.") from None
        self.entry, self._away_from = entry or None, set(self._streams)

    @property
    def cursor(self) -> str:
        state = codec.to_json([self.session[:8], self.entry or "", self._streams])
        return base64.urlsafe_b64encode(state).decode().rstrip("=")

    def read(self, after: str | None = None) -> Call[LivePage]:
        """`after` is for a reader that holds entries which it has yet to `advance` through."""
        seen = {name: count for name, (count, _) in self._streams.items()}
        after = after or self.entry
        return _live(self.session, since=f"({after}" if after else self.first, seen=seen, run=self.run)

    def advance(self, page: LivePage) -> Iterator[live.Event]:
        for fields in page.entries:
            entry = parse_entry(fields, whole=False)
            if isinstance(entry.event, events.Ended) and entry.run == page.run:
                yield from self._report(page)
            if self.run in (None, entry.run):
                yield from self._from_entry(entry)
            self.entry = entry.id
        if not page.more:
            yield from self._report(page)
        self._open = set() if page.more else {stream.name for stream in page.streams}
        for stream, batches in page.streams:
            self._away_from.discard(stream)
            for batch in batches if self._is_wanted(stream) else ():
                ((kind, text),) = codec.decode(batch)
                state = self._streams.setdefault(stream, [0, {}])
                ahead, _ = state[1].pop(_AHEAD, (0, 0))
                state[0] += 1
                if ahead > len(text):
                    state[1][_AHEAD] = [ahead - len(text), 0]
                elif rest := text[ahead:]:
                    yield self._delta(stream, kind, rest)
        for _ in range(len(self._early)):
            yield from self._show(self._early.popleft())

    def hear(self, messages: Iterable[bytes]) -> tuple[list[live.Event], bool]:
        """The events in these messages of the live channel, and whether there is more to `read`."""
        found, must_read = list[live.Event](), False
        for message in messages:
            if (shown := _parse(message)) is None:
                must_read = True
            elif shown.text:
                found += self._show(shown)
            elif self._is_wanted(shown.stream):
                must_read |= shown.offset > self._chars_of(shown.stream)
        return found, must_read

    def _report(self, page: LivePage) -> Iterator[live.Event]:
        seen = [zlib.crc32(page.progress, _checksum(page.run or "")) % 10**9, {}]
        if self._streams.get(_PROGRESS) != seen and (latest := views.progress_of(page.progress)):
            self._streams[_PROGRESS] = seen
            yield live.ProgressReported(self.cursor, page.run, None, **vars(latest))

    def _is_wanted(self, stream: str) -> bool:
        return self.run is None or self.run == stream.partition(":")[0]

    def _chars_of(self, stream: str) -> int:
        seen = self._streams[stream][1] if stream in self._streams else {}
        return sum(count for kind, (count, _) in seen.items() if kind != _AHEAD)

    def _show(self, shown: Shown) -> Iterator[live.Event]:
        if not self._is_wanted(shown.stream):
            return
        known = self._chars_of(shown.stream) - shown.offset
        if known < 0 or shown.stream not in self._open:
            self._early.append(shown)
        elif rest := shown.text[known:]:
            self._streams.setdefault(shown.stream, [0, {}])[1].setdefault(_AHEAD, [0, 0])[0] += len(rest)
            yield self._delta(shown.stream, shown.kind, rest)

    def _delta(self, stream: str, kind: str, text: str) -> live.Event:
        run, _, step = stream.partition("@")[0].partition(":")
        seen = self._streams.setdefault(stream, [0, {}])[1]
        count, checksum = seen.get(kind, (0, 0))
        seen[kind] = [count + len(text), _checksum(text, checksum)]
        return _DELTAS[kind](self.cursor, run, step, text)

    def _from_entry(self, entry: Entry) -> Iterator[live.Event]:
        event, step = entry.event, getattr(entry.event, "step", None)
        if step and isinstance(event, events.Marker | events.Aborted | events.Waiting | events.Checkpoint):
            yield from self._close_stream(entry, step)
        self.entry = entry.id
        yield _translate(entry, (self.cursor, entry.run or None, step))

    def _close_stream(self, entry: Entry, step: str) -> Iterator[live.Event]:
        """The deltas are trimmed by now. A model's marker has their whole text, so the rest comes from there."""
        prefix = f"{entry.run}:{step}@"
        stream = next((name for name in self._streams if name.startswith(prefix)), prefix)
        whole = {"thinking": Turn(entry.data).thinking(), "text": Turn(entry.data).text()} if _is_reply(entry) else {}
        seen = self._streams.get(stream, [0, {}])[1]
        diverged = any(_checksum(whole[kind][:n]) != sum_ for kind, (n, sum_) in seen.items() if kind in whole)
        waiting = isinstance(entry.event, events.Waiting | events.Checkpoint) and stream in self._streams
        if (stream in self._away_from or diverged or waiting) and not isinstance(entry.event, events.Aborted):
            del self._streams[stream]
            seen = {}
            yield live.Reset(self.cursor, entry.run, step, "its deltas were trimmed")
        self._away_from.discard(stream)
        for kind, text in whole.items():
            if rest := text[seen.get(kind, [0])[0] :]:
                yield self._delta(stream, kind, rest)
        self._streams.pop(stream, None)


def run_shown_in(message: bytes) -> str | None:
    """The run whose delta a message of the live channel has, if it has one."""
    shown = _parse(message) if message else None
    return shown and shown.stream.partition(":")[0]


def _parse(message: bytes) -> Shown | None:
    """Anyone may publish, so a message that cannot be read only says to look at the store."""
    try:
        shown = Shown(*codec.decode(message))
    except (PerdureError, TypeError):
        return None
    is_valid = tuple(map(type, shown)) == (str, int, str, str) and (shown.kind in _DELTAS or not shown.text)
    return shown if is_valid else None


def _checksum(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"), before)


def _is_reply(entry: Entry) -> bool:
    return isinstance(entry.event, events.Marker) and hasattr(entry.event, "usage")


def _usage(entry: Entry) -> Usage:
    return from_counters(getattr(entry.event, "usage", None) or {})


def _translate(entry: Entry, where: tuple[str, str | None, str | None]) -> live.Event:
    event, data = entry.event, entry.data
    match event:
        case events.Input():
            handler = handlers.parse(event.handler)
            input = prompts.text_of(data) if handler.kind == "agent" else data
            return live.RunAccepted(*where, handler.name, input, event.parent)
        case events.Intent(question=True):
            return live.QuestionAsked(*where, f"{entry.run}:{event.step}:{event.attempt}", **questions.from_input(data))
        case events.Marker(question=True):
            return live.QuestionClosed(*where, f"{entry.run}:{event.step}:{event.attempt}", "answered", data)
        case events.Aborted(question=True):
            id = f"{entry.run}:{event.step}:{event.attempt}"
            return live.QuestionClosed(*where, id, "expired" if event.cause == "failed" else "withdrawn")
        case events.Intent(mode=None, resumed=None, harness=None):
            handler = handlers.parse(event.handler)
            tool = None if handler.kind == "agent" else handler.name
            return live.StepStarted(*where, tool, event.attempt, handler.agent)
        case events.Marker() if _is_reply(entry):
            turn = Turn(data)
            return live.ModelReplied(
                *where, turn.text(), turn.calls(), _usage(entry), turn.incomplete(), turn.handoff()
            )
        case events.Marker(restarts=True):
            return live.Noted(*where, "restarted", {"arguments": entry.extra or data})
        case events.Marker(harness=None):
            return live.ToolFinished(*where, event.ok, entry.extra or data)
        case events.Aborted():
            return live.Reset(
                *where, status_text.explain(event.cause, event.detail, data) or event.cause, _usage(entry)
            )
        case events.Asked():
            return live.ApprovalRequested(*where, f"{entry.run}:{event.step}:{event.request}", data, entry.extra)
        case events.Decided():
            note, id = data or {}, f"{entry.run}:{event.step}:{event.request}"
            return live.ApprovalDecided(
                *where, id, event.decision, *map(note.get, ("by", "reason", "token", "arguments"))
            )
        case events.DocumentEdit():
            return live.DocumentChanged(*where, data["name"], event.revision, data["version"], data["patch"])
        case events.Appended():
            # A fork begins with all that was said. Its tools' files are only named, as in `ToolFinished`.
            exchanges = (Exchange.from_plain(each | {"files": []}) for each in data)
            return live.MessagesAppended(*where, tuple(m for each in exchanges for m in each.messages()))
        case events.Ended():
            return live.RunEnded(*where, event.status)
    details = event.model_dump(exclude={"v", "type", "token", "step"}, exclude_none=True)
    return live.Noted(*where, event.type, details, _usage(entry))
