"""What a confined caller may reach: one principal's sessions, named agents and tasks, or both."""

from dataclasses import dataclass
from typing import TypedDict

from perdure.state.common import handlers, identifiers


class ScopeFields(TypedDict):
    owner: str | None
    """The hash of the principal."""
    handlers: dict[str, bool] | None


@dataclass(frozen=True)
class Scope:
    principal: str | None = None
    names: tuple[str, ...] | None = None

    def fields(self) -> ScopeFields:
        owner = None if self.principal is None else identifiers.opaque(self.principal)
        return {"owner": owner, "handlers": None if self.names is None else handlers_named(*self.names)}


def handlers_named(*names: str) -> dict[str, bool]:
    return {handler(name): True for name in names for handler in (handlers.for_agent, handlers.for_task)}
