"""A handler names the code that runs a step: `agent:NAME`, `tool:AGENT/NAME`, `task:NAME` or `notice:EVENT/NAME`.

`undo:` and `check:`, with a tool's or a task's path, name its compensation and its reconciler.
"""

from typing import NamedTuple


class Handler(NamedTuple):
    kind: str
    agent: str | None
    name: str

    def __str__(self) -> str:
        kind = {"undo": "compensation of", "check": "reconciler of"}.get(self.kind, self.kind)
        return f"{kind} {self.name!r}" + (f" of agent {self.agent!r}" if self.agent and self.kind != "agent" else "")


def for_agent(name: str) -> str:
    return f"agent:{name}"


def for_tool(agent: str, name: str) -> str:
    return f"tool:{agent}/{name}"


def for_task(name: str) -> str:
    return f"task:{name}"


def for_notice(event: str, name: str) -> str:
    return f"notice:{event}/{name}"


def companion(kind: str, handler: str) -> str:
    return f"{kind}:{handler.partition(':')[2]}"


def parse(handler: str) -> Handler:
    kind, _, path = handler.partition(":")
    agent, _, name = path.rpartition("/")
    return Handler(kind, {"agent": name, "notice": None}.get(kind, agent or None), name)
