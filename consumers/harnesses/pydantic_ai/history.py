"""A wrapped agent's own messages, as they are kept in its session between runs."""

from dataclasses import replace
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import BinaryContent, ModelMessage, ModelMessagesTypeAdapter, ModelRequest, ModelResponse

from perdure.consumers.harnesses.base import KEPT_FILE_BYTES, MOST_FILE_BYTES
from perdure.consumers.harnesses.position import WHOLE_RUN, Position, missed
from perdure.consumers.harnesses.turn import Turn
from perdure.consumers.llm import conversation
from perdure.consumers.llm.repair import files

_FILE = "messages.json"
_DROPPED = "one request cannot hold it and the later files"


async def load(turn: Turn, agent: Agent[Any, Any], deps: Any) -> list[ModelMessage]:
    history = ModelMessagesTypeAdapter.validate_json(turn.state.get(_FILE, b"[]"))
    history += [message for exchange in missed(turn) for message in conversation.render(exchange)]
    if history and _FILE not in turn.state:
        # The library adds these only to an empty history.
        opening = await agent.system_prompt_parts(deps=deps, prompt=turn.prompt)
        history[:0] = [ModelRequest(opening)] if opening else []
    if history and isinstance(last := history[-1], ModelResponse) and last.state == "suspended":
        history[-1] = replace(last, state="complete")  # its run has ended, and the library takes no prompt after it
    return history


def store(turn: Turn, messages: list[ModelMessage]) -> None:
    turn.state[_FILE] = ModelMessagesTypeAdapter.dump_json(_without_old_files(messages))
    Position(turn.ctx.run_id, WHOLE_RUN).write(turn)


def _without_old_files(messages: list[ModelMessage]) -> list[ModelMessage]:
    """The state has a limit. The journal keeps every file."""
    size = sum(len(file.data) for each in messages if isinstance(each, ModelRequest) for file in files.files_in(each))
    if size <= MOST_FILE_BYTES:
        return messages

    def instead(file: BinaryContent) -> BinaryContent | str:
        nonlocal size
        if size <= KEPT_FILE_BYTES:
            return file
        size -= len(file.data)
        return files.left_out(file, _DROPPED)

    return [files.replacing(each, instead) if isinstance(each, ModelRequest) else each for each in messages]
