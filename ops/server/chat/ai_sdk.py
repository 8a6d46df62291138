"""The UI message stream of Vercel's AI SDK, which `useChat` speaks."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from perdure.ops.server.chat import inputs
from perdure.ops.server.chat.chats import Answer
from perdure.ops.server.chat.inputs import Body, ChatInput, Id, Reply, UserMessage
from perdure.ops.server.chat.streaming import Chunks
from perdure.ops.server.chat.transcript import (
    CALL_FAILED,
    Call,
    Ending,
    Failed,
    Finished,
    Part,
    Paused,
    Status,
    Text,
    call_of,
    text_of,
)
from perdure.state.common.errors import InvalidInput
from perdure.state.model.prompts import File

_OUTPUT_STATES = {"done": "output-available", "failed": "output-error", "denied": "output-denied"}


class Request(Body):
    id: Id
    messages: list[dict[str, Any]] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _Approval(Body):
    id: Id
    approved: bool | None = None
    reason: str | None = None


class _Part(Body):
    type: str
    text: str = ""
    state: str | None = None
    provider_metadata: dict[str, dict[str, Any]] | None = None
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    approval: _Approval | None = None


class _Message(Body):
    id: Id
    role: str
    parts: list[_Part]


def read(body: object) -> tuple[ChatInput, "Writer"]:
    """Of the history, only the last message counts, and the replies in the answer that it follows or goes on with."""
    request = inputs.parse(Request, body)
    named = (each for each in request.messages if each.get("id") == request.message_id)
    target = next((each for each in named if each.get("role") == "assistant"), request.messages[-1])
    message = inputs.parse(_Message, target, "message")
    if message.role == "assistant":
        return ChatInput(request.id, None, _replies(message), message.id), Writer(message.parts)
    if message.role != "user":
        raise InvalidInput("The last message must be the user's. An agent's instructions are set on the server.")
    before = [inputs.parse(_Message, m, "message") for m in request.messages[-2:-1] if m.get("role") == "assistant"]
    replies = [reply for each in before for reply in _replies(each)]
    regenerates = request.trigger == "regenerate-message"
    return ChatInput(request.id, _user_message(message), replies, None, regenerates), Writer([])


def _user_message(message: _Message) -> UserMessage:
    parts: list[str | File] = [
        part.text if part.type == "text" else inputs.file_from_url(part.url, part.media_type, part.filename)
        for part in message.parts
        if part.type in ("text", "file")
    ]
    return inputs.user_message(message.id, parts)


def _replies(message: _Message) -> list[Reply]:
    given = [part.approval for part in message.parts if part.state == "approval-responded" and part.approval]
    return [
        Reply(each.id.partition("~")[0], {"approved": each.approved, "reason": each.reason})
        for each in given[-inputs.MOST_REPLIES :]
    ]


class Writer:
    """Each model response is a step. The client can drop its last step, and that is how text is taken back."""

    headers: Mapping[str, str] = {"x-vercel-ai-ui-message-stream": "v1"}
    last_line = "data: [DONE]\n\n"

    def __init__(self, held: list[_Part]) -> None:
        """`held` has the parts of the message that the client goes on with."""
        self._message_id, self._has_started, self._has_stepped = "", False, False
        self._texts: dict[str, Text] = {}
        self._calls: dict[str, str] = {}
        """Their states, as the client names them."""
        self._requests: dict[str, str] = {}
        self._draft: str | None = None
        """The text of the last step, while it is not whole."""
        self._open: str | None = None
        """The kind of its part that takes deltas."""
        self._others: dict[str, Part] = {}
        """What else is in that step."""
        for part in held:
            self._hold(part)

    def begin(self, answer: Answer) -> Chunks:
        self._message_id = answer.id
        yield from ()

    def update(self, part: Part) -> Chunks:
        yield from self._started(self._part(part))

    def end(self, ending: Ending) -> Chunks:
        match ending:
            case Failed():
                yield {"type": "error", "errorText": ending.message}
            case Paused():
                yield from self._started(self._ask(ending))
                yield from self._finish("tool-calls")
            case Finished():
                yield from self._started(self._conclude(ending))
                yield from self._finish("length" if ending.is_cut else "stop")

    def _hold(self, part: _Part) -> None:
        id = (part.provider_metadata or {}).get("perdure", {}).get("id")
        if part.type in ("text", "reasoning") and isinstance(id, str):
            text = self._texts.setdefault(id, Text(id))
            text.text += part.text if part.type == "text" else ""
            text.thinking += part.text if part.type == "reasoning" else ""
            text.is_whole = part.state != "streaming"
            self._draft = None if text.is_whole else id
        elif part.tool_call_id and part.state:
            self._calls[part.tool_call_id] = part.state
            if part.approval:
                self._requests[part.tool_call_id] = part.approval.id

    def _started(self, chunks: Chunks) -> Chunks:
        """`start` adds a message to the page, so it waits until there is something to show."""
        for chunk in chunks:
            if not self._has_started:
                self._has_started = True
                yield {"type": "start", "messageId": self._message_id}
            yield chunk

    def _step(self) -> Chunks:
        yield from self._take_back()
        if self._has_stepped:
            yield {"type": "finish-step"}
        self._has_stepped, self._others = True, {}
        yield {"type": "start-step"}

    def _finish(self, reason: str) -> Chunks:
        if self._has_stepped:
            yield {"type": "finish-step"}
        # Metadata makes the client store a last step that is empty.
        metadata: dict[str, Any] = {"messageMetadata": {}} if self._has_started else {}
        yield {"type": "finish", "finishReason": reason, **metadata}

    def _conclude(self, ending: Finished) -> Chunks:
        yield from self._take_back()
        if self._calls and not self._has_stepped:
            yield from self._step()  # or a client whose last step has replies would send them again and again
        if ending.result is not None:
            yield {"type": "data-result", "id": "result", "data": ending.result}

    def _part(self, part: Part) -> Chunks:
        match part:
            case Text():
                yield from self._text(part)
            case Call():
                yield from self._call(part)
            case Status():
                self._others[part.id] = part
                yield {"type": f"data-{part.kind}", "id": part.id, "data": part.data}

    def _text(self, text: Text) -> Chunks:
        sent, is_in_step = self._texts.get(text.id), False
        if sent is not None and text.id == self._draft:
            if not text.is_whole and sent.text.startswith(text.text) and sent.thinking.startswith(text.thinking):
                return  # a new attempt that has said nothing different so far
            # A part that an earlier stream left open takes no deltas.
            if not (self._open and text.text.startswith(sent.text) and text.thinking.startswith(sent.thinking)):
                yield from self._take_back()
                sent, is_in_step = None, True
        elif sent is not None or (self._draft and not text.is_whole):
            return  # only the last step can be taken back, so one response streams at a time
        if sent is None:
            if not text.is_whole and not text.text and not text.thinking:
                return
            if not is_in_step and (text.text or text.thinking):
                yield from self._step()
            elif not is_in_step:
                return
            sent = self._texts[text.id] = Text(text.id)
        yield from self._deltas(text.id, "reasoning", text.thinking[len(sent.thinking) :])
        yield from self._deltas(text.id, "text", text.text[len(sent.text) :])
        sent.thinking, sent.text, sent.is_whole = text.thinking, text.text, text.is_whole
        self._draft = None if text.is_whole else text.id
        if text.is_whole:
            yield from self._close(text.id)

    def _deltas(self, id: str, kind: str, more: str) -> Chunks:
        if more and self._open != kind:
            yield from self._close(id)
            self._open = kind
            # The client keeps no part's id, but it does send this back.
            yield {"type": f"{kind}-start", "id": id, "providerMetadata": {"perdure": {"id": id}}}
        if more:
            yield {"type": f"{kind}-delta", "id": id, "delta": more}

    def _close(self, id: str) -> Chunks:
        if self._open:
            yield {"type": f"{self._open}-end", "id": id}
            self._open = None

    def _take_back(self) -> Chunks:
        if self._draft is None:
            return
        del self._texts[self._draft]
        others, self._draft, self._open, self._others = self._others, None, None, {}
        yield {"type": "reset-step"}
        for part in others.values():
            self._calls.pop(part.id, None)
            self._requests.pop(part.id, None)
            yield from self._part(part)

    def _call(self, call: Call) -> Chunks:
        if call.id not in self._calls and call.name is None:
            return
        yield from self._show(call)
        state, ids = self._calls[call.id], {"toolCallId": call.id}
        if call.is_approved is not None and (state == "approval-requested" or call.state == "denied"):
            if call.id not in self._requests:  # a denied part is not valid without its request
                yield from self._request(call, call.request or call.id)
            if state != "output-denied":
                self._calls[call.id] = "approval-responded"
                approval = self._requests[call.id]
                yield {"type": "tool-approval-response", "approvalId": approval, "approved": call.is_approved}
        if call.state == "running" or state == _OUTPUT_STATES[call.state]:
            return
        self._calls[call.id] = _OUTPUT_STATES[call.state]
        details = {"done": {"output": call.result}, "failed": {"errorText": CALL_FAILED}, "denied": {}}
        yield {"type": f"tool-{self._calls[call.id]}", **ids, **details[call.state]}

    def _show(self, call: Call) -> Chunks:
        if call.id not in self._calls:
            if not self._has_stepped:
                yield from self._step()
            self._calls[call.id], self._others[call.id] = "input-available", call
            # `providerExecuted` keeps the client from trying to run the tool itself.
            yield {
                "type": "tool-input-available",
                "toolCallId": call.id,
                "toolName": call.name,
                "input": call.arguments,
                "providerExecuted": True,
            }

    def _request(self, call: Call, id: str) -> Chunks:
        self._calls[call.id], self._requests[call.id] = "approval-requested", id
        yield {"type": "tool-approval-request", "approvalId": id, "toolCallId": call.id}

    def _ask(self, paused: Paused) -> Chunks:
        calls = list(map(call_of, paused.approvals))
        yield from self._take_back()
        for question in paused.questions[:1]:  # the user's next message answers it
            yield from self._text(text_of(question))
            data = {"question": question.question, "choices": question.choices, "problem": question.problem}
            yield from self._part(Status(question.id, "question", data))
        # The client sends its replies only when all the calls of its last step have one, or a result.
        is_blocked = any(state in ("input-available", "approval-responded") for state in self._calls.values())
        if is_blocked and not any(call.id in self._calls for call in calls):
            yield from self._step()
        for call in calls:
            yield from self._show(call)
            # The client gives a reply to the first message that has the request's id.
            yield from self._request(
                call, f"{call.request}~{self._message_id}" if paused.is_repeat else call.request or ""
            )
