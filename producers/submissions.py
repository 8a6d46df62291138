"""Check an input before anything is stored."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from perdure.state import checks, codec, handlers, keys
from perdure.state.checks import Duration
from perdure.state.errors import InvalidInput
from perdure.state.requests import Submission

MAX_METADATA_BYTES = 64 * 1024


class SubmitOptions(TypedDict, total=False):
    """The keyword arguments of `submit` and `enqueue`."""

    session: str | None
    """Runs of one session go one at a time, in order. By default a run has a session of its own."""
    key: str | None
    """The same key gives the same run. With another target, session or input it raises `Conflict`."""
    queue: str | None
    """Overrides the queue that the agent or task declares."""
    delay: Duration | None
    """Start no sooner than this long from now."""
    at: datetime | None
    """Start no sooner than this time, which must have a time zone."""
    principal: str | None
    """On whose behalf the run acts. Tools see it as `ctx.principal`."""
    metadata: Mapping[str, Any] | None
    """JSON data that tools see as `ctx.metadata`."""


def for_agent(agent: str, prompt: str, options: SubmitOptions) -> Submission:
    if not isinstance(prompt, str):
        raise InvalidInput(f"The prompt must be text, not {type(prompt).__name__}. For a task, use enqueue().")
    handler = handlers.for_agent(checks.name(agent, "The agent's name"))
    return _submission(handler, codec.plain_input(prompt, "The prompt"), options)


def for_task(task: str, arguments: object, options: SubmitOptions) -> Submission:
    handler = handlers.for_task(checks.name(task, "The task's name"))
    plain = codec.plain_input({} if arguments is None else arguments, "The task's input")
    if not isinstance(plain, dict):
        raise InvalidInput(
            f"A task's input is {type(arguments).__name__}: pass a mapping from its parameters' names to "
            "values. For an agent, use submit()."
        )
    return _submission(handler, plain, options)


def _submission(handler: str, plain: Any, options: SubmitOptions) -> Submission:
    if unknown := options.keys() - SubmitOptions.__annotations__.keys():
        raise InvalidInput(f"There is no option {min(unknown)!r}. Use {', '.join(SubmitOptions.__annotations__)}.")
    queue, delay, at = options.get("queue"), options.get("delay"), options.get("at")
    if delay is not None and at is not None:
        raise InvalidInput("Both delay= and at= were given: pass one of them.")
    return Submission(
        run=keys.new_run_id(),
        handler=handler,
        input=plain,
        session=checks.optional_text(options.get("session"), "The session id"),
        key=checks.optional_text(options.get("key"), "The key"),
        principal=checks.optional_text(options.get("principal"), "The principal"),
        queue=None if queue is None else checks.queue(queue),
        delay=None if delay is None else checks.seconds(delay, "delay="),
        at=None if at is None else _timestamp(at),
        metadata=_metadata(options.get("metadata")),
    )


def _timestamp(at: object) -> float:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidInput(f"at= is {checks.brief(at)}: pass a datetime with a time zone, such as datetime.now(UTC).")
    if at.year > 2200:
        raise InvalidInput(f"at= is in the year {at.year}: pass a time no later than 2200.")
    return at.timestamp()


def _metadata(metadata: object) -> dict[str, Any] | None:
    if metadata is None:
        return None
    plain = codec.plain_input(metadata, "The metadata", MAX_METADATA_BYTES)
    if not isinstance(plain, dict):
        raise InvalidInput(f"The metadata is {type(metadata).__name__}: pass a mapping.")
    return plain
