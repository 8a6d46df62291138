"""The approvals and questions that runs of a chat wait for, and the user's replies to them."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from perdure.ops.server.chat import inputs
from perdure.ops.server.chat.inputs import Body, Reply
from perdure.ops.server.chat.visitor import Visitor
from perdure.ops.server.replies import Forbidden
from perdure.producers import questions
from perdure.state.common import checks
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.model import views
from perdure.state.model.actions import Note
from perdure.state.model.questions import Question, check_choice
from perdure.state.model.views import Approval, StoredRun
from perdure.state.queries import runs as run_queries

log = logging.getLogger("perdure.action")


class Decision(Body):
    approved: bool
    reason: str | None = None
    edited_args: Any = None


class CheckedReply(NamedTuple):
    id: str
    value: Any
    """A `Decision`, or the answer to a question."""


async def requests_of(visitor: Visitor, runs: Iterable[StoredRun]) -> tuple[list[Approval], list[Question]]:
    """The runs are of one tree. Only those that wait for a person are read again, with their steps' inputs."""
    waits = ("approval", "question")
    ids = [run.record["id"] for run in runs if any(step.record.get("wait") in waits for step in run.steps)]
    found = await visitor.read(ids[0], run_queries.stored(ids, inputs=True)) if ids else []
    approvals = [approval for run in found for approval in views.approvals(run)]
    return approvals, oldest_first(question for run in found for question in views.open_questions(run))


def oldest_first(found: Iterable[Question]) -> list[Question]:
    """The question that is shown first must be the one that the next message answers."""
    return sorted(found, key=lambda question: (question.asked, question.id))


async def check(visitor: Visitor, run: StoredRun, reply: Reply) -> CheckedReply | None:
    """None if there is nothing to do, as when the request was sent before."""
    approvals, asked = await requests_of(visitor, [run])
    for approval in approvals:
        if approval.id == reply.id:
            if not await visitor.may_approve(approval):
                raise Forbidden(
                    f"You may not approve or deny this call of {approval.tool}. It waits for someone who may."
                )
            return CheckedReply(reply.id, _decision(reply.payload))
    for question in asked:
        if question.id == reply.id and reply.payload is not None:
            return CheckedReply(reply.id, checked_answer(question, reply.payload))
    return None


def checked_answer(question: Question, answer: Any) -> Any:
    """A choice that is typed may differ in case and spacing."""
    if isinstance(answer, str) and answer not in (choices := question.choices or []):
        answer = next((each for each in choices if each.casefold().split() == answer.casefold().split()), answer)
    check_choice(question, answer)
    return answer


async def apply(visitor: Visitor, reply: CheckedReply, token: str = "") -> bool:
    """Returns whether it was taken, now or by an earlier call with this token."""
    if isinstance(decision := reply.value, Decision):
        action, verdict = ("approve", "approved") if decision.approved else ("deny", "denied")
        work = visitor.service.decide(
            reply.id, verdict, Note(visitor.principal, decision.reason or None, visitor.token)
        )
    else:
        action = "answer"
        work = questions.answer(
            visitor.service, reply.id, reply.value, Note(visitor.principal, None, visitor.token), token
        )
    with suppress(Conflict):  # someone else was first, and the stream shows what came of that
        await visitor.run(work)
        fields = {"action": action, "subject": reply.id, "token": visitor.token, "by": visitor.principal}
        log.info("%s %s, in a chat, by %s", action, reply.id, checks.brief(visitor.principal), extra={"fields": fields})
        return True
    return False


def _decision(payload: Any) -> Decision:
    plain = {"approved": bool(payload)} if isinstance(payload, bool | None) else payload
    decision = inputs.parse(Decision, plain, "resume.payload")
    if decision.edited_args is not None:  # the app allowed this user to approve the call as it is
        raise InvalidInput("A call's arguments cannot be edited from a chat. Deny it, and say what to change.")
    return decision
