"""A session's history as the messages of a model request, and a response as stored data."""

import hashlib
import json
import logging
import re
from collections.abc import Collection
from itertools import islice
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError, to_json

from perdure.consumers.definitions.retry import Retry
from perdure.consumers.llm import model_errors
from perdure.consumers.llm.repair import refusals, values
from perdure.consumers.llm.repair.messages import REFUSED_FILES, REFUSED_THINKING, Repair
from perdure.consumers.llm.repair.rules import Rules
from perdure.state.common import codec
from perdure.state.model import prompts
from perdure.state.model.exchanges import CallResult, Exchange, Turn
from perdure.state.model.history import History
from perdure.state.model.prompts import File

log = logging.getLogger("perdure.worker")

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_FINISHED = CallResult(values.NO_RESULT, False)
_LONGEST_FILE_NAME = 100
_SUMMARY = "[A summary of the conversation so far]\n"
_DAMAGED = "[Part of the record of the exchange above was lost. Tools may have run that are not shown.]"


def to_data(response: ModelResponse) -> dict[str, Any]:
    """Signatures and other opaque fields are kept as they came. Empty fields are left out."""
    try:
        data = _RESPONSE.dump_python(response, mode="json")
    except ValueError:
        data = codec.plain_result(_RESPONSE.dump_python(response))[0]
    data["parts"] = [_without_nulls(part, keep="args") for part in data["parts"]]
    return _without_nulls(_well_formed(data))


class Conversation:
    """The messages of one request to one model."""

    def __init__(self, stored: list[ModelMessage], repair: Repair) -> None:
        self._stored, self._repair, self._refused_files = stored, repair, 0
        self._note: dict[str, Any] = {}

    @classmethod
    def of_run(cls, history: History, run: str, rules: Rules, tools: Collection[str]) -> "Conversation":
        """Each turn is converted and repaired once, so that a long session costs little more than a short one."""
        stored = as_stored(history, run)
        if history.repair is None or not history.repair.continues(rules, tools, stored):
            history.repair = Repair(rules, tools)
        return cls(stored, history.repair)

    def messages(self, instructions: str | None = None) -> list[ModelMessage]:
        """They end with a request, or with a paused response that the model is to go on with."""
        messages = self._repair.of(self._stored, refused_files=self._refused_files)
        if instructions and not values.is_blank(instructions):
            at = next(at for at in reversed(range(len(messages))) if isinstance(messages[at], ModelRequest))
            parts = cast(ModelRequest, messages[at]).parts
            messages[at] = ModelRequest(parts, instructions=codec.well_formed(instructions))
        return messages

    def leave_out_refused(self, error: Exception) -> bool:
        """What the provider has refused would be in every later request too. False if nothing can be left out."""
        name, too_long = self._repair.rules.name, model_errors.trouble_of(error, Retry()) == "too long"
        more = [count for count in self._repair.suspect_files(too_long=too_long) if count > self._refused_files]
        may_be_thinking = REFUSED_THINKING not in self._note and refusals.is_about(refusals.THINKING, error)
        if may_be_thinking and not too_long and (repair := self._repair.without_thinking()):
            self._repair, self._note[REFUSED_THINKING] = repair, name
            log.warning("%s refused earlier thinking, and is asked again without it.", name)
        elif more and (too_long or refusals.is_about(refusals.FILES, error)):
            self._refused_files, self._note[REFUSED_FILES] = more[0], [name, more[0]]
            log.warning("%s refused a file, and is asked again without the latest %d.", name, more[0])
        else:
            return False
        return True

    def noting_refusal(self, metadata: dict[str, Any] | None) -> dict[str, Any] | None:
        """A response's metadata, by which later requests leave out the same, on any worker."""
        return (metadata or {}) | self._note if self._note else metadata


def as_stored(history: History, run: str) -> list[ModelMessage]:
    """The context before its repair. A message that has not changed is the same object each time."""
    earlier, exchanges = history.rendered, history.started.values()
    if history.summary and not earlier.messages:
        earlier.messages.append(ModelRequest([UserPromptPart(_SUMMARY + history.summary)]))
    for exchange in islice(exchanges, earlier.parts, len(exchanges) - 1):
        if exchange.run in history.damage:
            earlier.add([*render(exchange), ModelRequest([UserPromptPart(_DAMAGED)])])
        else:
            # A prompt that no model ever took, perhaps because it was refused, must not sink the next ones.
            earlier.add(render(exchange) if exchange.taken else [])
    return earlier.messages + render(history.started[run])


def render(exchange: Exchange) -> list[ModelMessage]:
    rendered = exchange.rendered
    if not rendered.parts:
        rendered.add([ModelRequest(list(map(prompt_part, exchange.prompts)))] if exchange.prompts else [])
    for turn in exchange.turns[rendered.parts - 1 :]:
        rendered.add(_render_turn(turn))
    return rendered.messages


def _render_turn(turn: Turn) -> list[ModelMessage]:
    """Every call gets a result, because providers refuse a history in which one has none."""
    response = _response(turn.marker)
    parts: list[ModelRequestPart] = []
    for number, call in enumerate((part for part in response.parts if isinstance(part, ToolCallPart)), 1):
        result = turn.results.get(number, _NOT_FINISHED)
        text = codec.well_formed(result.text)
        content = [text, *map(content_of, result.files)] if result.files else text
        parts.append(
            ToolReturnPart(call.tool_name, content, call.tool_call_id, outcome="success" if result.ok else "failed")
        )
    parts += map(prompt_part, filter(None, [turn.marker.get("correction"), *turn.joined]))
    return [response, ModelRequest(parts)] if parts else [response]


def _response(marker: dict[str, Any]) -> ModelResponse:
    """A harness or an app may have given a call an id, a name or arguments of any type."""
    stored = _well_formed(marker["response"])
    parts = [_typed_call(part) if part["part_kind"] == "tool-call" else part for part in stored["parts"]]
    return _RESPONSE.validate_python(
        stored | {"parts": parts} | ({"state": "suspended"} if marker.get("paused") else {})
    )


def _typed_call(part: dict[str, Any]) -> dict[str, Any]:
    texts = {name: codec.as_text(part[name] or "") for name in ("tool_name", "tool_call_id")}
    return part | texts | ({} if isinstance(part["args"], dict | None) else {"args": codec.as_text(part["args"])})


def prompt_part(plain: Any) -> UserPromptPart:
    if isinstance(plain, str):
        return UserPromptPart(codec.well_formed(plain))
    return UserPromptPart([content_of(part) for part in prompts.parts_of(plain) if part])


def content_of(part: str | File) -> str | BinaryContent:
    if isinstance(part, str):
        return codec.well_formed(part)
    # Without an identifier, the library would hash the file again for each request.
    name = re.sub(r"[^\w.-]", "_", part.name or "")[-_LONGEST_FILE_NAME:] or hashlib.sha256(part.data).hexdigest()[:6]
    return BinaryContent.narrow_type(BinaryContent(part.data, media_type=part.media_type, identifier=name))


def _without_nulls(data: dict[str, Any], keep: str = "") -> dict[str, Any]:
    return {name: value for name, value in data.items() if value is not None or name == keep}


def _well_formed(value: Any) -> Any:
    """A response is sent back in every later request, which a lone surrogate would break."""
    try:
        to_json(value)
    except PydanticSerializationError:
        return json.loads(codec.well_formed(codec.as_text(value)))
    return value
