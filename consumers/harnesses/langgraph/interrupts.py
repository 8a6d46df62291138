"""`interrupt()` as a durable question.

The library would stop the whole graph, and match answers to a node's questions by their order, which skipped calls
upset. Here each node and each tool has answers of its own, and starts over by itself when it has one more.
"""

import asyncio
import itertools
import json
import sys
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONF, CONFIG_KEY_SCRATCHPAD
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.types import Interrupt

from perdure.consumers.harnesses.attempts import StartOver
from perdure.consumers.harnesses.langgraph.frames import Frame, label_of
from perdure.consumers.harnesses.writing import WritingOperations
from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput
from perdure.state.common.redaction import error_text

T = TypeVar("T")

NO_BREAKPOINTS = "interrupt_before and interrupt_after ask nothing that can be answered: use interrupt(), or approve=."
_MIDDLEWARE = "langchain.agents.middleware.human_in_the_loop"
_DECISIONS = 'Answer with one allowed decision for each action, such as {"decisions": [{"type": "approve"}]}.'
_CHANGED = (
    "The last answer was not used: when {} started over with it, it asked something else. If this happens again, the "
    "code must take what changes, such as the time or a response to a prompt with the time, from an earlier node or a "
    "@task."
)


class _Question(NamedTuple):
    asker: str
    position: int
    """Among its asker's questions."""
    name: str
    text: str
    choices: list[str] | None
    problem: str | None = None


class _Answers:
    """Those of one pass. Each counts only for the question that it was given to, and after the same questions."""

    def __init__(self, frame: Frame, name: str) -> None:
        self._frame, self._name, self._given = frame, name, list(frame.entry.answers[frame.label])
        self._positions = itertools.count()
        self.resume = [answer for _, answer in self._given]
        self.taken: _Question | None = None
        """The latest question that was given its answer."""
        # A step that asks loses its edits. Those of any other pass are stored with its question.
        operations = frame.entry.operations
        self._writing = operations if isinstance(operations, WritingOperations) and not frame.is_step else None
        self._began_alone = not (self._writing and (frame.beside() or self._writing.has_edits()))

    def next_position(self) -> int:
        """`interrupt()` calls this, and then looks in `resume`."""
        if self._writing and (not self._began_alone or self._frame.has_company or self._frame.beside()):
            raise InvalidInput(
                f"With docs=, the node {self._name} cannot call interrupt() while another branch runs, since their "
                "edits could not be told apart when it starts over. Ask in a tool, or in a node that runs by itself."
            )
        if (position := next(self._positions)) < len(self.resume):
            if self._writing:
                self._writing.drop_edits()
            # Apps import that function by name, so it cannot be wrapped, and it shows its value to nothing else.
            value, question = sys._getframe(1).f_locals["value"], self._given[position][0]  # noqa: SLF001
            if _worded(value) == (question.text, question.choices):
                self.taken = question
            else:
                del self.resume[position:]
        return position

    def question(self, value: Any) -> _Question:
        problem = _CHANGED.format(self._name) if len(self.resume) < len(self._given) else None
        return _Question(self._frame.label, len(self.resume), self._name, *_worded(value), problem)


async def one_pass(
    frame: Frame, name: str, config: RunnableConfig, body: Callable[[RunnableConfig], Awaitable[T]]
) -> T:
    """Run a node or a tool with the answers that it has. Raises `StartOver` if it needs another."""
    answers = _Answers(frame, name)
    if (pad := config.get(CONF, {}).get(CONFIG_KEY_SCRATCHPAD)) is not None:
        counters = {"interrupt_counter": answers.next_position, "subgraph_counter": itertools.count().__next__}
        config = patch_configurable(config, {CONFIG_KEY_SCRATCHPAD: replace(pad, resume=answers.resume, **counters)})
    try:
        return await frame.run(lambda: body(config))
    except GraphInterrupt as interrupt:
        for value in (each.value for each in interrupt.args[0]):
            frame.questions.append(value if isinstance(value, _Question) else answers.question(value))
        if not frame.questions:
            raise InvalidInput(NO_BREAKPOINTS) from None
    except Exception as error:
        if not (answers.taken and (problem := _problem_with_answer(error))):
            raise
        frame.questions.append(answers.taken._replace(problem=problem))
    frame.roll_back()
    raise StartOver("it has a question, and starts over with the answer")


def _problem_with_answer(error: Exception) -> str | None:
    if is_invalid_resume(error):
        return error_text(error, named=False)
    *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
    # That middleware gives no schema for its answer, and fails where it reads a wrong one.
    if isinstance(error, TypeError | KeyError | ValueError) and raiser.f_globals.get("__name__") == _MIDDLEWARE:
        return f"{_DECISIONS} The last answer gave {error_text(error)}"
    return None


async def answered(
    parent: Frame, label: str, name: str, work: Callable[[list[Any]], Awaitable[T]], *, is_call: bool = False
) -> T:
    """Repeat `work` until it has no more questions, which it adds to the list that it is given."""
    entry = parent.entry
    for number in itertools.count():
        asking, questions = _asking(label, number), list[Any]()
        if label in entry.finished or asking not in entry.finished:
            try:
                return await work(questions)
            except StartOver:
                if parent.is_step:  # only the outermost step can wait without a worker
                    raise GraphInterrupt([Interrupt(each, each.asker) for each in questions]) from None
            if not number and is_call and any(_asking(lost, 0) in entry.finished for lost in parent.unclaimed(label)):
                # It has other arguments than when it last asked, so it has no answers to compare.
                questions = [each._replace(problem=_CHANGED.format(name)) for each in questions]
        # They are stored, so that no later entry has to run the code before them to learn what it asks.
        stored = await entry.record(asking, f"{name} asks", [list(each) for each in questions])
        await _ask_all(parent, asking, [_Question(*each) for each in stored])
    raise AssertionError


def _asking(label: str, number: int) -> str:
    return label_of(label, "questions") + label_of(number)


async def _ask_all(parent: Frame, asking: str, questions: list[_Question]) -> None:
    entry, operations = parent.entry, parent.entry.operations

    async def ask(number: int, question: _Question) -> None:
        operations.branches.reached.pop(step := operations.step_named(f"{asking} {number}"), None)
        problems = [question.problem] if question.problem else []
        answer = await operations.ask(question.name, question.text, question.choices, None, problems, step)
        entry.answers[question.asker][question.position :] = [(question, answer)]

    async def ask_all() -> None:
        await asyncio.gather(*itertools.starmap(ask, enumerate(questions)))

    await entry.once(f"{asking} answers", ask_all)


def _worded(value: Any) -> tuple[str, list[str] | None]:
    match plain := codec.plain_result(value)[0]:
        case str() if plain.strip():
            return plain, None
        case {"question": str(text), **rest} if text.strip() and rest.keys() <= {"choices"}:
            choices = rest.get("choices", [])
            if isinstance(choices, list) and all(isinstance(each, str) for each in choices):
                return text, choices or None
    return json.dumps(plain, ensure_ascii=False), None
