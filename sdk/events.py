"""The events that `run.events()` and `session.events()` give."""

from perdure.state.model.live_events import (
    ApprovalDecided,
    ApprovalRequested,
    DocumentChanged,
    Event,
    MessagesAppended,
    ModelReplied,
    Noted,
    OutputDelta,
    Reset,
    RunAccepted,
    RunEnded,
    StepStarted,
    TextDelta,
    ThinkingDelta,
    ToolFinished,
)

__all__ = [
    "ApprovalDecided",
    "ApprovalRequested",
    "DocumentChanged",
    "Event",
    "MessagesAppended",
    "ModelReplied",
    "Noted",
    "OutputDelta",
    "Reset",
    "RunAccepted",
    "RunEnded",
    "StepStarted",
    "TextDelta",
    "ThinkingDelta",
    "ToolFinished",
]
