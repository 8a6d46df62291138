"""Fold events into the parts of one answer, as its user should see it now. It does no I/O.

A protocol's writer sends the difference between these parts and those that its client holds. So a replay, a
continuation and a retried model request are all one case.
"""

from dataclasses import dataclass
from typing import Any, Literal

from perdure.state.model import live_events as live
from perdure.state.model import step_ids
from perdure.state.model.exchanges import ToolCall
from perdure.state.model.questions import Question
from perdure.state.model.views import Approval

# A tool's exception may hold anything, and is written for the model and the app's developers.
CALL_FAILED = "The call failed."
CALL_DENIED = "The call was not approved."
_ASKING_TOOL = "ask_user"


@dataclass
class Text:
    """One model response. Until it `is_whole`, a new attempt may replace it."""

    id: str
    thinking: str = ""
    text: str = ""
    is_whole: bool = False


@dataclass
class Call:
    """It has no `name` if it began before this answer. Then it only updates what the client holds."""

    id: str
    name: str | None = None
    arguments: Any = None
    parent: str | None = None
    """The id of the response that made it."""
    state: Literal["running", "done", "failed", "denied"] = "running"
    result: Any = None
    request: str | None = None
    """The id of its latest request for approval."""
    is_approved: bool | None = None


@dataclass
class Status:
    """Something that the user may be shown while they wait. A later one with the same id replaces it."""

    id: str
    kind: Literal["progress", "waiting", "handoff", "question"]
    data: dict[str, Any]


Part = Text | Call | Status


@dataclass(frozen=True)
class Finished:
    result: Any = None
    """An answer that is not text."""
    is_cut: bool = False


@dataclass(frozen=True)
class Paused:
    """The run waits for this user."""

    approvals: list[Approval]
    questions: list[Question]
    is_repeat: bool
    """An earlier answer may have shown the same requests."""


@dataclass(frozen=True)
class Failed:
    code: str
    message: str


Ending = Finished | Paused | Failed


def call_id(run: str, step: str) -> str:
    """Models repeat their own ids. A harness's call and the step that approves it are one call here."""
    place = step_ids.place_of(step)
    return f"{run}:{step_ids.wrapped(place.turn, place.call) if place and place.approval else step}"


def call_of(approval: Approval) -> Call:
    run, step, _ = approval.id.split(":")
    return Call(call_id(run, step), approval.tool, approval.arguments, request=approval.id)


def text_of(question: Question) -> Text:
    """A question is said like any answer, so a page that shows only text needs no change."""
    return Text(question.id, text=question.question, is_whole=True)


class Transcript:
    def __init__(self, id: str, run: str) -> None:
        self._id, self.run = id, run
        """The run whose responses are shown."""
        self.closed: set[str] = set()
        """The ids of the approvals and questions that no longer wait."""
        self._parts: dict[str, Part] = {}
        self._changed: dict[str, Part] = {}
        self._planned: dict[str, tuple[str, ToolCall]] = {}
        self._last_text = ""

    def take_changes(self) -> list[Part]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def start_here(self) -> None:
        """What came so far belongs to an earlier message. Its calls that are still going are shown when they end."""
        self._parts, self._changed = {}, {}

    def apply(self, event: live.Event) -> None:
        if isinstance(event, live.ProgressReported):
            data = {"done": event.done, "total": event.total, "message": event.message}
            self._put(Status(f"{self._id}:progress", "progress", data))
        if event.run_id is None or event.step is None:
            return
        place = step_ids.place_of(event.step)
        if place is not None and place.call is None and event.run_id == self.run:
            self._apply_to_text(event, event.step)
        id = call_id(event.run_id, event.step)
        match event:
            case live.StepStarted() if id in self._planned and not (place and place.approval):
                self._call(id)
            case live.QuestionClosed():
                self.closed.add(event.id)
            case live.ApprovalDecided():
                self.closed.add(event.id)
                call = self._call(id)
                call.request, call.is_approved = event.id, event.decision == "approved"
                if event.arguments and isinstance(call.arguments, dict):
                    call.arguments = call.arguments | event.arguments
            case live.ToolFinished() if id in self._planned or isinstance(self._parts.get(id), Call):
                if not (place and place.approval and event.ok):
                    call = self._call(id)
                    call.state = "done" if event.ok else "denied" if call.is_approved is False else "failed"
                    call.result = event.result if event.ok else None

    def set_waiting(self, approvals: list[Approval]) -> None:
        """Say which calls wait for someone else's approval, if any ever did."""
        id, data = f"{self._id}:waiting", {"approvals": [approval.tool for approval in approvals]}
        if (status := Status(id, "waiting", data)) != self._parts.get(id) and (approvals or id in self._parts):
            self._put(status)

    def conclude(self, answer: str) -> None:
        """A harness's answer need not be a model's last words."""
        if not (self._last_text and answer.strip().endswith(self._last_text)):
            self._put(Text(f"{self.run}:answer", text=answer, is_whole=True))

    def drop_unfinished_text(self) -> None:
        for part in list(self._parts.values()):
            if isinstance(part, Text) and not part.is_whole:
                self._put(Text(part.id, is_whole=True))

    def _apply_to_text(self, event: live.Event, step: str) -> None:
        id = f"{self.run}:{step}"
        text = found if isinstance(found := self._parts.get(id), Text) else Text(id)
        match event:
            case live.TextDelta():
                text.text += event.text
            case live.ThinkingDelta():
                text.thinking += event.text
            case live.Reset():
                text.text = text.thinking = ""
            case live.ModelReplied():
                text.text, text.is_whole, self._last_text = event.text, True, event.text.strip()
                for number, call in enumerate(event.tool_calls, 1):
                    if call.name != _ASKING_TOOL:  # its question is shown in its place
                        self._planned[f"{self.run}:{step_ids.call_of(step, number)}"] = id, call
            case _:
                return
        self._put(text)
        if isinstance(event, live.ModelReplied) and event.handoff:
            self._put(Status(f"{id}:handoff", "handoff", {"agent": event.handoff}))

    def _call(self, id: str) -> Call:
        """A call is shown once it starts. Before that it may yet be refused, or need approval."""
        if not isinstance(call := self._parts.get(id), Call):
            parent, planned = self._planned.get(id, (None, None))
            call = Call(id, planned.name, planned.arguments, parent) if planned else Call(id)
        self._put(call)
        return call

    def _put(self, part: Part) -> None:
        self._parts[part.id] = self._changed[part.id] = part
