"""A message that a user sends while a question is open is its answer, and starts no run.

So no run's key can recognise that message when it is sent again. A document of the session lists the latest such
messages instead. Its edit also marks the place in the journal where the assistant's next message begins.
"""

from dataclasses import asdict, dataclass

from perdure.ops.server.chat import pending
from perdure.ops.server.chat.inputs import UserMessage
from perdure.ops.server.chat.visitor import Visitor
from perdure.producers.session_service import SessionService
from perdure.state.common import codec
from perdure.state.common.errors import Conflict, InvalidInput
from perdure.state.model.questions import MAX_ANSWER_BYTES, Question

DOCUMENT = "perdure.chat"
NO_EDITING = "A message cannot be edited once it has been sent. Send the change as a new message."
_MOST_KEPT = 50


@dataclass(frozen=True)
class TypedAnswer:
    message: str
    digest: str
    question: str
    run: str
    """The run that the chat was following."""
    revision: int
    """Of the document, with this answer in it."""


async def read(visitor: Visitor, chat: str) -> tuple[list[TypedAnswer], int]:
    """Oldest first, with the document's revision."""
    found = await visitor.run(SessionService(visitor.service, chat).snapshot(DOCUMENT))
    return [TypedAnswer(**each) for each in found.value.get("answers", ())], found.revision


async def give(visitor: Visitor, chat: str, message: UserMessage, question: Question, run: str) -> TypedAnswer | None:
    """It is listed before it is given, so a crash between the two is mended by sending the message again.

    None if the question was closed in another way first. The message is then an ordinary one.
    """
    if not isinstance(message.prompt, str):
        raise InvalidInput("The assistant waits for an answer to its question. Send that first, as text alone.")
    answer = pending.checked_answer(question, codec.plain_input(message.prompt, "The answer", MAX_ANSWER_BYTES))
    while True:
        listed, revision = await read(visitor, chat)
        if typed := find(listed, message):
            break
        typed = TypedAnswer(message.id, codec.fingerprint(message.prompt), question.id, run, revision + 1)
        value = {"answers": [asdict(each) for each in [*listed, typed][-_MOST_KEPT:]]}
        try:
            await visitor.run(SessionService(visitor.service, chat).update_doc(DOCUMENT, value, revision))
            break
        except Conflict:
            if (await read(visitor, chat))[1] == revision:  # it did not lose a race, so another try is no use
                raise
    return await apply(visitor, typed, answer)


async def apply(visitor: Visitor, typed: TypedAnswer, answer: object) -> TypedAnswer | None:
    token = codec.fingerprint([typed.message, typed.question])[:16]
    return typed if await pending.apply(visitor, pending.CheckedReply(typed.question, answer), token) else None


def find(listed: list[TypedAnswer], message: UserMessage) -> TypedAnswer | None:
    typed = next((each for each in listed if each.message == message.id), None)
    if typed and not (isinstance(message.prompt, str) and codec.fingerprint(message.prompt) == typed.digest):
        raise Conflict(NO_EDITING)
    return typed
