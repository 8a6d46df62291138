"""Fold a session's journal into its conversation. It is pure, and needs no model library.

A model request's marker holds `response` (in pydantic-ai's format) and, where they apply, `rejected` (why a
call was not run, by its number), `correction` (what to tell the model next), `answer` (the run's) and
`accepted` (the number of the call that gave the answer).
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from perdure.state import codec
from perdure.state.events import Ended, Entry, Input, Intent, Marker, Unreadable


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class Message:
    """One message of a session. `role` is 'user', 'assistant' or 'tool'."""

    role: str
    content: str
    run_id: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class CallResult:
    text: str
    ok: bool


@dataclass
class Turn:
    """A model's response, and the results of its calls by their number, from 1."""

    marker: dict[str, Any]
    results: dict[int, CallResult] = field(default_factory=dict)
    parsed: Any = None
    """The response as the model library's object, kept here by the worker so that it is parsed once."""

    def text(self) -> str:
        return "".join(part["content"] for part in self._parts("text"))

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(part["tool_call_id"], part["tool_name"], parse_arguments(part["args"]))
            for part in self._parts("tool-call")
        )

    def _parts(self, kind: str) -> list[dict[str, Any]]:
        return [part for part in self.marker["response"]["parts"] if part["part_kind"] == kind]


@dataclass
class Exchange:
    """An agent's run: the prompt, and the turns that followed."""

    run: str
    prompt: str
    delayed: bool
    turns: list[Turn] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.head: str | None = None
        self.size = 0
        self.started: dict[str, Exchange] = {}
        """In the order of their latest turn in the session, which a retry can change."""
        self.unstarted: dict[str, Exchange] = {}
        self.damage: dict[str, str] = {}
        """What is wrong with each run that has an unreadable entry."""
        self._current: str | None = None
        self._unowned_damage: str | None = None

    def apply(self, entry: Entry) -> None:
        self.head = entry.id
        self.size += entry.size
        try:
            self._apply(entry)
        except (KeyError, IndexError, TypeError, ValueError):
            self._note_damage(entry, "it does not fit the entries before it")

    def messages(self) -> Iterator[Message]:
        waiting = (exchange for exchange in self.unstarted.values() if not exchange.delayed)
        for exchange in (*self.started.values(), *waiting):
            yield Message("user", exchange.prompt, exchange.run)
            for turn in exchange.turns:
                calls = turn.calls()
                yield Message("assistant", turn.text(), exchange.run, calls)
                for number, call in enumerate(calls, 1):
                    if result := turn.results.get(number):
                        yield Message("tool", result.text, exchange.run, (), call.id, call.name, not result.ok)

    def _apply(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, Unreadable):
            self._note_damage(entry, event.problem)
        elif isinstance(event, Input) and event.handler.startswith("agent:"):
            if not isinstance(entry.data, str):
                raise TypeError
            self.unstarted[entry.run] = Exchange(entry.run, entry.data, delayed=event.due is not None)
        elif isinstance(event, Intent) and event.handler.startswith(("agent:", "tool:")):
            self._begin(entry.run)
        elif isinstance(event, Marker) and event.undoes:
            self._note_undone(event)
        elif isinstance(event, Marker) and entry.run in self.started and event.step.count(".") < 2:
            self._complete(self.started[entry.run], event, entry)
        elif isinstance(event, Ended) and entry.run == self._current:
            self._current = None

    def _begin(self, run: str) -> None:
        if run == self._current:
            return
        self._current = run
        if self._unowned_damage:
            self.damage.setdefault(run, self._unowned_damage)
            self._unowned_damage = None
        self.started[run] = (self.unstarted if run in self.unstarted else self.started).pop(run)

    def _complete(self, exchange: Exchange, event: Marker, entry: Entry) -> None:
        turn_number, _, call_number = event.step.partition(".")
        if call_number:
            text = entry.extra or codec.as_text(entry.data)
            exchange.turns[int(turn_number) - 1].results[int(call_number)] = CallResult(text, event.ok)
            return
        if int(turn_number) != len(exchange.turns) + 1:
            raise ValueError
        turn = Turn(entry.data)
        turn.calls(), turn.text()  # raises now, while the damage can be pinned on its entry
        turn.results = {int(number): CallResult(why, False) for number, why in entry.data.get("rejected", {}).items()}
        if "accepted" in entry.data:
            turn.results[entry.data["accepted"]] = CallResult("Accepted.", True)
        exchange.turns.append(turn)

    def _note_undone(self, event: Marker) -> None:
        """Later runs of the session must not take the effect for standing."""
        run, _, step = (event.undoes or "").partition(":")
        if event.ok and run in self.started:
            turn, call = map(int, step.split("."))
            results = self.started[run].turns[turn - 1].results
            results[call] = CallResult(
                f"{results[call].text}\n[This was undone, because its run did not finish.]", True
            )

    def _note_damage(self, entry: Entry, problem: str) -> None:
        """An entry that names no run is held against the one that is under way, or else the next."""
        note = f"journal entry {entry.id} cannot be read: {problem}"
        owner = entry.run if entry.run.startswith("run_") else self._current
        if owner is None:
            self._unowned_damage = note
        else:
            self.damage.setdefault(owner, note)


def parse_arguments(raw: Any) -> Any:
    if not isinstance(raw, str):
        return raw or {}
    try:
        return json.loads(raw or "{}")
    except (ValueError, RecursionError):
        return raw
