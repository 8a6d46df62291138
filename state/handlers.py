"""A handler names the code that runs a step: `agent:NAME`, `tool:AGENT/NAME` or `task:NAME`."""

from typing import NamedTuple


class Handler(NamedTuple):
    kind: str
    agent: str | None
    name: str

    def __str__(self) -> str:
        return f"tool {self.name!r} of agent {self.agent!r}" if self.kind == "tool" else f"{self.kind} {self.name!r}"


def for_agent(name: str) -> str:
    return f"agent:{name}"


def for_tool(agent: str, name: str) -> str:
    return f"tool:{agent}/{name}"


def for_task(name: str) -> str:
    return f"task:{name}"


def parse(handler: str) -> Handler:
    kind, _, path = handler.partition(":")
    agent, _, name = path.rpartition("/")
    return Handler(kind, name if kind == "agent" else agent or None, name)
