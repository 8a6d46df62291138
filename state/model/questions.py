"""A question that a workflow asks a person: how it is checked, stored and shown."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.state.common import checks, codec
from perdure.state.common.errors import InvalidInput

MOST_CHOICES = 100
MAX_QUESTION_BYTES = 64 * 1024
MAX_ANSWER_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Question:
    """An open question. Pass its `id` to `client.answer`."""

    id: str
    run_id: str
    """The run that asks, which may be a child."""
    session_id: str
    """The session of the top run of its tree."""
    principal: str | None
    metadata: dict[str, Any]
    name: str
    """As it was given to `ctx.ask`."""
    question: str
    choices: list[str] | None
    """If it has any, the answer must be one of them."""
    asked: datetime
    expires: datetime | None
    problem: str | None
    """Why the answer to the question before this one was not taken."""


def to_input(name: str, question: object, choices: object) -> dict[str, Any]:
    """It has the shape of a step's input, so a question that has changed is a mismatch like any other."""
    if not checks.text(question, "The question").strip():
        raise InvalidInput("The question is empty: say what the person is to answer.")
    if isinstance(choices, set | frozenset):
        raise InvalidInput("choices= is a set, which has no order: pass a list.")
    listed = None if choices is None else checks.several(choices, "choices=", most=MOST_CHOICES)
    texts = [checks.text(choice, "Each of choices=") for choice in listed or ()]
    return {"name": name, "args": codec.plain_input([question, texts or None], "The question", MAX_QUESTION_BYTES)}


def from_input(stored: Any) -> dict[str, Any]:
    """Its name, question, choices and problem. The text of one that is damaged says so."""
    match stored:
        case {"name": name, "args": [question, choices]}:
            return {"name": name, "question": question, "choices": choices, "problem": stored.get("problem")}
    return {"name": "", "question": str(stored), "choices": None, "problem": None}


def check_choice(question: Question, answer: Any) -> None:
    if question.choices and answer not in question.choices:
        raise InvalidInput(
            f"The answer {checks.brief(answer)} is not one of the question's choices. "
            f"Give one of: {', '.join(map(checks.brief, question.choices))}."
        )
