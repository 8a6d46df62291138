"""What the calls of nodes, tools and models share: their places in the journal, and how they are compared."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONF, CONFIG_KEY_CHECKPOINT_NS
from langgraph.errors import ParentCommand
from langgraph.types import Command

from perdure.consumers.harnesses.base import Result
from perdure.consumers.harnesses.langgraph.frames import Entry, label_of
from perdure.consumers.harnesses.operations import Function
from perdure.state.common import codec
from perdure.state.model import step_ids
from perdure.state.model.exchanges import ToolCall

_THIS_GRAPH = ""


def comparable(value: Any) -> Any:
    """Without the ids of messages, which are drawn anew in each pass."""
    if isinstance(value, BaseMessage):
        calls = [[call["name"], call["args"]] for call in getattr(value, "tool_calls", ())]
        return codec.comparable([value.type, value.content, calls])
    if isinstance(value, dict):
        return {str(key): comparable(item) for key, item in value.items()}
    return list(map(comparable, value)) if isinstance(value, list | tuple) else codec.comparable(value)


def portable(command: Command[Any], config: RunnableConfig) -> Command[Any]:
    """A command for a parent graph names that by its task's id, which differs between entries."""
    return (
        replace(command, graph=_THIS_GRAPH) if command.graph == config[CONF].get(CONFIG_KEY_CHECKPOINT_NS) else command
    )


def raise_command(command: Command[Any] | None, config: RunnableConfig) -> None:
    if command is not None:
        raise ParentCommand(replace(command, graph=command.graph or config[CONF][CONFIG_KEY_CHECKPOINT_NS]))


async def approval(entry: Entry, label: str, call: ToolCall) -> Result:
    _place(entry, label, call)
    return await entry.once(f"{label} approval", lambda: entry.operations.approval(call))


async def make(entry: Entry, label: str, call: ToolCall, function: Function | None, **options: Any) -> Result:
    _place(entry, label, call)
    result = await entry.operations.make(call, function, "never", **options)
    entry.finished.add(label)
    return result


def _place(entry: Entry, label: str, call: ToolCall) -> None:
    """A call that a model asked for is part of the conversation. Any other is a step beside it."""
    operations, offered = entry.operations, entry.offered.get((call.id, call.name), {})
    if stored := entry.step_of(label):
        place = step_ids.place_of(stored)
        at = place and (place.turn, place.call or 0)
    else:  # some providers use one id again and again
        free = [at for at in offered if operations.labels.keys().isdisjoint(_steps_at(at))]
        at = max(free, key=lambda at: (offered[at][0] == label_of(comparable(call.arguments)), at[0]), default=None)
    steps = (
        _steps_at(at) if at and at[0] else (operations.step_named(label), operations.step_named(f"{label} approval"))
    )
    for step in steps:
        entry.assign(step, label)
    operations.place(call, at[1] if at else 1, *steps, offered.get(at or (0, 0), ("", False))[1])


def _steps_at(at: tuple[int, int]) -> tuple[str, str]:
    return step_ids.wrapped(*at), step_ids.wrapped(*at, approval=True)
