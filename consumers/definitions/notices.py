"""The notice that a task in `App(on=...)` receives."""

from dataclasses import dataclass
from typing import Any

from perdure.state.common import handlers
from perdure.state.model import attachments, questions, status_text
from perdure.state.model.leases import Lease
from perdure.state.model.views import Incomplete

EVENTS = ("approval", "question", "parked", "uncertain", "finished")
_ASKS = ("approval", "question")


@dataclass(frozen=True)
class Notice:
    """An event, as it was when it happened."""

    event: str
    """'approval', 'question', 'parked', 'uncertain' or 'finished'."""
    id: str
    """The id to pass to `client.approve`, `client.answer` or `admin.resolve`, or else the run's id."""
    run_id: str
    name: str
    """The run's agent or task."""
    status: str
    """'waiting', 'parked' or 'uncertain', or how the run ended."""
    session_id: str
    principal: str | None
    metadata: dict[str, Any]
    tool: str | None
    arguments: Any
    """The tool's. For a question: its `name`, `question`, `choices` and `problem`."""
    result: Any
    """The answer of a run that is done."""
    reason: str | None
    """Why the step is parked or uncertain, or why the run gave no answer."""
    incomplete: Incomplete = None
    """As `RunInfo.incomplete`."""

    def __post_init__(self, incomplete: str | None = None) -> None:  # noqa: RUF033
        object.__setattr__(self, "incomplete", incomplete)


def read_notice(lease: Lease) -> Notice:
    about, submitted, subject = lease.record["notice"], lease.context(), lease.input()
    # An agent's own hook for the end of its runs is subscribed apart from the app's task for it.
    event, target = about["event"].replace("ended", "finished"), handlers.parse(about["handler"])
    if event == "finished":
        tool, reason = None, status_text.explain(about.get("cause"), about.get("detail"), lease.given())
        subject = attachments.restore(subject, about.get("attachments"))
        subject = subject["answer"] if subject and target.kind == "agent" else subject
    else:
        handler = handlers.parse(about["step_handler"])
        tool = None if handler.kind == "agent" else handler.name
        reason = status_text.step_error(about | {"handler": about["step_handler"]}, lease.given())
        subject = questions.from_input(subject) if event == "question" else subject
    return Notice(
        event=event,
        id=about["id"] if event in ("approval", "question", "uncertain") else about["run"],
        run_id=about["run"],
        name=target.name,
        status=about.get("status", "waiting" if event in _ASKS else event),
        session_id=submitted.get("session", about["run"]),
        principal=submitted.get("principal"),
        metadata=submitted.get("metadata", {}),
        tool=tool,
        arguments=None if event == "finished" else subject,
        result=subject if event == "finished" else None,
        reason=None if event in _ASKS else reason,
        incomplete=about.get("incomplete"),
    )
