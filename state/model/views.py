"""Runs and steps as users see them: a status, and in words what each waits for."""

from collections.abc import Iterator
from dataclasses import InitVar, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from perdure.state.common import codec, handlers
from perdure.state.common.errors import CorruptData
from perdure.state.common.returns import Reader
from perdure.state.model import evidence, questions, status_text
from perdure.state.model.events import from_millis
from perdure.state.model.questions import Question
from perdure.state.model.records import Run, Step
from perdure.state.model.step_ids import place_of
from perdure.state.model.usage import StoredCounters, Usage, from_counters

T = TypeVar("T", default=Any)

# An attribute that is no field. A new field would change the journaled arguments of steps, and so break replay.
if TYPE_CHECKING:
    Incomplete = Literal["cut", "empty"] | None
else:
    Incomplete = InitVar[Literal["cut", "empty"] | None]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    UNCERTAIN = "uncertain"
    PARKED = "parked"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class StepInfo:
    """An unfinished step, with the evidence from its latest attempt."""

    id: str
    """Names the latest attempt, for `Admin.resolve`, or the open request for approval."""
    run_id: str
    step: str
    idempotency_key: str
    kind: str
    """'model', 'tool', 'step' (inside a tool), 'question', 'harness' or 'compensation'."""
    name: str
    """The tool's name, or for a model request the agent's."""
    queue: str
    status: Status
    attempts: int
    since: datetime
    waits_for: str
    due: datetime | None
    cause: str | None
    error: str | None
    output: str | None
    arguments: Any
    """A tool's arguments. Only the lists of parked and uncertain steps load them."""
    group: str | None
    """For a parked step, the id of the group that shares its cause and its tool."""
    traceback: str | None = None
    """If the app's code raised an exception: from its first frame, with its causes."""


@dataclass(frozen=True)
class Progress:
    """What was given to `ctx.progress`."""

    done: float
    total: float | None
    message: str | None


@dataclass(frozen=True)
class RunInfo:
    """A run at one moment."""

    id: str
    status: Status
    kind: str
    """'agent', 'task', 'notice' (from `App(on=...)`) or 'check' (from `perdure verify`)."""
    name: str
    session_id: str
    """For a child run, the session of the top run of its tree."""
    parent_id: str | None
    joined_id: str | None
    """The run that this input joined, by steering. The status, error and steps are then that run's."""
    batch: str | None
    batch_index: int | None
    usage: Usage
    """With failed attempts and descendants."""
    principal: str | None
    tenant: str | None
    metadata: dict[str, Any]
    accepted: datetime
    ended: datetime | None
    waits_for: str | None
    behind: str | None
    """The session's active run, while this one waits for its turn."""
    error: str | None
    steps: tuple[StepInfo, ...]
    """Its unfinished steps, and up to 20 of its descendants' that need a person."""
    unreceived_signals: int = field(default=0, kw_only=True)
    """Once it has ended: how many signals were sent to this run that no wait took."""
    incomplete: Literal["cut", "empty"] | None = field(default=None, kw_only=True)
    """Once it is done: whether its answer was cut at the model's token limit, or the model had nothing to say."""
    progress: Progress | None = field(default=None, kw_only=True)
    """Its latest `ctx.progress`."""
    detached: bool = field(default=False, kw_only=True)
    """It came from its parent's `ctx.start`, and is the top of a tree of its own."""
    labels: dict[str, str] = field(default_factory=dict, kw_only=True)
    priority: int = field(default=0, kw_only=True)
    paused: bool = field(default=False, kw_only=True)
    """This very run is paused. Its descendants say so in `waits_for`."""
    stopping: Literal["cancelled", "failed"] | None = field(default=None, kw_only=True)
    """How it will end, while it `waits_for` the calls in flight, its children or its compensations."""


@dataclass(frozen=True)
class ItemResult(Generic[T]):
    """How the run for input number `index` of a map or a batch ended: `ok` with a `value`, or with an `error`."""

    run_id: str
    index: int
    ok: bool
    value: T
    error: str | None
    incomplete: Incomplete = None
    """As `RunInfo.incomplete`."""

    def __post_init__(self, incomplete: str | None = None) -> None:  # noqa: RUF033
        object.__setattr__(self, "incomplete", incomplete)


def typed_item(item: ItemResult, read: Reader) -> ItemResult:
    if not item.ok:
        return item
    value = read(item.value, f"The result of run {item.run_id}")
    return ItemResult(item.run_id, item.index, True, value, item.error, item.incomplete)


@dataclass(frozen=True)
class Approval:
    """An open request to let one call, with exactly these arguments, go ahead."""

    id: str
    run_id: str
    session_id: str
    principal: str | None
    metadata: dict[str, Any]
    tool: str
    arguments: Any
    hash: str
    """The SHA-256 of the arguments' JSON, with sorted keys."""
    asked: datetime
    expires: datetime | None
    problem: str | None = None
    """Why the edit of the request before this one was not taken."""


class StoredStep(NamedTuple):
    record: Step
    error: bytes
    output: bytes
    input: bytes
    """While it awaits approval, its final arguments."""
    more: bytes
    """What its tool's branches wait for, or else what its reconciler last said."""
    served: bool
    """A live process serves its queue."""


class StoredRun(NamedTuple):
    """All but `record`, `context` and `counters` are those of its `host`, if it has one."""

    record: Run
    host: Run | None
    """The run that it joined."""
    context: bytes
    error: bytes
    counters: StoredCounters
    behind: str | None
    """The session's active run, while this one waits in line."""
    steps: list[StoredStep]
    """With some of its descendants' that need an operator."""
    cursor: str
    """Of the next page of its steps, or '0'."""
    has_backlog: bool
    progress: bytes
    marker: bytes
    result: bytes


# A run shows the first of these that one of its steps has.
_URGENCY = (Status.UNCERTAIN, Status.PARKED, Status.RUNNING, Status.QUEUED, Status.WAITING, Status.FAILED)
_STATUS_OF_PLACE = {
    "inbox": Status.QUEUED,
    "queued": Status.QUEUED,
    "running": Status.RUNNING,
    "delayed": Status.WAITING,
    "waiting": Status.WAITING,
    "nested": Status.WAITING,
    "uncertain": Status.UNCERTAIN,
    "stopped": Status.FAILED,
}
_KINDS = {"agent": "model", "undo": "compensation"}


def places_with(status: str | None) -> list[str]:
    """The places of the steps that give a run this status."""
    return ["parked", "unreadable"] if status == "parked" else [p for p, s in _STATUS_OF_PLACE.items() if s == status]


def idempotency_key(step: Step) -> str:
    """A call that takes over a business key from one that was cut also takes over its idempotency key."""
    return step.get("acts_as") or f"{step['run']}:{step['id']}"


def step_kind(step: Step) -> str:
    if step.get("harness"):
        return "harness"
    if "asked_in" in step:
        return "question"
    is_subagents_call = step.get("parent") == "1" and step["handler"].startswith("tool:")
    if "parent" in step and place_of(step["id"]) is None and not is_subagents_call:
        return "step"
    return _KINDS.get(handlers.parse(step["handler"]).kind, "tool")


def step_order(step: str) -> list[tuple[int, str]]:
    return [(len(part), part) for part in step.split(".")]


def run_info(stored: StoredRun) -> RunInfo:
    record, host, context = stored.record, stored.host or stored.record, _readable(stored.context)
    context = context if isinstance(context, dict) else {}
    once = {(step.record["run"], step.record["id"]): step for step in stored.steps}  # pages may overlap
    steps = sorted((_step_info(step, stored.behind or "") for step in once.values()), key=lambda s: step_order(s.step))
    asking = {_id(step.record) for step in stored.steps if step.record.get("wait") == "approval"}
    status, waits_for = _standing(host, steps, asking, stored.has_backlog)
    error = status_text.explain(host.get("cause"), host.get("detail"), _readable(stored.error))
    target = handlers.parse(record["handler"])
    return RunInfo(
        id=record["id"],
        status=status,
        kind=target.kind,
        name=target.name,
        session_id=context.get("session", record["id"]),
        parent_id=record.get("parent", record.get("starter")),
        batch=context.get("batch") if "batch" in record else None,
        batch_index=context.get("batch_index") if "batch" in record else None,
        joined_id=record.get("joined"),
        usage=from_counters(stored.counters._asdict()),
        principal=context.get("principal"),
        tenant=context.get("tenant", context.get("principal")),
        metadata=context.get("metadata", {}),
        accepted=from_millis(record["accepted"]),
        ended=from_millis(host["ended"]) if "status" in host else None,
        waits_for=waits_for,
        behind=stored.behind,
        error=None if status is Status.DONE else error,
        steps=tuple(steps),
        unreceived_signals=host.get("unreceived", 0),
        incomplete=host.get("incomplete") if status is Status.DONE else None,
        progress=progress_of(stored.progress),
        detached="starter" in record,
        labels=context.get("labels", {}),
        priority=record.get("priority", 0),
        paused="paused" in host,
        stopping=None if "status" in host else host.get("stop"),
    )


def progress_of(payload: bytes) -> Progress | None:
    match _readable(payload):
        case [done, total, message]:
            return Progress(done, total, message)
    return None


def open_questions(stored: StoredRun) -> Iterator[Question]:
    run = run_info(stored)
    for record, _, _, input, _, _ in stored.steps:
        if record.get("wait") == "question" and not record.get("expired"):
            yield Question(
                id=_id(record),
                run_id=record["run"],
                session_id=run.session_id,
                principal=run.principal,
                metadata=run.metadata,
                asked=from_millis(record["since"]),
                expires=from_millis(record["due"]) if "due" in record else None,
                **questions.from_input(_readable(input)),
            )


def approvals(stored: StoredRun) -> Iterator[Approval]:
    run = run_info(stored)
    for step in stored.steps:
        record = step.record
        if record.get("wait") == "approval" and not record.get("expired"):
            request = record["approval"]
            yield Approval(
                id=_id(record),
                run_id=run.id,
                session_id=run.session_id,
                principal=run.principal,
                metadata=run.metadata,
                tool=handlers.parse(record["handler"]).name,
                arguments=_readable(step.input),
                hash=request["digest"],
                asked=from_millis(request["asked"]),
                expires=from_millis(request["due"]) if "due" in request else None,
                problem=_readable(step.more),
            )


def _standing(record: Run, steps: list[StepInfo], asking: set[str], has_backlog: bool) -> tuple[Status, str | None]:
    if "status" in record:
        return Status(record["status"]), None
    # A question, or a call that is `asking` for approval, says more than the tool or the harness that waits for it.
    foremost = min(
        steps, key=lambda s: (_URGENCY.index(s.status), s.kind != "question", s.id not in asking), default=None
    )
    if "paused" in record and foremost is not None and foremost.status in (Status.QUEUED, Status.WAITING):
        return Status.WAITING, status_text.end_of_pause(record["id"])
    if foremost is not None and foremost.status is not Status.FAILED:
        return foremost.status, foremost.waits_for
    if "stop" in record:
        return Status.WAITING, "its child runs to stop"
    if has_backlog:
        return Status.QUEUED, "a worker to queue the rest of its steps"
    return Status.PARKED, "a repair: its steps are missing"


def _id(record: Step) -> str:
    number = record["requests"] if record.get("wait") == "approval" else record["attempt"]
    return f"{record['run']}:{record['id']}:{number}"


def _step_info(stored: StoredStep, ahead: str) -> StepInfo:
    record = stored.record
    handler = handlers.parse(record["handler"])
    error = status_text.step_error(record, _readable(stored.error))
    status = _STATUS_OF_PLACE.get(record["place"], Status.PARKED)
    if record.get("mode") == "reconcile" and status is not Status.PARKED:
        status = Status.WAITING
    output, traceback = evidence.split(_readable(stored.output))
    arguments = _readable(stored.input)
    return StepInfo(
        id=_id(record),
        run_id=record["run"],
        step=record["id"],
        idempotency_key=idempotency_key(record),
        kind=step_kind(record),
        name=handler.name,
        queue=record["queue"],
        status=status,
        attempts=record["attempt"],
        since=from_millis(record["since"]),
        waits_for=status_text.waits_for(
            record, _id(record), error, _readable(stored.more), ahead, served=stored.served
        ),
        due=from_millis(record["due"]) if "due" in record else None,
        cause=record.get("cause"),
        error=error,
        output=output,
        arguments=arguments["args"][0] if _is_named_call(record, arguments) else arguments,
        group=record.get("group"),
        traceback=traceback,
    )


def _is_named_call(record: Step, input: Any) -> bool:
    """A call that no response of the harness's own model made is stored as a `ctx.step` is, with its name."""
    is_inner = "parent" in record and place_of(record["id"]) is None and step_kind(record) == "tool"
    return is_inner and isinstance(input, dict) and input.keys() == {"name", "args"} and bool(input["args"])


def _readable(payload: bytes) -> Any:
    """Evidence that is itself corrupt must not hide the run that it belongs to."""
    try:
        return codec.decode(payload)
    except CorruptData as error:
        return f"<{error}>"
