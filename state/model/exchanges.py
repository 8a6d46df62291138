"""The parts of a conversation. A call and its result are in one `Turn`, so nothing can part them.

A model request's marker holds `response` (in pydantic-ai's format) and, where they apply, `rejected` (why a
call was not run, by its number), `correction` (what to tell the model next), `answer` (the run's),
`accepted` (the number of the call that gave the answer, or that handed the conversation on), `handed` (the agents
from the one that was addressed to the one that it went to), `kept` (in a rerun, the text and success of each call
that is not made again), and one of `cut`, `empty` and `paused`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any, Literal, NamedTuple

from perdure.state.common import codec
from perdure.state.model import attachments, prompts
from perdure.state.model.prompts import File

_CHARS_PER_FILE = 6000


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class Message:
    """One message of a session. `role` is 'user', 'assistant' or 'tool'. An appended one has no `run_id`."""

    role: str
    content: str
    run_id: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    files: tuple[File, ...] = ()


class CallResult(NamedTuple):
    text: str
    ok: bool
    files: tuple[File, ...] = ()

    def chars(self) -> int:
        return len(self.text) + _CHARS_PER_FILE * len(self.files)

    def labelled_text(self) -> str:
        """For a reader who is not given the files."""
        return self.text + attachments.legend(self.files)


class Rendered:
    """The model library's messages for the first `parts` parts of something, kept until one of those changes."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.parts = 0

    def add(self, messages: list[Any]) -> None:
        self.messages += messages
        self.parts += 1

    def changed(self, part: int) -> None:
        if part < self.parts:
            self.messages, self.parts = [], 0


@dataclass
class Turn:
    """A model's response, the results of its calls by their number from 1, and the prompts that joined after."""

    marker: dict[str, Any]
    number: int = 0
    results: dict[int, CallResult] = field(default_factory=dict)
    joined: list[Any] = field(default_factory=list)

    def text(self) -> str:
        return "".join(part["content"] for part in self._parts("text"))

    def thinking(self) -> str:
        return "".join(part["content"] for part in self._parts("thinking"))

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(part["tool_call_id"], part["tool_name"], parse_arguments(part["args"]))
            for part in self._parts("tool-call")
        )

    def count_calls(self) -> int:
        return len(self._parts("tool-call"))

    def incomplete(self) -> Literal["cut", "empty"] | None:
        return "cut" if "cut" in self.marker else "empty" if "empty" in self.marker else None

    def handoff(self) -> str | None:
        return str(self.marker["handed"][-1]) if "handed" in self.marker else None

    def settled_results(self) -> dict[int, CallResult]:
        """Those of the calls that are no steps."""
        results = {int(call): CallResult(why, False) for call, why in self.marker.get("rejected", {}).items()}
        results |= {int(call): CallResult(text, ok) for call, (text, ok) in self.marker.get("kept", {}).items()}
        if "accepted" in self.marker:
            to = self.handoff()
            results[self.marker["accepted"]] = CallResult(
                f"{to} has the conversation now." if to else "Accepted.", True
            )
        return results

    def chars(self) -> int:
        said = sum(
            len(codec.as_text(p.get("content") or p.get("args") or "")) for p in self.marker["response"]["parts"]
        )
        return said + sum(result.chars() for result in self.results.values()) + sum(map(prompt_chars, self.joined))

    def _parts(self, kind: str) -> list[dict[str, Any]]:
        return [part for part in self.marker["response"]["parts"] if part["part_kind"] == kind]


@dataclass
class Exchange:
    """An agent's run, or appended messages: the prompts that open it, and the turns that followed."""

    run: str
    prompts: list[Any]
    turns: list[Turn] = field(default_factory=list)
    last_turn: int | None = 0
    """The number of its latest turn, which a summary may have taken out of `turns`. None if that is unknown."""
    taken: bool = False
    """Whether it is part of the conversation even with no turn. A prompt that was refused is not."""
    delayed: bool = False
    rendered: Rendered = field(default_factory=Rendered, init=False)
    """Of its prompts, and then of each turn."""

    def paused_turns(self) -> list[Turn]:
        """The pieces of the answer that the next response continues. A prompt that joins begins another answer."""
        return list(takewhile(lambda turn: "paused" in turn.marker and not turn.joined, reversed(self.turns)))[::-1]

    def cuts(self) -> int:
        """How many of the latest responses in a row were cut."""
        return len(list(takewhile(lambda turn: "cut" in turn.marker, reversed(self.turns))))

    def messages(self) -> Iterator[Message]:
        run = self.run if self.run.startswith("run_") else ""

        def said(inputs: list[Any]) -> Iterator[Message]:
            return (Message("user", prompts.text_of(each), run, files=prompts.files_of(each)) for each in inputs)

        yield from said(self.prompts)
        for turn in self.turns:
            calls = turn.calls()
            yield Message("assistant", turn.text(), run, calls)
            for number, call in enumerate(calls, 1):
                if result := turn.results.get(number):
                    yield Message("tool", result.text, run, (), call.id, call.name, not result.ok, result.files)
            yield from said(turn.joined)

    def to_plain(self) -> dict[str, Any]:
        """The results' files are kept apart, where the first release does not look. It sees their labels."""
        turns, files = [], []
        for index, turn in enumerate(self.turns):
            results = [[call, [result.labelled_text(), result.ok]] for call, result in turn.results.items()]
            turns.append([turn.marker, turn.number, results, turn.joined])
            files += [[index, call, prompts.file_to_plain(f)] for call, r in turn.results.items() for f in r.files]
        return {
            "run": self.run,
            "prompts": self.prompts,
            "turns": turns,
            "last_turn": self.last_turn,
            "taken": self.taken,
        } | ({"files": files} if files else {})

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Exchange":
        turns = [
            Turn(marker, number, {call: CallResult(*result) for call, result in results}, joined)
            for marker, number, results, joined in plain["turns"]
        ]
        for (index, call), stored in groupby(plain.get("files", ()), lambda each: each[:2]):
            files, result = tuple(prompts.file_from_plain(each[2]) for each in stored), turns[index].results[call]
            turns[index].results[call] = CallResult(
                result.text.removesuffix(attachments.legend(files)), result.ok, files
            )
        return cls(plain["run"], plain["prompts"], turns, plain["last_turn"], plain["taken"])


def prompt_chars(plain: Any) -> int:
    return (
        len(plain) if isinstance(plain, str) else sum(len(p) if isinstance(p, str) else _CHARS_PER_FILE for p in plain)
    )


def parse_arguments(raw: Any) -> Any:
    if not isinstance(raw, str):
        return raw or {}
    try:
        return json.loads(raw or "{}")
    except (ValueError, RecursionError):
        return raw
