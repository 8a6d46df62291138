"""The journal's events. An entry is an event's JSON, its run, and up to two payloads, `data` and `extra`."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model import attachments


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    v: Literal[1]


class _AttemptEvent(_Event):
    step: str
    attempt: int
    mode: Literal["screen", "reconcile", "report"] | None = None
    """Set if this is not the call itself, but what comes before or after its attempt."""
    harness: bool | None = None
    """Set in the intents and the marker of the step that holds a harness's requests and calls."""
    question: bool | None = None
    """The step is a `ctx.ask`: its intent asks, its marker has the answer, and `aborted` closes it without one."""


class Input(_Event):
    """A run was accepted. `data` is its prompt or its arguments."""

    type: Literal["input"]
    handler: str
    due: int | None = None
    parent: str | None = None


class Intent(_AttemptEvent):
    """An attempt is about to start."""

    type: Literal["intent"]
    handler: str
    replay: Literal["safe", "never"]
    resumed: bool | None = None
    own: bool | None = None
    """The tool is a harness's own, and `data` is its arguments."""
    seen: int | None = None
    """Of a step inside a tool: how many records of observations that tool had by then."""
    worker: str


class Marker(_AttemptEvent):
    """A step is complete. `data` is its result, and `extra` what the model sees of a long one, or one with files."""

    type: Literal["marker"]
    hash: str
    ok: bool
    reused: str | None = None
    """The call with the same business key whose result this is."""
    undoes: str | None = None
    edits: str | None = None
    """The decisions that changed the call's arguments: their entries' ids, with commas between them."""
    acts_as: str | None = None
    """Its idempotency key, if it took over that of a call that was cut."""
    attachments: str | None = None
    """Which parts of the result are files."""
    undoable: bool | None = None
    """Its tool has a compensation."""
    started: str | None = None
    """The run that a `ctx.start` made."""
    restarts: bool | None = None
    """A task called `ctx.restart`, and `data` is its new arguments."""


class Aborted(_AttemptEvent):
    """An attempt ended with no result. `data` is its error, and `extra` its partial output."""

    type: Literal["aborted"]
    cause: str
    detail: str | None = None


class Uncertain(_AttemptEvent):
    """Nobody knows whether the attempt took effect."""

    type: Literal["uncertain"]


class Resolved(_AttemptEvent):
    """A person settled an uncertain attempt, or answered a question. `data` says who and why."""

    type: Literal["resolved"]
    decision: Literal["done", "not_done", "fail"]


class NotDone(_AttemptEvent):
    """A reconciler found no trace of the attempt. That is not `believed` while the attempt could still act."""

    type: Literal["not_done"]
    believed: bool


class Asked(_AttemptEvent):
    """The call needs approval. `data` is its final arguments, and `extra` why an edit was not taken."""

    type: Literal["asked"]
    request: int
    hash: str


class Decided(_AttemptEvent):
    """A request for approval was answered. `data` says who and why, and has any edited `arguments`."""

    type: Literal["decided"]
    request: int
    hash: str
    decision: Literal["approved", "denied", "expired"]


class Waiting(_AttemptEvent):
    """The step gave up its worker. `data` says what a tool's branches wait for."""

    type: Literal["waiting"]


class Received(_Event):
    """A wait took a signal, whose payload is `data`."""

    type: Literal["received"]
    step: str


class Spawned(_Event):
    """A tool asked for child runs."""

    type: Literal["spawned"]
    step: str
    handler: str
    total: int
    seen: int | None = None
    """As in an `Intent`."""


class Signalled(_Event):
    """A signal came. `data` is its name."""

    type: Literal["signalled"]


class Joined(_Event):
    """An input that steers became part of the active run. `data` is its prompt."""

    type: Literal["joined"]
    into: str


class DocumentEdit(_Event):
    """`data` has the document's name, its version and the JSON Patch."""

    type: Literal["document"]
    step: str | None = None
    revision: int


class FilesEdit(_Event):
    """A volume changed. It is stored since the entry `previous`, or whole. As an `Entry`, its `data` names paths."""

    type: Literal["files"]
    volume: Literal["workspace", "harness"]
    step: str | None = None
    previous: str | None = None


class Appended(_Event):
    """Messages were added with no model request. `data` is their exchanges."""

    type: Literal["appended"]


class Checkpoint(_Event):
    """The model's context starts here. `data` has the summary, and the exchanges that were kept whole."""

    type: Literal["context"]
    reason: Literal["summary", "reset", "fork"]


class SessionNote(_Event):
    """`data` is the session's new model, or where it was forked from."""

    type: Literal["model", "forked"]


class Parked(_AttemptEvent):
    """The step went to the dead-letter queue."""

    type: Literal["parked"]
    cause: str


class Late(_AttemptEvent):
    """An attempt that had lost its step reported `data`. It is evidence, and decides nothing."""

    type: Literal["late"]


class Operated(_Event):
    """A person requeued, discarded or cancelled the run. `data` says who and why."""

    type: Literal["retried", "discarded", "cancelled"]


class Ended(_Event):
    type: Literal["ended"]
    status: Literal["done", "failed", "cancelled"]
    unreceived: int | None = None
    """How many signals were sent to the run that no wait took."""


class Unreadable(BaseModel):
    """Never stored: it stands for an entry that cannot be read."""

    type: Literal["unreadable"] = "unreadable"
    problem: str


Event = (
    Input | Intent | Marker | Aborted | Uncertain | Resolved | NotDone | Asked | Decided | Waiting | Received | Spawned
    | Signalled | Parked | Late | Operated | Ended | Joined | DocumentEdit | Appended | Checkpoint | SessionNote
    | FilesEdit
)  # fmt: skip
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    run: str
    event: Event | Unreadable
    data: Any = None
    extra: Any = None
    size: int = 0

    @property
    def time(self) -> datetime:
        return from_millis(int(self.id.split("-")[0]))


def to_millis(time: datetime) -> int:
    """Rounded down, and exact, which a float's product is not."""
    return (time - from_millis(0)) // timedelta(milliseconds=1)


def from_millis(millis: float) -> datetime:
    return datetime.fromtimestamp(millis / 1000, UTC)


def entry_order(entry_id: str) -> list[int]:
    return [int(part) for part in entry_id.split("-") if part]


class StoredEntry(NamedTuple):
    """A journal entry as it is in its stream."""

    id: bytes
    run: bytes
    event: bytes
    """JSON, which Lua writes."""
    data: bytes
    extra: bytes
    """Like `data`, users' content. docs/reference/format.md says what each holds for each event."""


def parse_entry(stored: StoredEntry, *, whole: bool, files: bool = False) -> Entry:
    """A result that has an excerpt is left out, unless it is wanted `whole`, or for the sake of its `files`."""
    entry_id, run, data, extra = stored.id.decode(), stored.run.decode(errors="replace"), stored.data, stored.extra
    try:
        event = _EVENT.validate_json(stored.event)
        expected_hash = attached = None
        if isinstance(event, Marker):
            expected_hash = event.hash
            if not data:
                raise CorruptData("a marker has no result")
            if extra and event.ok and not whole and not (files and event.attachments):
                data = b""
            else:
                attached = event.attachments
        elif isinstance(event, FilesEdit):
            data, extra = extra, b""  # only `volumes` reads the change itself
        size = len(data) + len(extra) + len(stored.event)
        value = attachments.restore(codec.decode(data, expected_hash), attached)
        return Entry(entry_id, run, event, value, codec.decode(extra), size)
    except ValidationError:
        return Entry(entry_id, run, Unreadable(problem="it is not an event of this format"))
    except CorruptData as error:
        return Entry(entry_id, run, Unreadable(problem=str(error)))
