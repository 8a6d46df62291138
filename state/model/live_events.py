"""What a reader of a run or a session is given. Pass any event's `cursor` as `after=` to go on from it."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from perdure.state.model.exchanges import Message, ToolCall
from perdure.state.model.usage import Usage


@dataclass(frozen=True)
class Event:
    type: ClassVar[str]

    cursor: str
    run_id: str | None
    step: str | None


@dataclass(frozen=True)
class TextDelta(Event):
    """More of a model's text. A step's deltas since its last `Reset` add up to its whole text."""

    type = "text"
    text: str


@dataclass(frozen=True)
class ThinkingDelta(Event):
    type = "thinking"
    text: str


@dataclass(frozen=True)
class OutputDelta(Event):
    """More of what a running tool gave to `ctx.output`."""

    type = "output"
    text: str


@dataclass(frozen=True)
class Reset(Event):
    """Drop the step's deltas so far: its attempt ended, or they were trimmed while the reader was away."""

    type = "reset"
    reason: str
    usage: Usage = field(default_factory=Usage)
    """Of a model request that failed."""


@dataclass(frozen=True)
class RunAccepted(Event):
    """`input` is the prompt's text, or the task's arguments."""

    type = "accepted"
    name: str
    input: Any
    parent_id: str | None = None


@dataclass(frozen=True)
class StepStarted(Event):
    """`tool` is None for a model request."""

    type = "step_started"
    tool: str | None
    attempt: int
    agent: str | None = None
    """Whose request or tool it is."""


@dataclass(frozen=True)
class ModelReplied(Event):
    type = "model_replied"
    text: str
    tool_calls: tuple[ToolCall, ...]
    usage: Usage
    incomplete: Literal["cut", "empty"] | None = None
    """Whether it was cut at the model's token limit, so that none of its calls runs, or is an empty answer."""
    handoff: str | None = None
    """The agent to which it hands the conversation."""


@dataclass(frozen=True)
class ToolFinished(Event):
    """Of a long result, `result` is the excerpt that the model sees. Of one with files, it is text that names them."""

    type = "tool_finished"
    ok: bool
    result: Any


@dataclass(frozen=True)
class ApprovalRequested(Event):
    type = "approval_requested"
    id: str
    arguments: Any
    problem: str | None = None
    """As `Approval.problem`."""


@dataclass(frozen=True)
class ApprovalDecided(Event):
    type = "approval_decided"
    id: str
    decision: str
    by: str | None
    reason: str | None
    token: str | None = None
    """The name of the HTTP API's token, if it came that way."""
    arguments: dict[str, Any] | None = None
    """Those that the approver changed."""


@dataclass(frozen=True)
class QuestionAsked(Event):
    """Its fields are those of a `Question`."""

    type = "question_asked"
    id: str
    name: str
    question: str
    choices: list[str] | None
    problem: str | None


@dataclass(frozen=True)
class QuestionClosed(Event):
    """A run that is stopped closes its questions with no such event."""

    type = "question_closed"
    id: str
    outcome: Literal["answered", "expired", "withdrawn"]
    answer: Any = None


@dataclass(frozen=True)
class ProgressReported(Event):
    """The run's latest `ctx.progress`. A reader may miss those in between."""

    type = "progress"
    done: float
    total: float | None
    message: str | None


@dataclass(frozen=True)
class DocumentChanged(Event):
    """`patch` is a JSON Patch from the revision before, which for revision 1 is an empty object."""

    type = "document"
    name: str
    revision: int
    version: int
    patch: list[dict[str, Any]]


@dataclass(frozen=True)
class MessagesAppended(Event):
    type = "appended"
    messages: tuple[Message, ...]


@dataclass(frozen=True)
class RunEnded(Event):
    type = "ended"
    status: str


@dataclass(frozen=True)
class Noted(Event):
    """Any other journal event, such as 'parked', 'uncertain', 'waiting', 'joined', 'restarted' or 'context'."""

    type = "noted"
    kind: str
    details: dict[str, Any]
    usage: Usage = field(default_factory=Usage)
    """Of a summary ('context'), or of a model request whose answer came 'late'."""
