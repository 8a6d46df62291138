"""`ctx.restart`: a task's step ends, and its next step is the same task with new arguments."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from perdure.consumers.definitions.signature import BadArguments
from perdure.consumers.execution.function_attempt import FunctionAttempt
from perdure.state.commands.client import plain_input_for
from perdure.state.common.errors import InvalidInput, PerdureError
from perdure.state.lifecycle import trimming
from perdure.state.model.outcomes import Commit, NewStep, Outcome

log = logging.getLogger("perdure.worker")

_SHARE_OF_DEADLINE = 0.25


def checked_arguments(attempt: FunctionAttempt, arguments: object) -> Any:
    tool, handler = attempt.tool, attempt.lease.handler
    if not handler.startswith("task:"):
        raise InvalidInput("ctx.restart works only in a task. An agent's tool can begin one with ctx.start.")
    if tool.key or tool.approval or tool.compensation:
        raise InvalidInput(
            f"{tool.name} has key=, approval= or compensate=, which are about one call, so it cannot restart. "
            "Give them to a task that it calls."
        )
    plain = plain_input_for(handler, arguments)
    try:
        tool.signature.validate(plain)
    except BadArguments as problem:
        raise InvalidInput(f"The arguments of ctx.restart are not valid for {tool.name}: {problem}") from None
    return plain


def outcome_of(attempt: FunctionAttempt, arguments: Any) -> Outcome:
    lease, commit = attempt.lease, attempt.returned(arguments)
    following = NewStep(str(int(lease.step) + 1), lease.handler, lease.queue)
    return replace(commit, next=following, restarts=True) if isinstance(commit, Commit) else commit


async def trim_history(attempt: FunctionAttempt) -> None:
    """As a pass begins. What is left is trimmed by the next, so nothing here may fail the task."""
    lease = attempt.lease
    if not lease.handler.startswith("task:") or lease.step in ("1", "2") or lease.record.get("inner"):
        return
    try:
        async with asyncio.timeout(attempt.tool.timeout * _SHARE_OF_DEADLINE):
            await trimming.trim(attempt.runtime.pipeline, lease)
    except (TimeoutError, PerdureError) as error:
        log.warning("The history of run %s was not all trimmed: %s", lease.run, str(error) or "that took too long")
