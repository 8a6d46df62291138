"""The events of a run and all its descendants, as one feed.

Each run of a tree has a journal of its own, on one server. They are merged by that server's time, and a millisecond is
given only once every journal is known past it. So the order is the same for every reader, and a cursor is no more than
a millisecond and a count of its entries, however large the tree. A reader that goes on from a cursor reads the tree
from its start again, to find the runs.
"""

import asyncio
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from perdure.producers.feeds import Feed, RunEvents
from perdure.producers.service import Service
from perdure.state.common import checks, identifiers
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput
from perdure.state.model.events import StoredEntry, entry_order
from perdure.state.model.live_events import Event, OutputDelta, Reset, TextDelta, ThinkingDelta
from perdure.state.model.snapshot import record
from perdure.state.queries import runs as run_queries
from perdure.state.queries.live import LivePage, Position, run_shown_in

_CHILDREN_AT_ONCE = 32
# An entry that is further ahead of the server's clock was written before that was set back.
_AHEAD_MILLIS = 5


@dataclass(eq=False)
class _Source:
    known_until: float = field(default=0, kw_only=True)
    """It has nothing more to give from before this millisecond."""
    is_behind: bool = field(default=True, kw_only=True)
    """More is stored than has been read."""


@dataclass(eq=False)
class _Member(_Source):
    run: str
    position: Position
    spawn: "_Spawn | None" = None
    index: int = 0
    has_ended: bool = False
    last_read: str | None = None
    held: deque[StoredEntry] = field(default_factory=deque)
    page: LivePage | None = None
    spawns: list["_Spawn"] = field(default_factory=list)
    watch: ExitStack | None = None

    def place(self, millis: int) -> tuple[int, ...]:
        """Within a millisecond, a child's entries follow the one that started it, and precede its parent's others."""
        if (spawn := self.spawn) is None:
            return ()
        return (*spawn.parent.place(millis), spawn.at[1] if spawn.at[0] == millis else -1, 1, *spawn.at, self.index)


@dataclass(eq=False)
class _Spawn(_Source):
    """The children of one operation, which start in their order."""

    parent: _Member
    operation: str
    total: int
    at: list[int]
    found: int = 0
    failed: list[_Member] = field(default_factory=list)
    """A retry of the tree may resume them."""


class TreeEvents(Feed[Event]):
    def __init__(self, service: Service, name: str, after: str | None, follow: bool, timeout: Duration | None) -> None:
        super().__init__(service, name, timeout)
        self._after, self._follow = after, follow
        self._members: dict[_Member, None] = {}
        self._by_run: dict[str, _Member] = {}
        self._spawns: dict[_Spawn, None] = {}
        self._at = self._resumed = (0, 0)
        self._begun: set[tuple[str | None, str | None]] = set()
        """The steps that were under way at the cursor. Their deltas start again, after a `Reset`."""
        self._limit: float = 0
        self._now = self._first_now = 0
        self._may_have_ended = True

    async def _start(self) -> dict[int, str]:
        self._pipeline = await self._service.pipelines.of_run(self._name)
        session, first, _ = await self._pipeline.run(run_queries.journal_of(self._name))
        if self._after is not None:
            found = re.fullmatch(rf"tree-{self._name[-8:]}-([0-9]{{1,15}})-([0-9]{{1,9}})", str(self._after))
            if not found:
                raise InvalidInput(
                    f"{checks.brief(self._after)} is not a cursor of this tree. "
                    "Pass that of an event which was read with its children."
                )
            self._resumed = int(found[1]), int(found[2])
        self._root = _Member(self._name, Position(session, run=self._name))
        self._root.position.first, self._members[self._root] = first, None
        return {self._pipeline.partition: self._pipeline.keys("live", session)}

    def close(self) -> None:
        if self._watch is not None:
            self._watch.callback(self._stop_watching)
        super().close()

    def _stop_watching(self) -> None:
        for member in self._members:
            if member.watch is not None:
                member.watch.close()

    def _hear(self, messages: list[bytes]) -> tuple[list[Event], bool]:
        heard, must_read = list[Event](), not self._follow
        for message in messages if self._follow else ():
            if (member := self._by_run.get(run_shown_in(message) or "")) is None:
                must_read = True
            else:
                events, is_stale = member.position.hear([message])
                heard += self._shown(events)
                must_read |= is_stale
        return heard, must_read

    async def _read(self) -> list[Event]:
        # Asked first, so that the reads after it hold all that a run which has ended wrote.
        ended = self._may_have_ended and (await self._service.info(self._name)).ended is not None
        due = [each for each in self._sources() if not each.is_behind or each.known_until <= self._limit]
        while due:
            reads = (self._find(each) if isinstance(each, _Spawn) else self._read_member(each) for each in due)
            due = []
            for found in await asyncio.gather(*reads, return_exceptions=True):  # none may outlast this round
                if isinstance(found, BaseException):
                    raise found
                due += found
        self._first_now = self._first_now or self._now
        self._limit = min(each.known_until for each in self._sources())
        is_behind = any(each.is_behind for each in self._sources())
        page = [event for member, entry in self._take(is_behind) for event in self._events_of(member, entry)]
        for member in list(self._members):
            page += self._shown(self._catch_up(member))
        has_more = is_behind or any(member.held for member in self._members)
        self._may_have_ended = ended or self._root.has_ended
        has_present = not has_more or self._limit > self._first_now
        self.ended = (ended and not has_more) or (has_present and not self._follow)
        if has_more or (self._may_have_ended and not ended):
            self._read_again()
        return page

    def _sources(self) -> list["_Member | _Spawn"]:
        return [*(each for each in self._members if each is self._root or not each.has_ended), *self._spawns]

    async def _read_member(self, member: _Member) -> list["_Member | _Spawn"]:
        return self._hold(member, await self._pipeline.run(member.position.read(member.last_read)))

    async def _find(self, spawn: _Spawn) -> list["_Member | _Spawn"]:
        """Read the next of its children that have started. Returns what must be read because of them."""
        is_last_look, more = spawn.parent.has_ended, list[_Member | _Spawn]()
        count = _CHILDREN_AT_ONCE if spawn.is_behind else 1
        indexes = range(spawn.found, min(spawn.found + count, spawn.total))
        runs = [identifiers.child_run_id(spawn.parent.run, spawn.operation, index) for index in indexes]
        members = [_Member(run, Position(identifiers.opaque(run), run=run), spawn) for run in runs]
        pages = await asyncio.gather(*(self._pipeline.run(each.position.read()) for each in members))
        for member, page in zip(members, pages, strict=True):
            if not page.entries:
                spawn.known_until, spawn.is_behind = page.now, False
                break
            member.index, self._members[member] = spawn.found, None
            spawn.found, spawn.known_until, spawn.is_behind = spawn.found + 1, _time_of(page.entries[0]), True
            more += self._hold(member, page)
        if spawn.found == spawn.total or (is_last_look and not spawn.is_behind):
            self._spawns.pop(spawn, None)
        return more

    def _hold(self, member: _Member, page: LivePage) -> list["_Member | _Spawn"]:
        """Keep a page's entries until their turn. Returns what must be read because of them."""
        more = list[_Member | _Spawn]()
        for entry in page.entries:
            member.last_read, event = entry.id.decode(), record(entry.event)
            if entry.run.decode(errors="replace") != member.run:
                continue
            if member.has_ended and event.get("type") != "retried":
                continue
            member.held.append(entry)
            match event:
                case {"type": "spawned", "step": str(operation), "total": int(total)}:
                    spawn = _Spawn(member, operation, total, entry_order(member.last_read), known_until=_time_of(entry))
                    member.spawns.append(spawn)
                    self._spawns[spawn] = None
                    more.append(spawn)
                case {"type": "joined", "into": str(host)}:
                    member.run = host
                case {"type": "ended", "status": status}:
                    member.has_ended = True
                    if status == "failed" and member.spawn:
                        member.spawn.failed.append(member)
                case {"type": "retried"} if member.has_ended:
                    self._reopen(member, _time_of(entry))
        member.page, member.is_behind, self._now = page, page.more, max(self._now, page.now)
        member.known_until = _time_of(page.entries[-1]) if page.more and page.entries else page.now
        if page.more and member.has_ended and member.spawn:  # the rest may have a retry
            more.append(member)
        self._by_run[member.run] = member
        return more

    def _reopen(self, member: _Member, since: int) -> None:
        member.has_ended = False
        for spawn in member.spawns:
            if spawn.found < spawn.total and spawn not in self._spawns:
                self._spawns[spawn], spawn.known_until, spawn.is_behind = None, since, True
            while spawn.failed:
                if (child := spawn.failed.pop()).has_ended:
                    self._members[child], child.known_until, child.is_behind = None, since, True
                    self._reopen(child, since)

    def _take(self, is_behind: bool) -> list[tuple[_Member, StoredEntry]]:
        taken, ahead = [], math.inf if is_behind else self._now + _AHEAD_MILLIS
        for member in self._members:
            while member.held and not self._limit <= _time_of(member.held[0]) <= ahead:
                millis, number = entry_order((entry := member.held.popleft()).id.decode())
                taken.append(((millis, *member.place(millis), number, 0), member, entry))
        return [(member, entry) for _, member, entry in sorted(taken, key=lambda each: each[0])]

    def _events_of(self, member: _Member, entry: StoredEntry) -> list[Event]:
        millis, position = _time_of(entry), member.position
        at = (millis, 1) if millis > self._at[0] else (self._at[0], self._at[1] + 1)
        position.run = entry.run.decode()
        if at <= self._resumed:
            self._at, event = at, record(entry.event)
            note = self._begun.add if event.get("type") == "intent" else self._begun.discard
            if event.get("type") in ("intent", "marker", "aborted"):
                note((position.run, event.get("step")))
            return []
        page = member.page or LivePage([], [], True)
        *events, last = position.advance(page._replace(entries=[entry], streams=[], more=True))
        shown, self._at = list(self._shown(events)), at
        return [*shown, *self._shown([last])]

    def _catch_up(self, member: _Member) -> Iterator[Event]:
        """Once its entries are given: its live deltas, and its progress."""
        if member.held:
            return
        member.position.run, page, member.page = member.run, member.page, None
        if member.has_ended and member is not self._root:
            del self._members[member]
            self._by_run.pop(member.run, None)
            if member.watch is not None:
                member.watch.close()
                member.watch = None
        elif page is not None and not member.has_ended:
            yield from member.position.advance(page._replace(entries=[]))
            if self._follow and member.spawn and member.watch is None:
                channels, member.watch = [self._pipeline.keys("live", member.position.session)], ExitStack()
                listener, partition = self._service.listener, self._pipeline.partition
                member.watch.enter_context(listener.watching(channels, self._changed, self._inbox, partition=partition))

    def _shown(self, events: Iterable[Event]) -> Iterator[Event]:
        cursor = "tree-{}-{}-{}".format(self._name[-8:], *max(self._at, self._resumed))
        for event in events:
            if (step := (event.run_id, event.step)) in self._begun:
                if isinstance(event, TextDelta | ThinkingDelta | OutputDelta):
                    yield Reset(cursor, *step, "its deltas start again")
                if isinstance(event, TextDelta | ThinkingDelta | OutputDelta | Reset):
                    self._begun.discard(step)
            yield replace(event, cursor=cursor)


def run_events(
    service: Service, run: str, after: str | None, follow: bool, timeout: Duration | None, *, children: bool
) -> Feed[Event]:
    return (TreeEvents if children else RunEvents)(service, run, after, follow, timeout)


def _time_of(entry: StoredEntry) -> int:
    return int(entry.id.partition(b"-")[0])
