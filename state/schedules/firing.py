"""Fire a page of the stored schedules that are due. Any number of workers may do so at once."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from perdure.state.common import checks, identifiers
from perdure.state.common.checks import millis
from perdure.state.common.errors import CorruptData, StoreError
from perdure.state.queries import runs as run_queries
from perdure.state.queries.snapshots import in_groups
from perdure.state.redis import partitions
from perdure.state.redis.link import Link, Routine
from perdure.state.redis.scripts import Call, touch
from perdure.state.schedules import records, scripts
from perdure.state.schedules.cron import MISSED_SECONDS
from perdure.state.schedules.records import VERDICTS, Record, ScheduleState, Sending
from perdure.state.schedules.scripts import ScheduleChange, TickInput, TickPermit

log = logging.getLogger("perdure.worker")

_PER_SCRIPT = 20  # so many new runs fit in a script's budget of work
_AWAY_SECONDS, _DAMAGED_SECONDS = 5.0, 60.0
_REPLICA_MILLIS = 1000
_WHY_SKIPPED = {"overlap": "its last run is unfinished", "foreign": "its session is another's"}


class _Tick(NamedTuple):
    id: str
    record: Record
    sending: Sending
    input: TickInput | None = None


class Firing:
    """One page of one partition. `is_away` says which other partitions are not worth waiting for."""

    def __init__(self, link: Link, partition: int, is_away: Callable[[int], bool]) -> None:
        self._link, self._partition, self._is_away = link, partition, is_away
        self._count, self._now, self._broke_at = len(link.store.partitions), 0.0, link.broke_at
        self._revision = identifiers.new_token()
        """Of the changes that have yet to be written."""
        self._changes: list[tuple[ScheduleChange, _Tick | None]] = []
        self._leaving: list[_Tick] = []
        """The ticks whose sessions are in other partitions."""
        self._in_doubt: list[_Tick] = []
        """Those that a worker began to send there, some time ago."""

    def run(self, deadline: float) -> float | None:
        """Returns the seconds until the partition needs another look, if it has schedules."""
        # Each worker starts at a place of its own, so that they share a long list.
        due = self._link.run(scripts.due(place=random.random()), self._partition)
        if not due.schedules:
            return None if due.next_look is None else due.next_look - due.time
        self._now = due.time
        for stored in due.schedules:
            try:
                self._plan(stored.id, records.read(stored, self._count), due.seen)
            except CorruptData as error:
                log.error("The %s", error)
                self._change(stored.id, stored.revision, None, wait=_DAMAGED_SECONDS)
            except StoreError:
                self._change(stored.id, stored.revision, None, wait=_AWAY_SECONDS)
            if time.monotonic() > deadline:  # a rare expression takes long to search
                break
        self._write()
        self._settle(self._in_doubt, self._ask(scripts.recall, self._in_doubt))
        self._send(self._leaving)
        return 0.0

    def _plan(self, id: str, record: Record, seen: float) -> None:
        definition, state = record
        if "sending" in state:
            return self._in_doubt.append(_Tick(id, record, state["sending"]))
        if state["due"] / 1000 > self._now:
            return self._change(id, state["revision"], state)
        at = definition.ticks.latest(state["due"] / 1000, self._now)
        run = partitions.new_id(state["partition"], self._count)
        sending = Sending(run=run, tick=millis(at), following=millis(definition.ticks.after(at)))
        passed = records.settled(state | {"sending": sending}, "skipped")
        # A tick that only waited for its turn among many was not missed.
        if definition.missed == "skip" and seen - at > MISSED_SECONDS:
            return self._change(id, state["revision"], passed)
        last = state.get("run") if definition.overlap == "skip" else None
        input = TickInput(submission=definition.submission(run, at), unless_unfinished=last, scope=state.get("scope"))
        tick = _Tick(id, record, sending, input)
        if last and self._goes_on_elsewhere(last, state):
            _tell(tick, "overlap")
            self._change(id, state["revision"], passed)
        elif state["partition"] == self._partition:
            self._change(id, state["revision"], passed, tick=tick)
        else:
            self._leaving.append(tick)

    def _goes_on_elsewhere(self, run: str, state: ScheduleState) -> bool:
        """Its last run may be from before it had this session, or from before a move or an import."""
        if (partition := state.get("run_partition", 0)) == state["partition"]:
            return False
        if self._is_away(partition):
            raise StoreError("The partition of the schedule's last run is away.")
        return self._link.run(run_queries.is_unfinished(run), partition)

    def _send(self, ticks: list[_Tick]) -> None:
        permitted, begun = self._ask(scripts.permit, [tick._replace(input=None) for tick in ticks]), list[_Tick]()
        for tick in ticks:
            state = tick.record.state
            if tick.id in permitted:
                # Other workers leave it alone for a while. If this one dies, they then recall the tick.
                sending = state | {"sending": tick.sending}
                self._change(tick.id, state["revision"], sending, wait=_AWAY_SECONDS)
                sending["revision"] = self._revision
                begun.append(tick._replace(record=Record(tick.record.definition, sending)))
            else:
                self._change(tick.id, state["revision"], None, wait=_AWAY_SECONDS)
        written = self._write()
        if (begun := [tick for tick in begun if written[tick.id] == "ok"]) and self._is_replicated(self._partition):
            self._settle(begun, self._ask(scripts.deliver, begun))

    def _settle(self, ticks: list[_Tick], verdicts: dict[str, str]) -> None:
        for tick in ticks:
            state, verdict = tick.record.state, verdicts.get(tick.id)
            if verdict is None:
                self._change(tick.id, state["revision"], None, wait=_AWAY_SECONDS)
            else:
                wait = None if _tell(tick, verdict) else _DAMAGED_SECONDS
                self._change(tick.id, state["revision"], records.settled(state, verdict), wait=wait)
        self._write()

    def _change(
        self, id: str, replaces: str, state: ScheduleState | None, wait: float | None = None, tick: _Tick | None = None
    ) -> None:
        """It is next looked at after the `wait`, or else when it is due."""
        look_at = state["due"] if state and wait is None else millis(self._now + (wait or 0))
        state = state and state | {"revision": self._revision}
        change = ScheduleChange(id=id, replaces=replaces, state=state, look_at=look_at, input=tick and tick.input)
        self._changes.append((change, tick))

    def _write(self) -> dict[str, str]:
        changes, self._changes, answers = self._changes, [], dict[str, str]()
        self._revision = identifiers.new_token()
        for group in in_groups(changes, _PER_SCRIPT):
            replies = self._link.run(scripts.advance([change for change, _ in group]), self._partition)
            for (change, tick), answer in zip(group, replies, strict=True):
                answers[change["id"]] = answer
                if tick and not _tell(tick, answer):
                    self._change(tick.id, change["replaces"], None, wait=_DAMAGED_SECONDS)
        return answers | self._write() if self._changes else answers

    def _ask(self, stub: Callable[[Sequence[TickPermit]], Call[list[str]]], ticks: list[_Tick]) -> dict[str, str]:
        """Each in the partition of its session. One that is away or full gives no answer."""
        by_partition: dict[int, list[TickPermit]] = {}
        for tick in ticks:
            if not self._is_away(partition := tick.record.state["partition"]):
                by_partition.setdefault(partition, []).append(
                    {"id": tick.id, "run": tick.sending["run"], "input": tick.input}
                )

        def ask(permits: list[TickPermit]) -> Routine[dict[str, str]]:
            own: dict[str, str] = {}
            for group in in_groups(permits, _PER_SCRIPT):
                own.update(zip((each["id"] for each in group), (yield stub(group)), strict=True))
            return own

        answers: dict[str, str] = {}
        for partition, own in self._link.run_together({n: ask(each) for n, each in by_partition.items()}).items():
            if isinstance(own, StoreError):
                log.warning("Schedules wait for the partition of their sessions. %s", own)
            elif stub is scripts.permit or self._is_replicated(partition):  # a permit that is lost is only void
                answers |= own
        return answers

    def _is_replicated(self, partition: int) -> bool:
        """With `min_replicas`, one partition acts on another's write only once a failover cannot take that back."""
        if not (wanted := self._link.store.replicas):
            return True
        try:
            self._link.run(touch(), partition)
            count = self._link.command("WAIT", str(wanted), str(_REPLICA_MILLIS), node=self._link.node_of(partition))
        except StoreError:
            return False
        # After a break, this may be another server than the one that took the write.
        return bool(count >= wanted) and self._link.broke_at == self._broke_at


def _tell(tick: _Tick, answer: str) -> bool:
    """Returns False if the answer is an error."""
    if answer in ("fired", "stale", "void"):
        return True
    definition = tick.record.definition
    name, at = checks.brief(definition.name), definition.ticks.local(tick.sending["tick"] / 1000).isoformat()
    if answer in VERDICTS:
        log.warning("The schedule %s skips its tick at %s, because %s", name, at, _WHY_SKIPPED.get(answer))
    else:
        log.error("The schedule %s cannot fire its tick at %s, and tries again in a minute: %s", name, at, answer)
    return answer in VERDICTS
