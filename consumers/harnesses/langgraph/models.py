"""A graph's requests to chat models as steps: streamed, judged, priced, and retried by perdure alone."""

import copy
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.constants import TAG_NOSTREAM

from perdure.consumers.errors import ContextExceeded, ToolError, Transient
from perdure.consumers.harnesses.attempts import RequestAttempt
from perdure.consumers.harnesses.base import Response
from perdure.consumers.harnesses.costs import with_cost
from perdure.consumers.harnesses.langgraph import calls, frames, values
from perdure.consumers.harnesses.langgraph.bridge import Caller
from perdure.consumers.harnesses.langgraph.frames import Frame, label_of
from perdure.consumers.llm import judgement, model_errors, models
from perdure.consumers.llm.clients import errors
from perdure.consumers.llm.clients.traffic import Traffic
from perdure.consumers.llm.decide import out_of_turns
from perdure.state.common.redaction import error_text
from perdure.state.model import step_ids
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.usage import Usage

is_sending: ContextVar[bool] = ContextVar("perdure_is_sending", default=False)

_PATIENCE_SECONDS = 1.0
_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_GIVE_REASONS = ("langchain_openai", "langchain_anthropic")
_FAILED = "the model request failed: "


class _LiveText(BaseCallbackHandler):
    run_inline = True

    def __init__(self, attempt: RequestAttempt) -> None:
        self._output = attempt.output

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if isinstance(message := getattr(chunk, "message", None), BaseMessage):
            for kind, text in (("thinking", _thinking(message)), ("text", str(message.text))):
                if text:
                    self._output.write(text, kind=kind)


class Request:
    """One call of a model's `_generate_with_cache` or its async twin, which is `original`."""

    def __init__(
        self,
        parent: Frame,
        original: Any,
        model: BaseChatModel,
        /,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> None:
        self._parent, self._entry, self._model, self._manager = parent, parent.entry, model, run_manager
        self._original = partial(original, messages=messages, stop=stop, **options)
        described = model._get_ls_params(stop=stop, **options)  # noqa: SLF001
        self._provider, self._name = described.get("ls_provider", ""), described.get("ls_model_name", "")
        self._content = label_of(self._name, calls.comparable(messages), calls.comparable(options))
        self._keys = [key for each in vars(model).values() if isinstance(key := getattr(each, "api_key", None), str)]
        self._is_aside = parent.is_in_tool or TAG_NOSTREAM in getattr(run_manager, "tags", ())

    async def run(self, call: Caller) -> ChatResult:
        entry, parent = self._entry, self._parent
        while True:
            # A prompt may hold the time. It then takes over the request that was left unfinished, with its backoff.
            label, lost = await parent.claim(
                "model", self._content, patience=_PATIENCE_SECONDS, is_rival=lambda each: each not in entry.finished
            )
            label, raised = lost or label, list[Exception]()
            is_stored = label in entry.finished
            try:
                response = await entry.once(label, partial(self._request, label, partial(self._send, call, raised)))
            except ToolError as failure:
                if is_stored and parent.is_retry:
                    continue
                stand_in = ContextOverflowError if isinstance(failure, ContextExceeded) else ToolError
                raise raised[-1] if raised else stand_in(str(failure)) from failure
            if response.data["asked"] == self._content:
                break
        generations, output = values.Lists().decode(response.data["result"])
        place = step_ids.place_of(entry.step_of(label) or "")
        for number, each in enumerate(response.calls, 1):
            at, arguments = (place.turn, number) if place else (0, 0), label_of(calls.comparable(each.arguments))
            if place or response.verdict == "cut":
                parent.note("call", each.id, each.name, *at, arguments, response.verdict == "cut")
        listed = [ChatGeneration(message=message, generation_info=info) for message, info in generations]
        return ChatResult(generations=listed, llm_output=output)

    async def _request(self, label: str, send: Any) -> Response:
        entry, operations = self._entry, self._entry.operations
        address = getattr(self._model, "openai_api_base", None) or getattr(self._model, "anthropic_api_url", None)
        names = [f"{self._provider}:{self._name}", self._name]
        gate = models.gate(names, " ".join([names[0], str(address), *self._keys]), operations.runtime.model_limits)
        if (step := entry.step_of(label)) is None:
            if not self._is_aside and entry.requests >= entry.harness.max_turns:
                raise ToolError(out_of_turns(entry.harness))
            aside = operations.step_named(label)
            step = entry.assign(aside if self._is_aside else step_ids.wrapped(entry.requests + 1), label)
        try:
            if place := step_ids.place_of(step):
                return await operations.numbered_request(place.turn, send, gate)
            return await operations.aside(label, send, gate)
        finally:
            entry.finished.add(label)

    async def _send(self, call: Caller, raised: list[Exception]) -> Response:
        attempt, manager = self._entry.operations.current_request(), copy.copy(self._manager)
        if manager and not self._is_aside:
            manager.handlers = [*manager.handlers, _LiveText(attempt)]
        frames.current.set(None)  # a model that wraps another makes one request
        is_sending.set(True)
        try:
            result: ChatResult = await call(self._original, _without_retries(self._model), run_manager=manager)
        except IncompleteStreamError as error:
            raise judgement.StreamBroken("the model's stream ended before its response did") from error
        except Exception as error:
            raise self._typed(error, attempt, raised)  # noqa: B904  (it has its cause)
        said = result.generations[0].message
        message = said if isinstance(said, AIMessage) else AIMessage(said.content)
        asked = [ToolCall(each["id"] or "", each["name"], each["args"]) for each in message.tool_calls]
        asked += [ToolCall(each["id"] or "", each["name"] or "", each["args"]) for each in message.invalid_tool_calls]
        stored = tuple((each.message, each.generation_info) for each in result.generations), result.llm_output
        data = {"asked": self._content, "result": values.Lists().encode(stored)}
        return Response(str(message.text), asked, _thinking(message), self._usage(message), data, self._reason(message))

    def _typed(self, error: Exception, attempt: RequestAttempt, raised: list[Exception]) -> Exception:
        """What perdure will not try again is raised in the graph, which may have a fallback."""
        retry, typed = self._entry.harness.retry, errors.normalised(error, self._name, Traffic(0), self._keys)
        trouble = model_errors.trouble_of(typed, retry)
        if isinstance(error, ContextOverflowError) or trouble == "too long":
            raised.append(error)
            return ContextExceeded(error_text(error))
        if trouble == "rejected" and getattr(error, "is_retryable", False):
            trouble, typed = "passing", Transient(error_text(error))
        if trouble == "rejected" or (trouble == "passing" and attempt.lease.failures + 1 >= retry.attempts):
            raised.append(error)
            return ToolError(_FAILED + error_text(error))
        return typed

    def _usage(self, message: AIMessage) -> Usage:
        used: Any = message.usage_metadata or {}
        cached, thought = used.get("input_token_details", {}), used.get("output_token_details", {})
        tokens = Usage(
            used.get("input_tokens", 0),
            used.get("output_tokens", 0),
            cache_read_tokens=cached.get("cache_read") or 0,
            cache_write_tokens=cached.get("cache_creation") or 0,
            reasoning_tokens=thought.get("reasoning") or 0,
        )
        return with_cost(tokens, self._name or None, self._entry.harness.prices)

    def _reason(self, message: AIMessage) -> str | None:
        """A model of another library need give none: only a known one counts against its response."""
        said = message.response_metadata
        reasons = [(said.get("incomplete_details") or {}).get("reason"), *map(said.get, _REASONS)]
        reason = "refusal" if message.additional_kwargs.get("refusal") else next(filter(None, reasons), None)
        is_required = any(kind.__module__.startswith(_GIVE_REASONS) for kind in type(self._model).__mro__)
        if judgement.ending_of(reason and str(reason)) or (is_required and self._entry.require_finish_reason):
            return reason and str(reason)
        return "stop"


def is_request_failure(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, ContextExceeded) or (isinstance(error, ToolError) and str(error).startswith(_FAILED)):
            return True
        error = error.__cause__
    return False


def _thinking(message: BaseMessage) -> str:
    return "".join(str(each.get("reasoning", "")) for each in message.content_blocks if each["type"] == "reasoning")


def _without_retries(model: BaseChatModel) -> BaseChatModel:
    """An SDK's own retries would sleep in the worker, and be lost with it. A stream has usage only if asked."""
    fields = vars(model)
    if "max_retries" not in fields:
        return model
    clients = {id(each): each.with_options(max_retries=0) for each in fields.values() if _is_client(each)}
    update: dict[str, Any] = {"max_retries": 0} if clients else {}
    update |= {"stream_usage": True} if fields.get("stream_usage", False) is None else {}
    for name, each in fields.items():
        if id(each) in clients:
            update[name] = clients[id(each)]
        elif id(getattr(each, "_client", None)) in clients:  # a resource, such as `chat.completions`
            update[name] = type(each)(clients[id(each._client)])  # noqa: SLF001
    return model.model_copy(update=update) if update else model


def _is_client(value: Any) -> bool:
    return hasattr(value, "with_options") and hasattr(value, "max_retries")
