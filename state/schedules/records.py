"""A schedule as it is stored: a definition, which is users' content, and a state, which the scripts read."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, cast

from perdure.state.commands.client import Submission
from perdure.state.common import checks, codec, handlers, identifiers
from perdure.state.common.checks import millis
from perdure.state.common.errors import CorruptData, InvalidInput
from perdure.state.common.scope import Scope, ScopeFields
from perdure.state.schedules import cron as crons
from perdure.state.schedules.cron import Cron

LONGEST_NAME = 200

VERDICTS = ("fired", "overlap", "foreign", "skipped")
"""What became of a tick. It has no run if the last is unfinished, if its session is another's, or if it was missed."""


@dataclass
class Definition:
    """It checks itself, whether it comes from a client, from Redis or from an export. `input` is plain data."""

    name: str
    cron: str
    handler: str
    input: Any
    timezone: str = "UTC"
    missed: Literal["latest", "skip"] = "latest"
    overlap: Literal["skip", "allow"] = "skip"
    session: str | None = None
    principal: str | None = None
    tenant: str | None = None
    metadata: dict[str, Any] | None = None
    queue: str | None = None
    ticks: Cron = field(init=False)

    def __post_init__(self) -> None:
        shown = checks.brief(check_name(self.name))
        self.ticks = crons.parse(self.cron, self.timezone, shown)
        crons.check_rules(self.missed, self.overlap, shown)
        kind, _, target = checks.text(self.handler, "The handler").partition(":")
        checks.choice(kind, "The kind of target", ("agent", "task"))
        checks.name(target, "The target's name")
        for option in ("session", "principal", "tenant"):
            checks.optional_text(getattr(self, option), f"{option}= of {shown}")
        if self.queue is not None:
            checks.queue(self.queue)
        if not isinstance(self.input, dict if kind == "task" else str | list):
            raise InvalidInput(f"The input of {shown} does not suit the {handlers.parse(self.handler)}.")
        if not isinstance(self.metadata, dict | None):
            raise InvalidInput(f"metadata= of {shown} is {type(self.metadata).__name__}: pass a mapping.")
        if taken := (self.metadata or {}).keys() & {"schedule", "tick"}:
            raise InvalidInput(f"metadata= of {shown} has {min(taken)!r}, which each tick sets. Use another name.")

    @classmethod
    def of(cls, plain: object) -> "Definition":
        """Fields that a later version adds are passed over."""
        if not isinstance(plain, dict) or not plain.keys() >= {"name", "cron", "handler", "input"}:
            raise InvalidInput("It lacks its name, its cron expression, its handler or its input.")
        return cls(**{name: plain[name] for name in _STORED if name in plain})

    @property
    def id(self) -> str:
        return identifiers.opaque(self.name)

    def plain(self) -> dict[str, Any]:
        return {name: value for name in _STORED if (value := getattr(self, name)) is not None}

    def submission(self, run: str, tick: float) -> Submission:
        metadata = (self.metadata or {}) | self.ticks.metadata(self.name, tick)
        return Submission(
            run, self.handler, self.input,
            session=self.session, queue=self.queue, principal=self.principal, tenant=self.tenant, metadata=metadata,
        )  # fmt: skip


_STORED = [each.name for each in fields(Definition) if each.init]


class Sending(TypedDict):
    """A tick on its way to another partition."""

    run: str
    tick: int
    following: int


class ScheduleState(TypedDict):
    """Times are in milliseconds."""

    revision: str
    """Each write has a new one, and names the one that it replaces."""
    handler: str
    due: int
    """The first tick that has been neither fired nor skipped."""
    partition: int
    """Where its runs go."""
    queue: NotRequired[str]
    owner: NotRequired[str]
    """The hash of its principal."""
    session: NotRequired[str]
    """The hash of its session."""
    scope: NotRequired[ScopeFields]
    """The confines of the token that made it, which hold for each tick."""
    tick: NotRequired[int]
    """The latest tick that was fired or skipped."""
    run: NotRequired[str]
    """Of the latest tick that fired."""
    run_partition: NotRequired[int]
    sending: NotRequired[Sending]
    imported: NotRequired[str]
    """The export or the move that it came from."""


class StoredSchedule(NamedTuple):
    id: str
    """The hash of its name."""
    revision: str
    """Empty if the state is missing or unreadable."""
    state: bytes
    content: bytes
    look_at: int | None
    """When a worker is next to look at it."""

    @property
    def exists(self) -> bool:
        return bool(self.state or self.content or self.look_at)


class Record(NamedTuple):
    definition: Definition
    state: ScheduleState


def check_name(name: object) -> str:
    if not 0 < len(name := checks.text(name, "The schedule's name")) <= LONGEST_NAME:
        raise InvalidInput(f"The schedule's name has {len(name):,} characters: use 1 to {LONGEST_NAME}.")
    return name


def new_state(definition: Definition, due: float, partition: int) -> ScheduleState:
    state = ScheduleState(
        revision=identifiers.new_token(), handler=definition.handler, due=millis(due), partition=partition
    )
    if definition.queue is not None:
        state["queue"] = definition.queue
    if definition.principal is not None:
        state["owner"] = identifiers.opaque(definition.principal)
    if definition.session is not None:
        state["session"] = identifiers.opaque(definition.session)
    return state


def state_of(stored: StoredSchedule, partitions: int) -> ScheduleState | None:
    """None if it is missing or damaged."""
    try:
        state = json.loads(stored.state)
        sending = state.get("sending", {"run": "", "tick": 0, "following": 0})
        revision, texts = state["revision"], (state["handler"], state.get("run", ""), sending["run"])
        times = (state["due"], state.get("tick", 0), sending["tick"], sending["following"])
        places = (state["partition"], state.get("run_partition", 0))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    is_sound = (
        revision == stored.revision
        and all(type(text) is str for text in texts)
        and all(type(time) is int and 0 <= time < 10**14 for time in times)
        and all(type(place) is int and 0 <= place < partitions for place in places)
    )
    return cast(ScheduleState, state) if is_sound else None


def read(stored: StoredSchedule, partitions: int) -> Record:
    try:
        if (state := state_of(stored, partitions)) is None:
            raise CorruptData("its state is missing or damaged")
        if (definition := Definition.of(codec.decode(stored.content))).id != stored.id:
            raise CorruptData("it has the definition of another")
    except (CorruptData, InvalidInput) as error:
        raise CorruptData(
            f"schedule {stored.id} cannot be read, and does not fire: {str(error).rstrip('.')}. "
            f"Make it again, or run `perdure schedules remove --id {stored.id}`."
        ) from None
    return Record(definition, state)


def is_in_scope(state: ScheduleState | None, scope: Scope | None) -> bool:
    if scope is None or state is None:
        return scope is None
    confines = scope.fields()
    is_own = confines["owner"] in (None, state.get("owner"))
    return is_own and (confines["handlers"] is None or state["handler"] in confines["handlers"])


def settled(state: ScheduleState, verdict: str | None) -> ScheduleState:
    """The state once it is known what became of the tick that was being sent. With no verdict it is still due."""
    state = state.copy()
    if (sending := state.pop("sending", None)) and verdict in VERDICTS:
        state["tick"], state["due"] = sending["tick"], sending["following"]
        if verdict == "fired":
            state["run"], state["run_partition"] = sending["run"], state["partition"]
    return state
