"""Who acted on a run or a queue, and why: the note that goes with a request, and the log of all of them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from perdure.state.common import codec
from perdure.state.common.checks import optional_text
from perdure.state.model import edits
from perdure.state.model.status_text import by_whom

_LOGGED_CHARS = 500


class NoteFields(TypedDict):
    said: bytes
    """For the run's journal."""
    logged: bytes
    """The same, shortened, for the log."""
    bulk: str | None


@dataclass(frozen=True)
class Note:
    """`token` is the name of the HTTP API's token. Requests with one `bulk` share an entry in the log."""

    by: str | None = None
    reason: str | None = None
    token: str | None = None
    bulk: str | None = None
    arguments: dict[str, Any] | None = None
    asked: dict[str, Any] | None = None
    """An approver's changes, and the values that they replace."""

    def __post_init__(self) -> None:
        optional_text(self.by, "by=")
        optional_text(self.reason, "reason=")

    def __str__(self) -> str:
        return by_whom(self.by, self.reason)

    def fields(self) -> NoteFields:
        said: dict[str, Any] = {"by": self.by, "reason": self.reason} | ({"token": self.token} if self.token else {})
        logged: dict[str, Any] = {name: text and text[:_LOGGED_CHARS] for name, text in said.items()}
        if self.arguments:
            said["arguments"] = self.arguments
            logged |= {"arguments": edits.shortened(self.arguments), "asked": edits.shortened(self.asked or {})}
        return {"said": codec.encode(said), "logged": codec.encode_inline(logged), "bulk": self.bulk}


@dataclass(frozen=True)
class Action:
    """One entry of the log. Of an action on many runs, `run_id` is the first and `count` how many."""

    time: datetime
    action: str
    """requeue, accept, retry, discard, cancel, withdraw, approve, deny, answer, resolve_done, resolve_not_done,
    resolve_fail, pause or resume."""
    run_id: str | None
    queue: str | None
    count: int
    by: str | None
    token: str | None
    reason: str | None
    arguments: dict[str, Any] | str | None = None
    """Those that an approver changed. Past 2,000 characters, the start of their JSON."""
    asked: dict[str, Any] | str | None = None
    """The same, as they were before."""
