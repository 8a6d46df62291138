"""Who acted on a run or a queue, and why: the note that goes with a request, and the log of all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypedDict

from perdure.state.common import codec
from perdure.state.common.checks import optional_text
from perdure.state.model import edits
from perdure.state.model.status_text import by_whom
from perdure.state.model.views import StepInfo

LOGGED = ("arguments", "asked", "tool", "call", "result", "group", "compensate", "session", "schedule")
"""The fields of an `Action` that its payload has only if they are set."""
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
    facts: dict[str, Any] = field(default_factory=dict)
    """What was decided, as fields of `Action`."""

    def __post_init__(self) -> None:
        optional_text(self.by, "by=")
        optional_text(self.reason, "reason=")

    def __str__(self) -> str:
        return by_whom(self.by, self.reason)

    def about(self, **facts: Any) -> "Note":
        shortened = {name: edits.shortened(fact) for name, fact in facts.items() if fact is not None}
        return replace(self, facts=self.facts | shortened)

    def about_steps(self, steps: Sequence[StepInfo]) -> "Note":
        """Only one step's arguments are logged. Those of a bulk action could outlive the erasure of their run."""
        calls = list(map(_call_of, steps))
        tools, groups = {tool for tool, _ in calls}, {step.group for step in steps}
        return self.about(
            tool=tools.pop() if len(tools) == 1 else None,
            group=groups.pop() if len(groups) == 1 else None,
            call=calls[0][1] if len(calls) == 1 else None,
        )

    def fields(self) -> NoteFields:
        said: dict[str, Any] = {"by": self.by, "reason": self.reason} | ({"token": self.token} if self.token else {})
        logged: dict[str, Any] = {name: text and text[:_LOGGED_CHARS] for name, text in said.items()} | self.facts
        if self.arguments:
            said["arguments"] = self.arguments
            logged |= {"arguments": edits.shortened(self.arguments), "asked": edits.shortened(self.asked or {})}
        return {"said": codec.encode(said), "logged": codec.encode_inline(logged), "bulk": self.bulk}


def _call_of(step: StepInfo) -> tuple[str, Any]:
    match step.kind, step.arguments:
        case "step", {"name": str(name), "args": arguments}:
            return name, arguments
        case "model" | "harness", _:  # the input is the whole prompt
            return step.name, None
    return step.name, step.arguments


@dataclass(frozen=True)
class Action:
    """One entry of the log. Of an action on many runs, `run_id` is the first and `count` how many."""

    time: datetime
    action: str
    """requeue, accept, retry, discard, cancel, withdraw, approve, deny, answer, resolve_done, resolve_not_done,
    resolve_fail, pause, resume, rerun, signal, fork or unschedule."""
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
    id: str = ""
    """For `Admin.action_runs`."""
    tool: str | None = None
    """The name of the tool, `ctx.step`, question or signal, unless there were several. Of a rerun, its `from_step`."""
    call: Any = None
    """The arguments of the one call that it was about, or the question. Shortened as `arguments` is."""
    result: Any = None
    """The result or the answer that was given, shortened. The id of a rerun's new run, or of a fork."""
    group: str | None = None
    """The group of parked steps, if they were all of one."""
    compensate: bool = False
    session: str | None = None
    """The one that was signalled or forked."""
    schedule: str | None = None
    runs: tuple[str, ...] = ()
    """The first 20, in the order of their ids."""
