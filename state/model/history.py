"""Fold a session's journal into its conversation. It is pure, and needs no model library.

From the journal's start, the fold gives all that was said. From a checkpoint, it gives the model's context.
"""

from collections.abc import Iterator
from typing import Any

from perdure.state.common import codec
from perdure.state.model import attachments, edits, prompts, step_ids
from perdure.state.model.events import (
    Appended,
    Decided,
    Ended,
    Entry,
    Input,
    Intent,
    Joined,
    Marker,
    StoredEntry,
    Unreadable,
)
from perdure.state.model.exchanges import CallResult, Exchange, Message, Rendered, Turn, prompt_chars
from perdure.state.model.usage import context_tokens

_UNDONE = "[This was undone, because its run did not finish.]"


class History:
    def __init__(self, checkpoint: Entry | None = None) -> None:
        self.checkpoint = checkpoint and checkpoint.id
        state = checkpoint.data if checkpoint else {}
        self.head: str | None = state.get("head", self.checkpoint)
        self.size = checkpoint.size if checkpoint else 0
        self.summary: str | None = state.get("summary")
        self.started = {each.run: each for each in map(Exchange.from_plain, state.get("started", ()))}
        """In the order of their latest turn in the session, which a retry can change."""
        self.unstarted: dict[str, Exchange] = {}
        self.unprompted: list[Exchange] = []
        """Runs whose input lies before the checkpoint. Whoever folds must fetch it."""
        self.damage: dict[str, str] = {}
        """What is wrong with each run that has an unreadable entry."""
        self.current: str | None = state.get("current")
        self._deferred = list(map(Exchange.from_plain, state.get("deferred", ())))
        self._unowned_damage: str | None = None
        self._edits: dict[str, dict[str, Any]] = {}
        self.chars = len(self.summary or "") + sum(map(_chars, self.started.values()))
        self._measured = (0, 0)
        self.rendered = Rendered()
        """Of the exchanges before the current one."""
        self.repair: Any = None
        """The rendered messages as they were last repaired for a model."""

    def apply(self, entry: Entry) -> None:
        self.head = entry.id
        self.size += entry.size
        try:
            self._apply(entry)
        except (KeyError, IndexError, TypeError, ValueError):
            self._note_damage(entry, "it does not fit the entries before it")

    def passes_over(self, stored: StoredEntry) -> bool:
        """The current run's intents change nothing. They are half of all entries, so they are not even parsed."""
        if is_idle := b'"type":"intent"' in stored.event and stored.run.decode(errors="replace") == self.current:
            self.head = stored.id.decode()
        return is_idle

    def tokens(self) -> int:
        """About how large the context is: from the provider's last count, or else from its length."""
        counted, chars_then = self._measured
        return max(counted + (self.chars - chars_then) // 4, self.chars // 4)

    def exchanges(self) -> list[Exchange]:
        return [*self.started.values(), *self._deferred]

    def messages(self) -> Iterator[Message]:
        waiting = (exchange for exchange in self.unstarted.values() if not exchange.delayed)
        for exchange in (*self.exchanges(), *waiting):
            yield from exchange.messages()

    def as_checkpoint(self, summary: str, kept: list[Exchange]) -> dict[str, Any]:
        started, deferred = ([each.to_plain() for each in group] for group in (kept, self._deferred))
        return {
            "summary": summary,
            "started": started,
            "deferred": deferred,
            "current": self.current,
            "head": self.head,
        }

    def _apply(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, Unreadable):
            self._note_damage(entry, event.problem)
        elif isinstance(event, Input) and event.handler.startswith("agent:"):
            prompt_chars(entry.data)  # raises now, while the damage can be pinned on its entry
            self.unstarted[entry.run] = Exchange(entry.run, opening(entry.data), delayed=event.due is not None)
        elif isinstance(event, Intent) and event.handler.startswith(("agent:", "tool:")):
            self._begin(entry.run, first=(event.step, event.attempt) == ("1", 1))
        elif isinstance(event, Marker) and event.undoes:
            self._note_undone(event)
        elif isinstance(event, Marker) and entry.run in self.started:
            if event.harness:
                answer = entry.data["answer"]
                self._conclude(
                    self.started[entry.run], attachments.labelled(answer)[0] if event.attachments else answer
                )
            elif (place := step_ids.place_of(event.step)) and not (place.approval and event.ok):
                self._complete(self.started[entry.run], place, event, entry)
        elif isinstance(event, Decided) and entry.data and "arguments" in entry.data:
            self._edits[entry.id] = entry.data["arguments"]
        elif isinstance(event, Joined):
            self.unstarted.pop(entry.run, None)
            self._add_prompt(self.started[event.into], entry.data)
        elif isinstance(event, Appended):
            # Not in the middle of a run, where it could come between a call and its result.
            for number, plain in enumerate(entry.data):
                self._deferred.append(Exchange.from_plain(plain | {"run": plain["run"] or f"{entry.id}/{number}"}))
            if self.current is None:
                self._end_current()
        elif isinstance(event, Ended):
            self.unstarted.pop(entry.run, None)
            if entry.run == self.current:
                self._end_current()

    def _end_current(self) -> None:
        self.started |= {exchange.run: exchange for exchange in self._deferred}
        self.chars += sum(map(_chars, self._deferred))
        self.current, self._deferred = None, []

    def _begin(self, run: str, *, first: bool) -> None:
        if run == self.current:
            return
        self._end_current()
        self.current = run
        if self._unowned_damage:
            self.damage.setdefault(run, self._unowned_damage)
            self._unowned_damage = None
        if exchange := self.started.pop(run, None):
            self.rendered.changed(0)
        if exchange is None and run in self.unstarted:
            self.chars += _chars(exchange := self.unstarted.pop(run))
        elif exchange is None:
            self.unprompted.append(exchange := Exchange(run, [], last_turn=0 if first else None))
        self.started[run] = exchange

    def _add_prompt(self, exchange: Exchange, prompt: Any) -> None:
        self.chars += prompt_chars(prompt)
        if exchange.turns:
            exchange.turns[-1].joined.append(prompt)
        else:
            exchange.prompts.append(prompt)
        self._changed(exchange, len(exchange.turns))

    def _changed(self, exchange: Exchange, part: int) -> None:
        exchange.rendered.changed(part)
        if exchange.run != self.current:
            self.rendered.changed(0)

    def _complete(self, exchange: Exchange, place: step_ids.Place, event: Marker, entry: Entry) -> None:
        number = place.turn
        if place.call:
            result = _result_of(event, entry)
            if event.edits:  # a reset may have come between the decision and the call
                made = (self._edits.get(id, {}) for id in event.edits.split(","))
                result = result._replace(text=edits.told(result.text, made))
            if not self._set_result(exchange, number, place.call, result):
                note = f"[An earlier call, which the summary covers, has now given: {result.text}]"
                self._add_prompt(exchange, [note, *map(prompts.file_to_plain, result.files)] if result.files else note)
            return
        # A harness may go on after a request that failed, which leaves a gap.
        if exchange.last_turn not in (None, number - 1) and not place.wrapped:
            raise ValueError
        turn = Turn(entry.data, number)
        turn.calls(), turn.text()  # raises now, while the damage can be pinned on its entry
        turn.results = turn.settled_results()
        exchange.turns.append(turn)
        exchange.last_turn, exchange.taken = turn.number, True
        self._changed(exchange, len(exchange.turns))
        self.chars += turn.chars()
        if counted := context_tokens(entry.data["response"]):
            self._measured = (counted, self.chars)

    def _conclude(self, exchange: Exchange, answer: Any) -> None:
        """A harness's answer need not be a model's last words."""
        if not exchange.turns or (isinstance(answer, str) and exchange.turns[-1].text() != answer):
            text = codec.well_formed(codec.as_text(answer))
            exchange.turns.append(Turn({"response": {"parts": [{"part_kind": "text", "content": text}]}}))
            exchange.taken, self.chars = True, self.chars + len(text)
            self._changed(exchange, len(exchange.turns))

    def _set_result(self, exchange: Exchange, number: int, call: int, result: CallResult) -> bool:
        turn = next((turn for turn in reversed(exchange.turns) if turn.number == number), None)
        if turn is None:
            return False
        turn.results[call] = result
        self._changed(exchange, len(exchange.turns) if turn is exchange.turns[-1] else 0)
        self.chars += result.chars()
        return True

    def _note_undone(self, event: Marker) -> None:
        """Later runs of the session must not take the effect for standing."""
        run, _, step = (event.undoes or "").partition(":")
        if not event.ok or run not in self.started or (place := step_ids.place_of(step)) is None:
            return
        exchange, number, call = self.started[run], place.turn, place.call or 0
        if turn := next((turn for turn in exchange.turns if turn.number == number), None):
            result = turn.results[call]
            self._set_result(exchange, number, call, CallResult(f"{result.text}\n{_UNDONE}", True, result.files))
        else:
            self._add_prompt(exchange, "[An effect of this run that the summary covers was undone.]")

    def _note_damage(self, entry: Entry, problem: str) -> None:
        """An entry that names no run is held against the one that is under way, or else the next."""
        note = f"journal entry {entry.id} cannot be read: {problem}"
        owner = entry.run if entry.run.startswith("run_") else self.current
        if owner is None:
            self._unowned_damage = note
        else:
            self.damage.setdefault(owner, note)
            self.rendered.changed(0)


def opening(prompt: Any) -> list[Any]:
    """A rerun that goes on in the middle of a conversation has no prompt."""
    return [] if prompt == [] else [prompt]


def _result_of(marker: Marker, entry: Entry) -> CallResult:
    if not marker.attachments:
        return CallResult(entry.extra or codec.as_text(entry.data), marker.ok)
    shown = attachments.show(entry.data)
    return CallResult(shown.text, marker.ok, shown.files)


def _chars(exchange: Exchange) -> int:
    return sum(map(prompt_chars, exchange.prompts)) + sum(turn.chars() for turn in exchange.turns)
