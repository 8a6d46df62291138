"""The bodies that the API takes, and the replies that have no type elsewhere in perdure."""

import base64
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt

from perdure.state.common.errors import InvalidInput
from perdure.state.model import prompts
from perdure.state.model.reruns import Effect
from perdure.state.model.views import RunInfo


class _Body(BaseModel):
    # A misspelt field would otherwise be a wish that is silently dropped.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class File(_Body):
    data: str
    """Base64."""
    media_type: str
    name: str | None = None

    def decoded(self) -> prompts.File:
        try:
            data = base64.b64decode(self.data, validate=True)
        except ValueError:
            raise InvalidInput("A file's data is not base64: encode it, with padding and no line breaks.") from None
        return prompts.File(data, self.media_type, self.name)


class Budget(_Body):
    tokens: StrictInt | None = None
    cost: StrictFloat | None = None
    """In US dollars."""
    steps: StrictInt | None = None


class Submit(_Body):
    """Give `agent` and `prompt`, or `task` and its `arguments`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"agent": "support", "prompt": "Refund order 7", "session": "customer-42"}]}
    )

    agent: str | None = None
    prompt: str | list[str | File] | None = None
    task: str | None = None
    arguments: dict[str, Any] | None = None
    session: str | None = None
    principal: str | None = None
    tenant: str | None = None
    metadata: dict[str, Any] | None = None
    queue: str | None = None
    delay: StrictFloat | None = None
    """In seconds."""
    at: AwareDatetime | None = None
    deadline: StrictFloat | AwareDatetime | None = None
    """Seconds from now, or a time."""
    busy: Literal["follow_up", "steer", "reject"] = "follow_up"
    budget: Budget | None = None
    labels: dict[str, str] | None = None
    priority: StrictInt = 0
    debounce: StrictFloat | None = None
    """In seconds."""


class Noted(_Body):
    by: str | None = None
    """The person who decided. The token's name is recorded beside it."""
    reason: str | None = None


class MaybeLogged(Noted):
    """It goes into the action log if it has `by`, even as null, or a `reason`."""

    def is_logged(self) -> bool:
        return "by" in self.model_fields_set or self.reason is not None


class Approve(Noted):
    arguments: dict[str, Any] | None = None
    """They replace those of the same names."""


class Cancel(Noted):
    compensate: StrictBool = False


class Retry(Noted):
    budget: Budget | None = None


class Rerun(Noted):
    from_step: str | None = None
    """The name of a `ctx.step`, or the id of an agent's step. By default, the start."""
    repeat_effects: StrictBool = False


class Fork(MaybeLogged):
    id: str | None = Field(default=None, min_length=1)
    """Of the new session. By default, a random one. A confined token cannot choose it."""
    at: str | None = None
    """A run's id for its end, RUN:STEP, or an event's cursor. By default, now."""


class Resolve(Noted):
    decision: Literal["done", "not_done", "fail"]
    result: Any = None


class Signal(MaybeLogged):
    name: str
    payload: Any = None


class Answer(Noted):
    value: Any
    """Text, or other JSON data."""


class ParkedChoice(Noted):
    """Choose by `runs` and filters, or by `steps`, or say `all`."""

    runs: list[str] = Field(default_factory=list, max_length=1000)
    steps: list[str] = Field(default_factory=list, max_length=1000)
    """Ids of parked steps. If one is no longer parked at that attempt, the reply is 409 and nothing is changed."""
    all: StrictBool = False
    expect: StrictInt | None = Field(default=None, ge=0)
    """How many parked steps you saw. If the choice matches another number, the reply is 409 and nothing is changed."""
    until: AwareDatetime | None = None
    """Only steps that were parked at this time or before. It may go with `all`."""
    group: str | None = None
    cause: str | None = None
    name: str | None = None
    queue: str | None = None
    session: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Run(RunInfo):
    """A run, with its answer once its status is done."""

    result: Any


@dataclass
class NewRun:
    id: str
    repeats: list[Effect]
    """The effects that it may repeat."""


@dataclass
class NewSession:
    id: str


@dataclass
class Changed:
    """False if it was so already."""

    changed: bool


@dataclass
class ChangedRuns:
    runs: list[str]


@dataclass
class Document:
    name: str
    revision: int
    version: int
    value: Any
