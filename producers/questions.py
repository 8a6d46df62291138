"""List and answer the questions that workflows ask. The coroutines run on the background loop."""

from perdure.producers.service import Service
from perdure.state import commands
from perdure.state.common import checks, codec, identifiers
from perdure.state.common.errors import Conflict, NotFound
from perdure.state.common.paging import Paging
from perdure.state.model import questions, views
from perdure.state.model.actions import Note
from perdure.state.model.outcomes import Commit
from perdure.state.model.questions import Question
from perdure.state.queries import attention
from perdure.state.queries import runs as run_queries


async def listed(service: Service, session: str | None) -> list[Question]:
    return (await attention.questions(service.pipelines, Paging(), checks.optional_text(session, "session="))).items


async def answer(service: Service, id: str, value: object, note: Note, token: str = "") -> None:
    """An answer that comes again with its `token` is no conflict."""
    missing = NotFound(f"{checks.brief(id)} names no question. Take the id from `perdure questions list`.")
    if not (parts := identifiers.split_step_id(checks.text(id, "The id"))):
        raise missing
    run, step, attempt = parts
    plain = codec.plain_input(value, "The answer", questions.MAX_ANSWER_BYTES)
    for stored in await service.about(run, run_queries.stored([run], inputs=True, only={run: [step]})):
        for question in views.open_questions(stored):
            if question.id == id:
                questions.check_choice(question, plain)
                note = note.about(tool=question.name, call=question.question, result=plain)
    call = commands.operator.answer(
        run=run, step=step, attempt=attempt, answer=Commit(codec.to_json(plain)), note=note, token=token
    )
    verdict = await service.about(run, call)
    if verdict.state == "missing":
        raise missing
    if verdict.state == "withdrawn":
        raise Conflict(f"The question {id} was withdrawn, because its run no longer waits for it.")
    if verdict.first == "expired":
        raise Conflict(f"The question {id} has expired, so its run goes on without an answer.")
    if verdict.state == "decided":
        raise Conflict(f"The question {id} was already answered{verdict.by}. That answer stands.")
