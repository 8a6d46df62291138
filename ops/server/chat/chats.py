"""Act on a front end's request, and find the run whose answer it is to get. Each action is safe to repeat."""

import logging
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import cast

from perdure.ops.server.chat.inputs import ChatInput, Decision, UserMessage
from perdure.ops.server.chat.visitor import Visitor
from perdure.ops.server.replies import Forbidden
from perdure.producers import batches, submissions
from perdure.producers.batches import RunFilter
from perdure.producers.submissions import SubmitOptions
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, ForeignSession, InvalidInput, NotFound
from perdure.state.model import views
from perdure.state.model.actions import Note
from perdure.state.model.views import Approval, RunInfo, StoredRun
from perdure.state.queries import runs as run_queries

log = logging.getLogger("perdure.action")

MESSAGE_FIELD = "chat_message"
"""In a run's metadata, the id of the user's message."""

_RECENT_RUNS = 20
_RESUMABLE_FOR = timedelta(hours=1)
_MOST_DELIVERED = 50_000


class Deliveries:
    """The answers that this process has sent to their end.

    A client that lost its connection may come back after the run has ended, and its request does not say so. To send
    an answer again does no harm, since the client replaces the message of that id. So this need not be stored.
    """

    def __init__(self) -> None:
        self._runs: OrderedDict[str, datetime | None] = OrderedDict()

    def add(self, run: RunInfo) -> None:
        self._runs[run.id] = run.ended
        if len(self._runs) > _MOST_DELIVERED:
            self._runs.popitem(last=False)

    def is_due(self, run: RunInfo) -> bool:
        if run.ended is None:
            return True
        return self._runs.get(run.id) != run.ended and datetime.now(UTC) - run.ended < _RESUMABLE_FOR


async def accept(visitor: Visitor, agent: str, input: ChatInput) -> str:
    """Returns the id of the run to follow."""
    # All are checked first, so that a refusal changes nothing.
    allowed = [each for each in input.decisions if await _is_open(visitor, input.chat, each)]
    if input.message is not None:
        run_id = await _submit(visitor, agent, input.chat, input.message)
    elif input.continues is not None:
        run_id = (await _run_in(visitor, input.chat, input.continues)).record["id"]
    elif run := await latest(visitor, agent, input.chat):
        run_id = run.id
    else:
        raise InvalidInput("The chat has no answer to go on with, and the last message is not a user's. Send one.")
    for decision in allowed:
        await _decide(visitor, decision)
    return run_id


async def latest(visitor: Visitor, agent: str, chat: str) -> RunInfo | None:
    """A chat that is out of reach looks the same as a new one."""
    filters = RunFilter(agent=agent, session=chat, limit=_RECENT_RUNS)
    runs = (await visitor.run(batches.page(visitor.service, filters, visitor.scope))).runs
    if not runs or not await visitor.reaches(chat):
        return None
    return next((run for run in runs if MESSAGE_FIELD in run.metadata), runs[0])


async def open_approvals(visitor: Visitor, run: StoredRun) -> list[Approval]:
    if not any(step.record.get("wait") == "approval" for step in run.steps):
        return []
    run_id = run.record["id"]
    found = await visitor.read(run_id, run_queries.stored([run_id], inputs=True))
    return [approval for each in found for approval in views.approvals(each)]


async def _submit(visitor: Visitor, agent: str, chat: str, message: UserMessage) -> str:
    options = SubmitOptions(session=chat, principal=visitor.principal, busy="steer")
    options |= SubmitOptions(metadata={MESSAGE_FIELD: message.id}) | cast(SubmitOptions, visitor.options)
    options["key"] = codec.as_text(["chat", visitor.principal, agent, chat, message.id])
    submission = replace(submissions.for_agent(agent, message.prompt, options), scope=visitor.scope)
    foreign = ForeignSession(f"The chat {checks.brief(chat)} is another's. Start a chat with a new id.")
    try:
        run_id = await visitor.run(visitor.service.submit(submission))
    except ForeignSession:
        raise foreign from None
    except Conflict:
        if not await visitor.reaches(chat):
            raise foreign from None
        raise Conflict("A message cannot be edited once it has been sent. Send the change as a new message.") from None
    if not await visitor.reaches(chat):  # a key is looked up before the scope is
        raise foreign
    return run_id


async def _run_in(visitor: Visitor, chat: str, run_id: str) -> StoredRun:
    if identifiers.is_run_id(run_id) and await visitor.reaches(chat):
        for run in await visitor.read(run_id, run_queries.stored([run_id])):
            if views.run_info(run).session_id == chat:
                return run
    raise NotFound(f"This chat has no answer or request {checks.brief(run_id)}. Send a new message.")


async def _is_open(visitor: Visitor, chat: str, decision: Decision) -> bool:
    run = await _run_in(visitor, chat, decision.id.partition(":")[0])
    approval = next((each for each in await open_approvals(visitor, run) if each.id == decision.id), None)
    if approval is not None and not await visitor.may_approve(approval):
        raise Forbidden(f"You may not approve or deny this call of {approval.tool}. It waits for someone who may.")
    return approval is not None


async def _decide(visitor: Visitor, decision: Decision) -> None:
    action, verdict = ("approve", "approved") if decision.is_approved else ("deny", "denied")
    note = Note(visitor.principal, decision.reason or None, visitor.token)
    with suppress(Conflict):  # someone else was first, and the stream shows what they decided
        await visitor.run(visitor.service.decide(decision.id, verdict, note))
        fields = {"action": action, "subject": decision.id, "token": visitor.token, "by": visitor.principal}
        log.info("%s %s, from a chat, by %s", action, decision.id, checks.brief(note.by), extra={"fields": fields})
