"""The AG-UI protocol."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from perdure.ops.server.chat import inputs
from perdure.ops.server.chat.chats import Answer
from perdure.ops.server.chat.inputs import Body, ChatInput, Id, Reply, UserMessage
from perdure.ops.server.chat.streaming import Chunks
from perdure.ops.server.chat.transcript import (
    CALL_DENIED,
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
from perdure.ops.server.replies import to_json
from perdure.state.common import codec
from perdure.state.model.prompts import File
from perdure.state.model.questions import Question
from perdure.state.model.views import Approval

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Resume(Body):
    interrupt_id: Id
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class Request(Body):
    thread_id: Id
    run_id: Id
    messages: list[dict[str, Any]]
    resume: list[_Resume] | None = Field(None, max_length=inputs.MOST_REPLIES)


class _Source(Body):
    type: str
    value: str
    mime_type: str | None = None


class _Content(Body):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None
    # Before version 1.0 of the protocol, a file had the type `binary` and these fields.
    data: str | None = None
    url: str | None = None
    mime_type: str | None = None
    filename: str | None = None


class _Message(Body):
    id: Id
    content: str | list[_Content]


def read(body: object) -> tuple[ChatInput, "Writer"]:
    """Of the history, only the last message counts, and only if it is the user's."""
    request = inputs.parse(Request, body)
    said = [each for each in request.messages if each.get("role") not in ("system", "developer", "activity")]
    message = _user_message(said[-1]) if said and said[-1].get("role") == "user" else None
    replies = [Reply(r.interrupt_id, r.payload if r.status == "resolved" else None) for r in request.resume or ()]
    return ChatInput(request.thread_id, message, replies), Writer(request)


def _user_message(plain: object) -> UserMessage:
    message = inputs.parse(_Message, plain, "message")
    content = message.content
    return inputs.user_message(message.id, [content] if isinstance(content, str) else list(map(_content, content)))


def _content(part: _Content) -> str | File:
    if part.type == "text":
        return part.text
    source = part.source or _Source.model_construct(
        type="data" if part.data else "url", value=part.data or part.url or "", mime_type=part.mime_type
    )
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else part.filename
    decode = inputs.file_from_base64 if source.type == "data" else inputs.file_from_url
    return decode(source.value, source.mime_type, name if isinstance(name, str) else None)


class Writer:
    """Text is taken back with a snapshot, which replaces all the client's messages. So it keeps a copy of them."""

    headers: Mapping[str, str] = {}
    last_line = ""

    def __init__(self, request: Request) -> None:
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._messages = {each["id"]: each for each in request.messages if isinstance(each.get("id"), str)}
        self._calls = {id for each in request.messages for id in _call_ids(each)}
        self._open: dict[str, str] = {}
        """The messages that take deltas, with their roles."""

    def begin(self, answer: Answer) -> Chunks:
        yield {"type": "RUN_STARTED", **self._ids, "metadata": {"perdure": {"runId": answer.run}}}

    def update(self, part: Part) -> Chunks:
        match part:
            case Text():
                yield from self._text(f"{part.id}:thinking", "reasoning", part.thinking, part.is_whole)
                if part.text:
                    yield from self._close(f"{part.id}:thinking")
                yield from self._text(part.id, "assistant", part.text, part.is_whole)
            case Call():
                yield from self._call(part)
            case Status():
                yield {
                    "type": "ACTIVITY_SNAPSHOT",
                    "messageId": part.id,
                    "activityType": part.kind,
                    "content": part.data,
                }

    def end(self, ending: Ending) -> Chunks:
        for id in list(self._open):
            yield from self._close(id)
        match ending:
            case Failed():
                yield {"type": "RUN_ERROR", "message": ending.message, "code": ending.code}
            case Paused():
                for approval in ending.approvals:
                    yield from self._call(call_of(approval))
                for question in ending.questions:
                    yield from self.update(text_of(question))
                interrupts = [*map(_approval_interrupt, ending.approvals), *map(_question_interrupt, ending.questions)]
                outcome = {"type": "interrupt", "interrupts": interrupts}
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}
            case Finished():
                yield {"type": "RUN_FINISHED", **self._ids} | (
                    {} if ending.result is None else {"result": ending.result}
                )

    def _text(self, id: str, role: str, text: str, is_whole: bool) -> Chunks:
        sent = str(self._messages.get(id, {}).get("content") or "")
        if not is_whole and sent.startswith(text):
            return  # a new attempt that has said nothing different so far
        if not text.startswith(sent):
            yield from self._take_back(id, role)
            sent = ""
        if more := text[len(sent) :]:
            kind = "REASONING" if role == "reasoning" else "TEXT"
            if id not in self._open:
                self._open[id] = role
                if role == "reasoning":
                    yield {"type": "REASONING_START", "messageId": id}
                yield {"type": f"{kind}_MESSAGE_START", "messageId": id, "role": role}
            self._messages.setdefault(id, {"id": id, "role": role})["content"] = text
            yield {"type": f"{kind}_MESSAGE_CONTENT", "messageId": id, "delta": more}
        if is_whole:
            yield from self._close(id)

    def _close(self, id: str) -> Chunks:
        if (role := self._open.pop(id, None)) == "reasoning":
            yield {"type": "REASONING_MESSAGE_END", "messageId": id}
            yield {"type": "REASONING_END", "messageId": id}
        elif role:
            yield {"type": "TEXT_MESSAGE_END", "messageId": id}

    def _take_back(self, id: str, role: str) -> Chunks:
        yield from self._close(id)
        if role == "reasoning":
            self._messages[id]["content"] = ""  # the client keeps its own if a snapshot has no reasoning at all
        else:
            del self._messages[id]
        yield {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())}

    def _call(self, call: Call) -> Chunks:
        ids = {"toolCallId": call.id}
        if call.id not in self._calls:
            if call.name is None:
                return
            self._calls.add(call.id)
            parent, arguments = call.parent or f"{call.id}:call", to_json(call.arguments)
            message = self._messages.setdefault(parent, {"id": parent, "role": "assistant"})
            plain = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
            message["toolCalls"] = [*(message["toolCalls"] if _call_ids(message) else ()), plain]
            yield {"type": "TOOL_CALL_START", **ids, "toolCallName": call.name, "parentMessageId": parent}
            yield {"type": "TOOL_CALL_ARGS", **ids, "delta": arguments}
            yield {"type": "TOOL_CALL_END", **ids}
        if call.state != "running" and (id := f"{call.id}:result") not in self._messages:
            content = {"failed": CALL_FAILED, "denied": CALL_DENIED}.get(call.state) or codec.as_text(call.result)
            self._messages[id] = {"id": id, "role": "tool", **ids, "content": content}
            yield {"type": "TOOL_CALL_RESULT", "messageId": id, **ids, "content": content, "role": "tool"}


def _call_ids(message: dict[str, Any]) -> list[str]:
    calls = message.get("toolCalls")
    return [str(call.get("id")) for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def _question_interrupt(question: Question) -> dict[str, Any]:
    return {
        "id": question.id,
        "reason": "input_required",
        "message": question.question,
        "responseSchema": {"type": "string", "enum": question.choices} if question.choices else {},
        "metadata": {"problem": question.problem} if question.problem else {},
    } | ({"expiresAt": question.expires} if question.expires else {})


def _approval_interrupt(approval: Approval) -> dict[str, Any]:
    return {
        "id": approval.id,
        "reason": "tool_call",
        "message": f"Approve this call of {approval.tool}?",
        "toolCallId": call_of(approval).id,
        "responseSchema": _DECISION_SCHEMA,
    } | ({"expiresAt": approval.expires} if approval.expires else {})
