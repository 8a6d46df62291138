"""Repair a conversation in pydantic-ai's messages, one message at a time.

A message's repair depends only on those before it, so a request begins as the one before it did. The exceptions are a
server tool's call that never gets its result, files that make room for newer ones, and what the provider has refused.
"""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    UserPromptPart,
)

from perdure.consumers.llm.repair import files, images, requests, responses, values
from perdure.consumers.llm.repair.files import SentFile
from perdure.consumers.llm.repair.requests import OpenCall
from perdure.consumers.llm.repair.rules import Rules
from perdure.state.common import codec

REFUSED_FILES = "perdure_refused_files"
"""In a response's metadata: the model, and how many of the latest files it had refused before it gave the response."""
REFUSED_THINKING = "perdure_refused_thinking"
"""In a response's metadata: the model that had refused the thinking of the responses before it."""
_THINKING_FIELDS = ("reasoning", "reasoning_content")
_NOTED = "[Noted.]"
_REFUSED = "the provider refused a request that held it, so it may be too large, damaged or of a wrong type"
_TOO_MANY = "one request cannot hold it and the later files"


class Repair:
    """It is kept between requests, and goes on from where it was if the conversation has only grown."""

    def __init__(self, rules: Rules, tools: Collection[str]) -> None:
        self.rules, self._key = rules, _key(rules, tools)
        self._calls_as_text, self._odd_names = self._key[1:]
        self._start(unsigned=0)

    def _start(self, unsigned: int) -> None:
        self._unsigned = unsigned
        """How many of the first messages go without their thinking."""
        self._source: list[ModelMessage] = []
        self._sent: list[ModelMessage] = []
        self._ids = values.CallIds(self.rules.call_ids)
        self._item_ids: set[str] = set()
        self._calls: list[OpenCall] = []
        self._latest: int | None = None
        """The index of the latest response."""
        self._server_calls: set[str] = set()
        self._paused = False
        self._thought: bool | None = None
        """Whether the first response since the latest prompt began with thinking."""
        self._no_thought: ThinkingPart | None = None
        self._files: list[SentFile] = []
        self._has_new_result_files = False
        self._closed = False
        """It has added an ending, which a longer conversation may not have."""

    def continues(self, rules: Rules, tools: Collection[str], messages: list[ModelMessage]) -> bool:
        """Lists compare their items by identity first, so this is quick."""
        return not self._closed and _key(rules, tools) == self._key and messages[: len(self._source)] == self._source

    def of(self, messages: list[ModelMessage], *, refused_files: int = 0) -> list[ModelMessage]:
        new = range(len(self._source), len(messages))
        noted = [at for at in new if (messages[at].metadata or {}).get(REFUSED_THINKING) == self.rules.name]
        if noted and noted[-1] > self._unsigned:
            self._start(unsigned=noted[-1])
        for message in messages[len(self._source) :]:
            if isinstance(message, ModelResponse):
                self._response(message)
            else:
                self._request(message)
            self._source.append(message)
        if self._calls or (self._ends_with_response() and not self._paused):
            self._request(ModelRequest([] if self._calls else [UserPromptPart(values.GO_ON)]))
            self._closed = True
        sent = list(self._sent)
        _withhold(sent, self._files[max(len(self._files) - refused_files, 0) :], _REFUSED)
        return sent

    def without_thinking(self) -> "Repair | None":
        """A repair that leaves out all the thinking so far. None if there is none."""
        if not any(isinstance(each, ModelResponse) and responses.is_signed(each) for each in self._sent):
            return None
        fresh = copy.copy(self)
        fresh._start(unsigned=len(self._source))  # noqa: SLF001
        return fresh

    def suspect_files(self, *, too_long: bool) -> list[int]:
        """How many of the latest files to leave out if the provider refuses one: those that are new, and then all.

        If the request is too long, only a tool's new files are a reason. A prompt's sender is told instead.
        """
        new = sum(each.message > (self._latest or -1) for each in self._files)
        if too_long:
            return [new] if self._has_new_result_files else []
        return sorted({new, len(self._files)} - {0})

    def _has_opened(self) -> bool:
        return any(not isinstance(part, SystemPromptPart) for message in self._sent for part in message.parts)

    def _ends_with_response(self) -> bool:
        return self._latest == len(self._sent) - 1

    def _response(self, response: ModelResponse) -> None:
        rules = self.rules
        model, refused = (response.metadata or {}).get(REFUSED_FILES, (None, 0))
        if model == rules.name:
            self._withhold(slice(max(len(self._files) - refused, 0), None), _REFUSED)
        if len(self._source) < self._unsigned:
            response = responses.unsigned(response)
        if self._calls or not self._has_opened():
            self._request(ModelRequest([] if self._calls else [UserPromptPart(values.OPENING)]))
        elif self._ends_with_response() and (rules.alternates or self._was_left_paused()):
            self._request(ModelRequest([UserPromptPart(values.GO_ON)]))
        parts = responses.readable(response, rules, self._server_calls)
        if lost := self._server_calls - responses.answered(parts):
            self._settle(lost)
        if rules.format == "responses":
            parts = responses.with_unique_item_ids(parts, self._item_ids)
        parts = [self._call(part) if isinstance(part, ToolCallPart) else part for part in parts]
        if rules.format == "chat":
            parts = self._with_thinking_field(parts)
        self._paused = rules.resumes(response) and not self._calls
        finished = responses.finished(parts, rules, paused=self._paused)
        self._paused &= finished[-1] != TextPart(values.NO_ANSWER)
        self._server_calls = responses.unanswered(finished)
        if self._thought is None:
            self._thought = isinstance(finished[0], ThinkingPart)
        self._latest, self._has_new_result_files = len(self._sent), False
        self._sent.append(response if finished == response.parts else replace(response, parts=finished))
        # Only Anthropic gives a server tool's result in a later response.
        if self._server_calls and not (self._paused or rules.format in ("anthropic", "other")):
            self._settle(self._server_calls)

    def _with_thinking_field(self, parts: responses.Parts) -> responses.Parts:
        """Some servers demand the field beside each call. pydantic-ai adds an empty one only until the next prompt."""
        thought = next((part for part in parts if isinstance(part, ThinkingPart)), None)
        if thought and thought.id in _THINKING_FIELDS:
            self._no_thought = ThinkingPart("", id=thought.id, provider_name=thought.provider_name)
        return [self._no_thought, *parts] if self._no_thought and self._calls and not thought else parts

    def _was_left_paused(self) -> bool:
        """Another provider was told to go on with it, and must find that prompt again."""
        return self._sent[-1].state == "suspended" and not self._paused

    def _call(self, call: ToolCallPart) -> ModelResponsePart:
        name = call.tool_name if call.tool_name in self._odd_names else values.tool_name(call.tool_name)
        id, arguments = self._ids.take(call.tool_call_id), values.arguments(call.args)
        self._calls.append(OpenCall(call.tool_call_id, id, name))
        if self._calls_as_text:
            return TextPart(f"[Called {name} with {codec.as_text(arguments)}]")
        if (name, id, arguments) == (call.tool_name, call.tool_call_id, call.args_as_dict()):
            return call
        return replace(call, tool_name=name, tool_call_id=id, args=arguments)

    def _settle(self, lost: set[str]) -> None:
        """The latest response will not be continued, so these calls of server tools will get no result."""
        assert self._latest is not None
        response = cast(ModelResponse, self._sent[self._latest])
        parts = responses.without_server_calls(response.parts, lost, self.rules)
        self._sent[self._latest] = replace(response, parts=responses.finished(parts, self.rules, paused=False))
        self._server_calls = self._server_calls - lost

    def _request(self, request: ModelRequest) -> None:
        rules = self.rules
        if has_files := bool(files.files_in(request)):
            request = files.replacing(files.with_excerpts(request), rules.files.fitted)
            self._has_new_result_files |= bool(files.in_results(request))
        results, others = requests.paired(request.parts, self._calls)
        self._calls, self._paused = [], False
        if self._calls_as_text:
            results, others = [], [*map(requests.as_prompt, results), *others]
        if has_files:
            # Anthropic takes only text in an error.
            results, shown = requests.files_apart(results, only_errors=not rules.strict_template)
            others = [*shown, *others]
        if has_files and rules.format == "bedrock":
            others = list(map(requests.ending_in_text, others))
        if rules.must_think and results and not (others or self._thought):
            others = [UserPromptPart(values.GO_ON)]  # so a new turn begins, in which the model can think first
        if has_prompt := any(isinstance(part, UserPromptPart) for part in others):
            self._thought = None
        if has_prompt and self._server_calls:
            self._settle(self._server_calls)
        if not (rules.strict_template and has_prompt):
            return self._add(request, [*results, *others], has_files)
        if results:
            self._sent.append(ModelRequest(results))
        before = self._sent[-1].parts if self._sent else ()
        if any(isinstance(part, UserPromptPart) or requests.is_result(part) for part in before):
            self._sent.append(ModelResponse([TextPart(_NOTED)]))
        self._add(request, requests.as_one_prompt(others), has_files)

    def _add(self, request: ModelRequest, parts: list[ModelRequestPart], has_files: bool) -> None:
        at = len(self._sent)
        self._sent.append(request := request if parts == request.parts else replace(request, parts=parts))
        if has_files:
            self._files += [SentFile(file, at, images.longest_side(file.data)) for file in files.files_in(request)]
            self._withhold(slice(self.rules.files.excess(self._files, at)), _TOO_MANY)

    def _withhold(self, which: slice, why: str) -> None:
        _withhold(self._sent, self._files[which], why)
        del self._files[which]


def with_results_joined(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """In messages that perdure did not render, a response's results may lie in several requests."""
    joined: list[ModelMessage] = []
    for message in messages:
        if joined and isinstance(joined[-1], ModelRequest) and any(map(requests.is_result, message.parts)):
            assert isinstance(message, ModelRequest)
            joined[-1] = replace(message, parts=[*joined[-1].parts, *message.parts])
        else:
            joined.append(message)
    return joined


def _key(rules: Rules, tools: Collection[str]) -> tuple[object, bool, set[str]]:
    """A name that is offered is sent as it is, since the provider takes it or refuses the offer."""
    return rules.key, rules.needs_tools and not tools, {name for name in tools if values.tool_name(name) != name}


def _withhold(messages: list[ModelMessage], withheld: Sequence[SentFile], why: str) -> None:
    gone = {id(each.file) for each in withheld}

    def instead(file: BinaryContent) -> BinaryContent | str:
        return files.left_out(file, why) if id(file) in gone else file

    for at in {each.message for each in withheld}:
        messages[at] = files.replacing(cast(ModelRequest, messages[at]), instead)
