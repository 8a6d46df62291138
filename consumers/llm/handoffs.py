"""The tools with which an agent passes its conversation to another."""

from collections.abc import Mapping
from typing import NamedTuple

from perdure.consumers.definitions.agent import TRANSFER_TOOL, Agent
from perdure.consumers.definitions.signature import BadArguments
from perdure.state.common import handlers
from perdure.state.model.exchanges import Exchange

MOST_IN_A_RUN = 8

SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string", "description": "What the other agent should know, in a sentence."}},
}


class Transfer(NamedTuple):
    tool: str
    description: str
    agent: Agent


class Handoffs:
    """What one request may do. `handed` is as the lease has it."""

    def __init__(self, agent: Agent, handed: str | None, runnables: Mapping[str, object], exchange: Exchange) -> None:
        path = (handed or "").split()
        self._path, self._exchange = path if path[-1:] == [agent.name] else [agent.name], exchange
        back = self._path[-2:-1]
        others = (runnables.get(handlers.for_agent(name)) for name in dict.fromkeys([*agent.handoffs, *back]))
        self.transfers = tuple(_transfer(other, other.name in back) for other in others if isinstance(other, Agent))

    def target_of(self, tool: str) -> Agent | None:
        return next((each.agent for each in self.transfers if each.tool == tool), None)

    def path_to(self, target: Agent) -> list[str]:
        """Raises `BadArguments` if the conversation has gone round for too long."""
        if sum(turn.handoff() is not None for turn in self._exchange.turns) >= MOST_IN_A_RUN:
            raise BadArguments(f"The conversation has been passed on {MOST_IN_A_RUN} times. Answer it yourself.")
        before = self._path[: self._path.index(target.name)] if target.name in self._path else self._path
        return [*before, target.name]


def _transfer(agent: Agent, is_back: bool) -> Transfer:
    what = f"Hand the conversation {'back ' * is_back}to {agent.name}, which then answers the user."
    return Transfer(TRANSFER_TOOL + agent.name, f"{what} {agent.description or ''}".rstrip(), agent)
