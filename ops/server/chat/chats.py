"""Act on a front end's request, and find the answer that it is to get. Each action is safe to repeat."""

from dataclasses import replace
from typing import NamedTuple

from perdure.ops.server.chat import pending, typed_answers
from perdure.ops.server.chat.inputs import ChatInput, UserMessage
from perdure.ops.server.chat.visitor import Visitor
from perdure.producers import batches, questions, submissions, submitter
from perdure.producers.batches import RunFilter
from perdure.producers.service import Service
from perdure.producers.submissions import SubmitOptions
from perdure.state.commands.client import Submission
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, ForeignSession, InvalidInput, NotFound
from perdure.state.model import views
from perdure.state.model.views import RunInfo, StoredRun
from perdure.state.queries import runs as run_queries

MESSAGE_FIELD = "chat_message"
"""In a run's metadata, the id of the user's message."""

_RECENT_RUNS = 20


class Answer(NamedTuple):
    """What the assistant says to one message of the user's."""

    run: str
    since: int = 0
    """If that message answered a question, the revision of its `TypedAnswer`. The run began before it."""
    is_new: bool = False
    """This request started the run."""

    @property
    def id(self) -> str:
        return f"{self.run}~{self.since}" if self.since else self.run


async def accept(visitor: Visitor, agent: str, input: ChatInput) -> Answer:
    # All are checked first, so that a refusal changes nothing.
    checked = [
        await pending.check(visitor, await _run_in(visitor, input.chat, reply.id.partition(":")[0]), reply)
        for reply in input.replies
    ]
    replies = [reply for reply in checked if reply is not None]
    if input.message is not None:
        answer = await _say(visitor, agent, input.chat, input.message, {reply.id for reply in replies})
    elif input.continues is not None:
        run_id, _, since = input.continues.partition("~")
        await _run_in(visitor, input.chat, run_id, top_run_of=agent)
        answer = Answer(run_id, int(since) if since.isdecimal() else 0)
    elif run := await latest_run(visitor, agent, input.chat):
        answer = await latest_answer(visitor, run)
    else:
        raise InvalidInput("The chat has no answer to go on with, and the last message is not a user's. Send one.")
    for reply in replies:
        await pending.apply(visitor, reply)
    return answer


async def latest_run(visitor: Visitor, agent: str, chat: str) -> RunInfo | None:
    """A chat that is out of reach looks the same as a new one."""
    filters = RunFilter(agent=agent, session=chat, limit=_RECENT_RUNS)
    runs = (await visitor.run(batches.page(visitor.service, filters, visitor.scope))).runs
    if not runs or not await visitor.reaches(chat):
        return None
    return next((run for run in runs if MESSAGE_FIELD in run.metadata), runs[0])


async def latest_answer(visitor: Visitor, run: RunInfo) -> Answer:
    listed, _ = await typed_answers.read(visitor, run.session_id)
    return Answer(run.id, max((each.revision for each in listed if each.run == run.id), default=0))


async def _say(visitor: Visitor, agent: str, chat: str, message: UserMessage, replied: set[str]) -> Answer:
    latest = await latest_run(visitor, agent, chat)
    submission = _submission(visitor, agent, chat, message, latest)
    if latest is None:
        return await _submit(visitor, chat, submission)
    asked = [] if latest.ended else await visitor.run(questions.listed(visitor.service, chat))
    asked = pending.oldest_first(question for question in asked if question.id not in replied)
    if typed := typed_answers.find((await typed_answers.read(visitor, chat))[0], message):
        # The first request may have been cut before it gave the answer, or have come too late.
        own = next((question for question in asked if question.id == typed.question), None)
        typed = await typed_answers.apply(
            visitor, typed, pending.checked_answer(own, message.prompt) if own else message.prompt
        )
    elif asked and not await visitor.run(_is_stored(visitor.service, submission)):
        typed = await typed_answers.give(visitor, chat, message, asked[0], latest.id)
    return Answer(typed.run, typed.revision) if typed else await _submit(visitor, chat, submission)


def _submission(visitor: Visitor, agent: str, chat: str, message: UserMessage, latest: RunInfo | None) -> Submission:
    key = codec.as_text(["chat", visitor.principal, agent, chat, message.id])
    options = SubmitOptions(session=chat, key=key, principal=visitor.principal, metadata={MESSAGE_FIELD: message.id})
    # A run that is in a tool may wait for days. A message that joins it gets its next words, which one in line misses.
    if visitor.debounce and not (latest and any(step.kind != "model" for step in latest.steps)):
        options["debounce"] = visitor.debounce
    else:
        options["busy"] = "steer"
    options["labels"] = visitor.labels
    return replace(submissions.for_agent(agent, message.prompt, options), scope=visitor.scope)


async def _is_stored(service: Service, submission: Submission) -> bool:
    _, earlier = await submitter.find(await submitter.place(service.pipelines, submission), submission)
    return earlier is not None


async def _submit(visitor: Visitor, chat: str, submission: Submission) -> Answer:
    foreign = ForeignSession(f"The chat {checks.brief(chat)} is another's. Start a chat with a new id.")
    try:
        run_id = await visitor.run(visitor.service.submit(submission))
    except ForeignSession:
        raise foreign from None
    except Conflict:
        raise Conflict(typed_answers.NO_EDITING) if await visitor.reaches(chat) else foreign from None
    if not await visitor.reaches(chat):  # a key is looked up before the scope is
        raise foreign
    return Answer(run_id, is_new=run_id == submission.run)


async def _run_in(visitor: Visitor, chat: str, run_id: str, top_run_of: str | None = None) -> StoredRun:
    """A user knows the ids of the child runs that ask them, but may not follow those."""
    if identifiers.is_run_id(run_id) and await visitor.reaches(chat):
        for run in await visitor.read(run_id, run_queries.stored([run_id])):
            info = views.run_info(run)
            if info.session_id == chat and (top_run_of is None or (info.name, info.parent_id) == (top_run_of, None)):
                return run
    raise NotFound(f"This chat has no answer or request {checks.brief(run_id)}. Send a new message.")
