"""A wrapped agent's own items, as they are kept in its session between runs, and who has the conversation."""

import json
from dataclasses import replace
from typing import Any

from perdure.consumers.harnesses.base import KEPT_FILE_BYTES, MOST_FILE_BYTES
from perdure.consumers.harnesses.openai_agents import items
from perdure.consumers.harnesses.position import WHOLE_RUN, Position, missed
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.llm.repair import plain, values
from perdure.state.common import codec
from perdure.state.model.exchanges import CallResult, Exchange

_FILE, _UNCHECKED = "items.json", "unchecked.json"
PROMPT, ANSWER = "the prompt", "the answer"
_WITHHELD = CallResult("The call may have been made, but its result is withheld.", False)
_DROPPED = {"type": "input_text", "text": "[A file is not shown: one request cannot hold it and the later files.]"}


def load(turn: Turn) -> tuple[list[Any], str]:
    """Returns the items, and the name of the agent that answered last."""
    stored, unchecked = json.loads(turn.state.get(_FILE, b"{}")), _unchecked(turn)
    exchanges = [_checked(each, marks) for each in missed(turn) if PROMPT not in (marks := unchecked.get(each.run, []))]
    return stored.get("items", []) + items.of_messages(plain.messages(exchanges)), stored.get("agent", "")


def store(turn: Turn, said: list[Any], agent: str) -> None:
    if said and said[-1].get("role") == "assistant" and said[-1].get("id") == "":  # in place of an empty response
        said[-1] = {"role": "assistant", "content": values.NO_ANSWER}
    _drop_old_files(said)
    turn.state[_FILE] = codec.to_json({"items": said, "agent": agent})
    turn.state.pop(_UNCHECKED, None)
    Position(turn.ctx.run_id, WHOLE_RUN).write(turn)


def mark(turn: Turn, what: str, *, is_checked: bool) -> None:
    """The next run takes a failed one from the journal, and must not take what no guardrail has passed.

    `what` is `PROMPT`, `ANSWER` or a call's id.
    """
    unchecked, run = _unchecked(turn), turn.ctx.run_id
    marks = {*unchecked.get(run, ()), what} - ({what} if is_checked else set())
    turn.state[_UNCHECKED] = codec.to_json(unchecked | {run: sorted(marks)})


def _unchecked(turn: Turn) -> dict[str, list[str]]:
    return dict(json.loads(turn.state.get(_UNCHECKED, b"{}")))


def _checked(exchange: Exchange, marks: list[str]) -> Exchange:
    turns = [
        replace(
            each, results=each.results | {n: _WITHHELD for n, call in enumerate(each.calls(), 1) if call.id in marks}
        )
        for each in exchange.turns
        if each.count_calls() or ANSWER not in marks
    ]
    return replace(exchange, turns=turns)


def _drop_old_files(said: list[Any]) -> None:
    contents = [parts for item in said if isinstance(parts := item.get("content") or item.get("output"), list)]
    files = [(parts, n, len(items.inline_data(part))) for parts in contents for n, part in enumerate(parts)]
    if (size := sum(length for *_, length in files)) > MOST_FILE_BYTES:
        for parts, index, length in files:
            if length and size > KEPT_FILE_BYTES:
                parts[index], size = _DROPPED, size - length
