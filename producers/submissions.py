"""Check an input before anything is stored, and against the run that its key already names."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict

from perdure.state.commands.client import Accepted, Submission, plain_input_for
from perdure.state.common import checks, codec, comparison, handlers, identifiers, traces
from perdure.state.common.checks import Duration
from perdure.state.common.errors import InvalidInput, NotFound
from perdure.state.model.usage import Budget, budget_fields
from perdure.state.queries import runs as run_queries
from perdure.state.redis.pipeline import Pipeline

MAX_METADATA_BYTES = 64 * 1024


class SubmitOptions(TypedDict, total=False):
    """The keyword arguments of `submit` and `enqueue`."""

    session: str | None
    """Runs of one session go one at a time, in order. By default a run has a session of its own."""
    key: str | None
    """The same key gives the same run. With another target, session, principal or input it raises `Conflict`."""
    queue: str | None
    """Overrides the queue that the agent or task declares."""
    delay: Duration | None
    """Start no sooner than this long from now."""
    at: datetime | None
    """Start no sooner than this time, which must have a time zone."""
    deadline: Duration | datetime | None
    """Cancel the run if it has not ended by then. A duration counts from the submission."""
    busy: Literal["follow_up", "steer", "reject"]
    """If the session has an active run: wait for a turn, join that run after its round of tools, or raise."""
    budget: Budget | None
    """Overrides the agent's."""
    principal: str | None
    """On whose behalf the run acts. Tools see it as `ctx.principal`. A session belongs to its first."""
    tenant: str | None
    """Whose turns and limits the run uses. By default its session's principal."""
    metadata: Mapping[str, Any] | None
    """JSON data that tools see as `ctx.metadata`."""


def for_agent(agent: str, prompt: object, options: SubmitOptions) -> Submission:
    return _submission(handlers.for_agent(checks.name(agent, "The agent's name")), prompt, options)


def for_task(task: str, arguments: object, options: SubmitOptions) -> Submission:
    return _submission(handlers.for_task(checks.name(task, "The task's name")), arguments, options)


async def is_same_work(pipeline: Pipeline, submission: Submission, earlier: Accepted) -> bool:
    """Equal inputs can have two fingerprints, as when the first release stored a set. Then the stored input decides."""
    if earlier.fingerprint == submission.fingerprint():
        return True
    if not comparison.has_variants(submission.input):
        return False  # without bringing an archived session back
    try:
        span = await pipeline.run(run_queries.journal_of(earlier.run))
    except NotFound:
        return False
    entry = await run_queries.entry(pipeline, span.session, span.first)
    return entry is not None and submission.repeats(earlier.fingerprint, entry.data)


def _submission(handler: str, input: object, options: SubmitOptions) -> Submission:
    checks.known_names(options, SubmitOptions, "There is no option")
    queue, delay, at = options.get("queue"), options.get("delay"), options.get("at")
    if delay is not None and at is not None:
        raise InvalidInput("Both delay= and at= were given: pass one of them.")
    deadline_in, deadline_at = checks.moment(options.get("deadline"), "deadline=")
    busy = options.get("busy", "follow_up")
    checks.choice(
        busy, "busy=", ("follow_up", "steer", "reject") if handler.startswith("agent:") else ("follow_up", "reject")
    )
    if busy != "follow_up" and (delay is not None or at is not None):
        raise InvalidInput(f"busy={busy!r} is about the session as it is now, so it takes no delay= or at=.")
    return Submission(
        run=identifiers.new_run_id(),
        handler=handler,
        input=plain_input_for(handler, input),
        session=checks.optional_text(options.get("session"), "The session id"),
        key=checks.optional_text(options.get("key"), "The key"),
        principal=checks.optional_text(options.get("principal"), "The principal"),
        tenant=checks.optional_text(options.get("tenant"), "The tenant"),
        queue=None if queue is None else checks.queue(queue),
        delay=None if delay is None else checks.seconds(delay, "delay="),
        at=None if at is None else checks.timestamp(at, "at="),
        metadata=_metadata(options.get("metadata")),
        deadline_in=deadline_in,
        deadline_at=deadline_at,
        busy=None if busy == "follow_up" else busy,
        budget=budget_fields(options.get("budget")),
        trace=traces.current(),
    )


def _metadata(metadata: object) -> dict[str, Any] | None:
    if metadata is None:
        return None
    plain = codec.plain_input(metadata, "The metadata", MAX_METADATA_BYTES)
    if not isinstance(plain, dict):
        raise InvalidInput(f"The metadata is {type(metadata).__name__}: pass a mapping.")
    return plain
