"""Check an input before anything is stored, and against the run that its key already names."""

import re
from collections.abc import Iterable, Mapping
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
MOST_LABELS, LONGEST_LABEL, HIGHEST_PRIORITY = 16, 256, 100
_LABEL_NAME = re.compile(r"[A-Za-z0-9_./-]{1,64}")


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
    labels: Mapping[str, str] | None
    """Names and values by which `client.runs` finds the run."""
    priority: int
    """From 0 to 100. Within a queue, the steps of a higher one go first."""
    debounce: Duration | None
    """Wait until the session has had no more such prompts for this long, and answer them all in one turn."""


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
        labels=checked_labels(options.get("labels")),
        priority=_priority(options.get("priority")),
        debounce=_debounce(handler, options),
    )


def checked_labels(labels: object) -> dict[str, str] | None:
    if labels is None:
        return None
    if not isinstance(labels, Mapping) or len(labels) > MOST_LABELS:
        raise InvalidInput(f"labels= is {checks.brief(labels)}: pass a mapping of up to {MOST_LABELS} names to text.")
    for name, value in labels.items():
        if not (isinstance(name, str) and _LABEL_NAME.fullmatch(name)):
            raise InvalidInput(f"The label {checks.brief(name)} is not valid: use 1 to 64 letters, digits or _ . / -")
        if len(checks.text(value, f"The label {name}")) > LONGEST_LABEL:
            raise InvalidInput(f"The label {name} has over {LONGEST_LABEL} characters: put long values in metadata=.")
    return {str.__str__(name): str.__str__(value) for name, value in labels.items()} or None


def parse_labels(given: Iterable[str]) -> dict[str, str] | None:
    """From a flag or a query, each as NAME=VALUE."""
    labels: dict[str, str] = {}
    for text in given:
        name, sign, value = text.partition("=")
        if not sign or labels.setdefault(name, value) != value:
            raise InvalidInput(f"The label {checks.brief(text)} is not valid: write NAME=VALUE, once for each name.")
    return checked_labels(labels)


def _priority(priority: object) -> int | None:
    if priority is not None and (type(priority) is not int or not 0 <= priority <= HIGHEST_PRIORITY):
        raise InvalidInput(
            f"priority= is {checks.brief(priority)}: pass a whole number from 0, which is the default and the lowest, "
            f"to {HIGHEST_PRIORITY}."
        )
    return priority or None


def _debounce(handler: str, options: SubmitOptions) -> float | None:
    if (given := options.get("debounce")) is None or not (seconds := checks.seconds(given, "debounce=")):
        return None
    if not handler.startswith("agent:") or options.get("session") is None:
        raise InvalidInput("debounce= joins the prompts of one conversation: submit to an agent, with a session=.")
    if options.get("busy", "follow_up") != "follow_up" or options.get("delay") is not None or options.get("at"):
        raise InvalidInput("debounce= decides when the run starts, so it takes no busy=, delay= or at=.")
    return seconds


def _metadata(metadata: object) -> dict[str, Any] | None:
    if metadata is None:
        return None
    plain = codec.plain_input(metadata, "The metadata", MAX_METADATA_BYTES)
    if not isinstance(plain, dict):
        raise InvalidInput(f"The metadata is {type(metadata).__name__}: pass a mapping.")
    return plain
